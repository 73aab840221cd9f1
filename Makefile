PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint generated benchmark

demo: .venv/installed
	$(BIN)/python examples/make_model.py build/demo/model.onnx
	$(BIN)/graphferry inspect build/demo/model.onnx
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.xml
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.air

test: .venv/installed-for-tests
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

# Run after adding or moving a rule, or changing a public name.
generated: .venv/installed-for-tests
	$(BIN)/python tests/project/test_rule_index.py
	$(BIN)/python tests/onnx_frontend/test_schemas.py
	$(BIN)/python docs/update_operators.py
	$(BIN)/python tests/project/test_public_surface.py

benchmark: .venv/installed-for-tests
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/growth.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

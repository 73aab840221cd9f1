PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/installed
	$(BIN)/python examples/make_model.py build/demo/model.onnx
	$(BIN)/graphferry inspect build/demo/model.onnx
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.xml
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.air

test: .venv/installed-for-tests
	$(BIN)/python -m pytest -n auto

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict

benchmark: .venv/installed-for-tests
	$(BIN)/python benchmarks/compare.py

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest test-genai search lint generated benchmark

demo: .venv/installed
	$(BIN)/python examples/make_model.py build/demo/model.onnx
	$(BIN)/graphferry inspect build/demo/model.onnx
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.xml
	$(BIN)/graphferry convert build/demo/model.onnx build/demo/model.air

test: .venv/installed-for-tests
	$(BIN)/python -m pytest -n auto --dist worksteal

# The quick tests, on the oldest dependencies that are allowed. Others need the parser of a newer onnx.
QUICK := tests/toolkit/rewrite tests/toolkit/passes/test_compress.py tests/ir_backend/test_model_info.py \
	$(addprefix tests/onnx_frontend/test_,functions.py long_lists.py traits.py weights.py) \
	tests/ops/test_long_tail.py tests/ops/test_reductions.py tests/ge_backend/test_files.py

test-lowest: build/lowest/installed
	build/lowest/bin/python -m pytest -n auto $(QUICK)

# Compare this many random graphs of each kind with onnxruntime, from this seed on.
RANDOM_GRAPHS ?= 2000
FIRST_SEED ?= 1000

search: .venv/installed-for-tests
	RANDOM_GRAPHS=$(RANDOM_GRAPHS) FIRST_SEED=$(FIRST_SEED) \
		$(BIN)/python -m pytest -n auto tests/robustness/test_random_graphs.py

# OpenVINO GenAI pins its own release of OpenVINO, so its tests have an environment apart.
test-genai: build/genai/installed
	build/genai/bin/python -m pytest tests/genai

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
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[test,lint]'
	touch $@

build/lowest/installed: pyproject.toml
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/python -m pip install --quiet --no-compile --editable . hypothesis pytest pytest-xdist \
		$$($(PYTHON) tests/project/lowest_versions.py)
	touch $@

build/genai/installed: pyproject.toml
	$(PYTHON) -m venv build/genai
	build/genai/bin/python -m pip install --quiet --no-compile --editable '.[tokenizer]' \
		'openvino-genai==2026.4.*' 'onnxruntime==1.32.*' pytest
	touch $@

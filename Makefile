PYTHON ?= python3
BIN := .venv/bin
# For `bench`, modules are compiled as they are first imported: compiling every one would double the installation.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench test test-slow test-gpu ten-minutes lint

bench: .venv/installed
	$(BIN)/sparsebench run $(ARGS)

# Files are handed out in the order of their names, which leaves the short ones of tests/unit to even out the end.
test: .venv/installed-dev
	$(BIN)/python -m pytest -m "not slow" --numprocesses 2 --dist loadfile --no-loadscope-reorder

# MinkowskiEngine is compiled first, into the tests' own cache, so that no test with a time-out runs beside the compiler.
test-slow: .venv/installed-dev
	$(BIN)/python -m pytest "tests/engines/test_conformance.py::test_an_engine_is_exact_wherever_there_are_sites[minkowski]"
	$(BIN)/python -m pytest -m slow --numprocesses 2

# With an interpreter that has a CUDA build of torch, numpy and pytest. Nothing is installed.
test-gpu:
	$(PYTHON) -m pytest tests/gpu -c tests/gpu/pytest.ini $(ARGS)

ten-minutes:
	$(PYTHON) tests/gpu/ten_minutes.py $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch .venv/installed $@

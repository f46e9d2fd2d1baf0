PYTHON ?= python3
BIN = $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEMO = .venvs/demo
DEV = .venvs/dev

.PHONY: demo test lint bench

demo: $(DEMO)/ready
	$(DEMO)/$(BIN)/pytest --evals examples/support --min-pass-rate 0.8

test: $(DEV)/ready
	$(DEV)/$(BIN)/pytest -n auto --dist loadgroup

lint: $(DEV)/ready
	$(DEV)/$(BIN)/ruff check .
	$(DEV)/$(BIN)/ruff format --check .
	$(DEV)/$(BIN)/mypy
	$(DEV)/$(BIN)/lint-imports --no-cache --no-logo

bench: $(DEV)/ready
	$(DEV)/$(BIN)/python benchmarks/run.py $(ONLY)

$(DEMO)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEMO)
	$(DEMO)/$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(DEV)/ready: pyproject.toml
	$(PYTHON) -m venv $(DEV)
	$(DEV)/$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint wheel

run: .venv/runnable
	$(BIN)/connfit

test: .venv/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: .venv/ready
	rm -rf build dist
	$(BIN)/python -m build --wheel

$(BIN)/pip:
	$(PYTHON) -m venv .venv

# What a run needs.
.venv/runnable: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	touch $@

# That, and the tools for tests and checks.
.venv/ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[dev]'
	touch .venv/runnable $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint docs wheel

run: .venv/runnable
	$(BIN)/connfit

test: .venv/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site with search. A broken link is an error.
docs: .venv/ready
	$(BIN)/sphinx-build --quiet --fail-on-warning --keep-going --fresh-env docs site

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

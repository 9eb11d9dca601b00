PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint wheel

run: .venv/ready
	$(BIN)/connfit

test: .venv/ready
	$(BIN)/pytest -q -n auto --maxprocesses 4

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

wheel: .venv/ready
	rm -rf build dist
	$(BIN)/python -m build --wheel

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

# Each target makes .venv if it is missing. `make PYTHON=python3.13 test` picks the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/motorlearn compare --config scripts/demo.toml --out runs/demo
	$(BIN)/motorlearn play runs/demo --video runs/demo/swing-up.gif --overwrite

test: $(INSTALLED)
	$(BIN)/pytest -q -n 2

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[baselines,cluster,dev]"
	touch $@

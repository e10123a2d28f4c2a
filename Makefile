# Each target makes .venv if it is missing. `make PYTHON=python3.13 test` picks the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: demo test lint

# Running it again keeps what runs/demo already holds.
demo: $(INSTALLED)
	$(BIN)/motorlearn compare SwingUp-v0 --agents hyperbf,sac --steps hyperbf=600,sac=12000 \
		--seeds 1 --out runs/demo
	test -e runs/demo/swing-up.gif || $(BIN)/motorlearn play runs/demo --video runs/demo/swing-up.gif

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

# Each target makes .venv if it is missing. `make PYTHON=python3.13 test` picks the interpreter.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
FLOORS := build/floors
TESTS ?= -n 2

.PHONY: demo test lint floors

# Running it again keeps what runs/demo already holds.
demo: $(INSTALLED)
	$(BIN)/motorlearn compare SwingUp-v0 --agents hyperbf,sac --steps hyperbf=600,sac=12000 \
		--seeds 1 --out runs/demo
	test -e runs/demo/swing-up.gif || $(BIN)/motorlearn play runs/demo --video runs/demo/swing-up.gif

test: $(INSTALLED)
	$(BIN)/pytest -q $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/lint_tree.py

# The tests on the oldest releases that pyproject.toml allows. It sets no floor for torch.
floors:
	test -x $(FLOORS)/bin/pip || $(PYTHON) -m venv $(FLOORS)
	sed -n '/^dependencies/,/^benchmarks/p' pyproject.toml | grep -oE '"[^"]+>=[^"]+"' \
		| sed -E 's/"//g; s/\[.*\]//; s/>=/==/' > $(FLOORS)/pins.txt
	grep '^torch==' constraints.txt >> $(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install --quiet -c $(FLOORS)/pins.txt -e ".[baselines,cluster]" \
		hypothesis pytest pytest-xdist
	NUMBA_CACHE_DIR=$(CURDIR)/$(FLOORS)/compiled $(FLOORS)/bin/pytest -q $(TESTS)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[baselines,cluster,dev]"
	touch $@

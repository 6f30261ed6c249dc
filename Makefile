# Every target sets up what it needs in .venv. Choose the interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/cellfield demo --out demo-output

test: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-benchmarks
	$(BIN)/python benchmarks/features.py
	$(BIN)/python benchmarks/releases.py b819abe
	$(BIN)/python benchmarks/diagnosis.py
	$(BIN)/python benchmarks/headroom.py lte
	$(BIN)/python benchmarks/plan.py months scale
	$(BIN)/python benchmarks/sampling.py
	$(BIN)/python benchmarks/fitting.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/databases.py
	$(BIN)/python benchmarks/radio.py
	$(BIN)/python benchmarks/calibration.py speed

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

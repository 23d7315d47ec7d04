PYTHON ?= python3
BIN := .venv/bin
# One thread each: two test processes that both want every core are slower than one.
PARALLEL := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: install run test test-stack test-slow lint

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

run: install
	test -e data || $(BIN)/defectflow init .
	$(BIN)/defectflow run

test: install
	$(PARALLEL)

.venv/stack/installed: tests/stack/install.sh | install
	$< $(abspath $(@D))
	touch $@

test-stack: .venv/stack/installed
	$(BIN)/pytest -m 'stack and not slow'

.venv/windows/installed: tests/line/install.sh | install
	$< $(abspath $(@D))
	touch $@

test-slow: .venv/stack/installed .venv/windows/installed
	$(PARALLEL) -m 'slow and not stack'
	$(BIN)/pytest -m 'slow and stack'

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

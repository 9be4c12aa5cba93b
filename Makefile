PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint test-long test-gpu test-vllm

setup: .venv/.ready

.venv/.ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/qgre train --fresh

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

test-long: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m 'long and not gpu'

test-gpu: setup
	$(BIN)/pytest -q -m gpu

test-vllm:
	scripts/test_vllm.sh

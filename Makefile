PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --maxprocesses 8

.PHONY: demo test test-peers test-full lint bench

# A marker for each set of extras, so that a target installs only what it needs, and only once.
.venv/has-%: setup.cfg pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@

# `make demo DATA=table.npy` classifies your own table.
demo: .venv/has-demo
	$(BIN)/python examples/mahalanobis.py $(if $(DATA),"$$DATA")
	@echo "A new process finds the kernels in the cache:"
	@$(BIN)/python examples/mahalanobis.py $(if $(DATA),"$$DATA") | tail -n 2

test: .venv/has-test
	$(PYTEST) --ignore tests/pytorch --ignore tests/install

test-peers: .venv/has-test .venv/has-peers
	$(PYTEST) tests/pytorch tests/install

test-full: .venv/has-test .venv/has-peers
	FLOWJIT_TEST_FULL=1 $(PYTEST)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-peers
	$(BIN)/python -m benchmarks

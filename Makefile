PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-labs lint dist bench clean

run: .venv/has-vsls
	$(BIN)/vsls start
	ls -l status

test: .venv/has-test
	$(BIN)/python -m pytest -q -n $$(($$(nproc) + 1)) --dist worksteal

test-labs: .venv/has-test
	$(BIN)/python -m pytest -q -m 'labs or long' -n 2 --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

dist: .venv/has-test
	SOURCE_DATE_EPOCH=315532800 $(BIN)/python -m build --wheel --no-isolation
	$(BIN)/python tools/build_zipapp.py dist/vsls.pyz

bench: dist .venv-bench/has-peers
	.venv-bench/bin/pip install -qq --force-reinstall --no-deps dist/vsls-*.whl
	.venv-bench/bin/python -m tools.bench $(ONLY)

clean:
	rm -rf .venv .venv-bench build dist runs .vsls status/*

.venv/has-vsls: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -qq -e .
	touch $@

.venv/has-%: .venv/has-vsls
	$(BIN)/pip install -qq -e '.[$*]'
	touch $@

.venv-bench/has-peers: tools/bench/requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -qq . -r tools/bench/requirements.txt
	touch $@

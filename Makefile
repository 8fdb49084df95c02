PYTHON ?= python3
BIN := .venv/bin
OUT ?= runs/demo
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow lint

install: .venv/installed

.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: install
	$(BIN)/fedlv demo --out "$(OUT)"

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

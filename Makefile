PYTHON ?= python3
BIN := .venv/bin
OUT ?= runs/demo
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow lint

install: .venv/installed

# pip would compile every module on one core, the libraries' own tests too. One of torch's needs Python 3.12.
.venv/installed: requirements.txt requirements-dev.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -qq -j 0 -x '/tests/' .venv/lib custom || true
	touch $@

demo: install
	$(BIN)/fedlv demo --out "$(OUT)"

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

test-slow: install
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

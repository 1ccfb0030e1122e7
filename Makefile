# Each target sets up .venv first, so a fresh machine needs only Python and a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: install demo test test-models lint docs site

install: $(VENV)/.installed

# pip 24.1 and later refuse the metadata of omegaconf 2.0, which fairseq needs.
$(VENV)/.installed: pyproject.toml setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip<24.1"
	$(BIN)/python -m pip install --editable ".[fairseq,dev]"
	touch $@

demo: install
	$(BIN)/fairseq-ensemble demo

test: install
	$(BIN)/python -m compileall -q fairseq_ensemble # once, for the many processes that the tests start
	$(PYTEST) -m "not published"

test-models: install
	$(PYTEST) -m published

docs: install
	$(BIN)/python scripts/reference.py

site: install
	$(BIN)/mkdocs build

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in linux win32 darwin; do $(BIN)/mypy --platform $$system --cache-dir .mypy_cache/$$system || exit; done

# Each target sets up .venv first, so a fresh machine needs only Python and, for fairseq, a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# Those that need no fairseq, as far as they are quick.
BASE_TESTS := tests/test_without_fairseq.py tests/analysis tests/transcripts tests/support/test_text.py \
	$(addprefix tests/combiners/test_,building.py contract.py worked_examples.py) tests/selection/test_selectors.py \
	tests/members/test_pretrained.py tests/data/test_damage.py tests/recordings/test_subtitles.py

.PHONY: install demo test test-slow test-base test-models lint docs site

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
	$(PYTEST) -m "not published and not slow"

test-slow: install
	$(PYTEST) -m "slow and not published"

# For a VENV without fairseq, such as the one that .ci/check-install builds. It installs nothing.
test-base:
	$(PYTEST) -m "not published" $(BASE_TESTS)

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

# Needs only Python 3.11 or later and make. Pass options as in: make book ARGS="--reps 50"
PYTHON ?= python3
VENV ?= .venv
BOOK ?= _build/html
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps

.PHONY: book pdf lab test test-lowest test-book lint bench install lock

book: $(VENV)/.installed
	$(BIN)/nestwise build $(ARGS)

# The book, and all of it as _build/html/downloads/nestwise.pdf. Needs chromium or Chrome on the PATH.
pdf: $(VENV)/.installed-pdf
	$(BIN)/nestwise build --pdf $(ARGS)

lab: $(VENV)/.installed-lab install
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m jupyterlab --notebook-dir . notebooks/clustering.ipynb $(ARGS)

test: $(VENV)/.installed
	$(BIN)/python -m pytest $(ARGS)

# The tests on the lowest versions that pyproject.toml allows, which need Python 3.11. Needs uv.
test-lowest:
	uv venv --quiet --clear --python 3.11 $(VENV)-lowest
	uv pip install --quiet --python $(VENV)-lowest --resolution lowest-direct --editable ".[cluster,test]"
	$(VENV)-lowest/bin/python -m pytest $(ARGS)

# Opens every page of a built book in chromium, which must be on the PATH.
test-book: $(VENV)/.installed-dev
	NESTWISE_BOOK="$(BOOK)" $(BIN)/python -m pytest tests/browser $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers need R: see book/reference/benchmarks.md.
bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

install: $(VENV)/.installed
	$(BIN)/nestwise compile

$(VENV)/.installed: requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed. Name one: make PYTHON=python3.12")'
	@echo "Installing the locked packages into $(VENV). This takes a minute or two, once."
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(INSTALL) --requirement requirements.lock
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed requirements-dev.lock
	$(INSTALL) --requirement requirements-dev.lock
	touch $@

$(VENV)/.installed-pdf: $(VENV)/.installed requirements-dev.lock
	$(filter-out --no-deps,$(INSTALL)) --constraint requirements-dev.lock playwright pypdf
	touch $@

$(VENV)/.installed-lab: $(VENV)/.installed
	$(filter-out --no-deps,$(INSTALL)) --constraint requirements.lock "jupyterlab>=4"
	touch $@

# After a change to the dependencies. Needs uv.
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-annotate --custom-compile-command "make lock"
lock:
	$(LOCK) --extra cluster --extra test --output-file requirements.lock $(ARGS)
	$(LOCK) --all-extras --constraint requirements.lock --output-file requirements-dev.lock $(ARGS)

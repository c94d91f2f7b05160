PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo check test lint format docs install

demo: install
	$(BIN)/skillbench demo

# For every change: about a minute, and offline.
check: lint
	HF_HUB_OFFLINE=1 UV_OFFLINE=1 $(BIN)/python -m pytest --quiet -m quick --numprocesses=auto

# Tests start the command hundreds of times, which is slow where Python may not write bytecode.
test: install
	$(BIN)/python -m compileall -q skillbench miners
	$(BIN)/python -m pytest --numprocesses=auto --dist=worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: install
	$(BIN)/python docs/commands.py

install: $(VENV)/installed

# llama-cpp-python compiles for some minutes the first time, and pip then caches its wheel. That
# cache ignores CMAKE_ARGS, so it would answer a request for a GPU with a build for the CPU.
$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	SKBUILD_CMAKE_DEFINE="CMAKE_PROJECT_llama_cpp_INCLUDE=$(CURDIR)/skillbench/data/engine.cmake" \
		$(BIN)/python -m pip install $(if $(CMAKE_ARGS),--no-cache-dir) --editable '.[dev]'
	touch $@

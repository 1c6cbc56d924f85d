# Each target first installs what it needs into .venv. Pass flags on with, for example, make demo ARGS="--seed 1".
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --quiet
TORCH := $(shell grep '^torch==' cluster/deploy/constraints.txt)

SIZE ?= quick

.PHONY: demo test lint quality bench wheel install

demo: .venv/.installed
	$(BIN)/lcm demo $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quality: .venv/.installed
	$(BIN)/python -m benchmarks.quality.run $(ARGS)

bench: .venv/.installed
	$(INSTALL) --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(SIZE)

wheel: .venv/.installed
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	cp cluster/deploy/constraints.txt dist/

install: .venv/.installed

# torch goes in first and only if it is missing, so that a build of your own choice is left alone.
.venv/.installed: pyproject.toml
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is needed, the newest that Ray is built for: set PYTHON"; exit 1; }
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip show --quiet torch 2>/dev/null || $(INSTALL) $(TORCH)
	$(INSTALL) --editable .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(INSTALL) --editable '.[dev]'
	touch $@

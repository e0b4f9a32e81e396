PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := pip install -qq --disable-pip-version-check
INSTALL := $(BIN)/python -m $(PIP) --editable

.PHONY: bench soak demo docs test test-slow test-deploy lint format

demo: $(VENV)/local.stamp
	@$(BIN)/python examples/shop.py

test: $(VENV)/dev.stamp
	@$(BIN)/pytest -q -n auto --dist worksteal -m 'not slow'

# As in `make test-3.13`: the same tests on that version of Python, in an environment of its own.
test-3.%: .tools/venv3.%/bin/python
	@$(MAKE) --no-print-directory test VENV=.tools/venv3.$*

test-slow: $(VENV)/dev.stamp
	@$(BIN)/pytest -q -n auto --dist worksteal -m slow

test-deploy: $(VENV)/dev.stamp .tools/sam/bin/sam .tools/ministack/bin/ministack .tools/cdk/node_modules/.bin/cdk
	@$(BIN)/pytest -q -n auto tests/building
	@$(BIN)/pytest -q tests/deploy tests/emulator

soak: $(VENV)/dev.stamp
	@$(BIN)/python -m tests.soak

bench: $(VENV)/dev.stamp .tools/peers/stamp
	@$(BIN)/python -m benchmarks .tools/peers/bin/python
	@$(BIN)/python -m benchmarks.latency
	@$(BIN)/python -m benchmarks.agents
	@$(BIN)/python -m benchmarks.streams
	@$(BIN)/python -m benchmarks.maps
	@$(BIN)/python -m benchmarks.schedules
	@$(BIN)/python -m benchmarks.load

docs: $(VENV)/docs.stamp
	@NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: $(VENV)/dev.stamp
	@$(BIN)/ruff check --quiet --output-format concise
	@$(BIN)/ruff format --quiet --diff
	@$(BIN)/mypy
	@$(BIN)/lint-imports --no-logo
	@$(BIN)/cfn-lint template.yaml

format: $(VENV)/dev.stamp
	@$(BIN)/ruff check --quiet --fix-only
	@$(BIN)/ruff format --quiet

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)

$(VENV)/local.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV) ..." >&2
	@$(INSTALL) '.[local]'
	@touch $@

$(VENV)/dev.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV) ..." >&2
	@$(INSTALL) '.[local,dev]'
	@touch $@ $(VENV)/local.stamp

# With ruff, mkdocstrings breaks long signatures into lines.
$(VENV)/docs.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into $(VENV) ..." >&2
	@$(INSTALL) '.[docs]' ruff
	@touch $@

.PRECIOUS: .tools/venv3.%/bin/python
.tools/venv3.%/bin/python:
	@if python3.$* -c 'import ensurepip' 2>/dev/null; then \
	  python3.$* -m venv .tools/venv3.$*; \
	elif command -v micromamba >/dev/null; then \
	  echo "Installing Python 3.$* into .tools ..." >&2; \
	  micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/python3.$*" --channel conda-forge python=3.$* && \
	  .tools/python3.$*/bin/python -m venv .tools/venv3.$*; \
	else \
	  echo "Python 3.$* is needed. Put python3.$* with its venv module on the PATH, or install micromamba." >&2; \
	  exit 1; \
	fi

# Each pins libraries that the other, and this package, want in other versions.
.tools/sam/bin/sam:
	@echo "Installing the SAM CLI into .tools ..." >&2
	@$(PYTHON) -m venv .tools/sam
	@.tools/sam/bin/python -m $(PIP) 'aws-sam-cli~=1.170'

.tools/ministack/bin/ministack:
	@echo "Installing ministack into .tools ..." >&2
	@$(PYTHON) -m venv .tools/ministack
	@.tools/ministack/bin/python -m $(PIP) 'ministack~=1.5.33' aws-sam-translator boto3

.tools/cdk/node_modules/.bin/cdk:
	@echo "Installing the CDK CLI into .tools ..." >&2
	@npm install --silent --no-audit --no-fund --prefix .tools/cdk aws-cdk@2

.tools/peers/stamp: benchmarks/peers/requirements.txt
	@echo "Installing the peers into .tools ..." >&2
	@$(PYTHON) -m venv .tools/peers
	@.tools/peers/bin/python -m $(PIP) -r $<
	@touch $@

# The template sends `sam build` here, since SAM's own builder would report success for functions that can't start.
build-%:
	@echo "Run .venv/bin/crux build in place of sam build." >&2; exit 1

PYTHON ?= python3
BIN := .venv/bin
PIP := pip install -qq --disable-pip-version-check
INSTALL := $(BIN)/python -m $(PIP) --editable

.PHONY: bench soak demo docs test test-slow test-deploy lint format

demo: .venv/local.stamp
	@$(BIN)/python examples/shop.py

test: .venv/dev.stamp
	@$(BIN)/pytest -q -n auto --dist worksteal -m 'not slow'

test-slow: .venv/dev.stamp
	@$(BIN)/pytest -q -n auto --dist worksteal -m slow

test-deploy: .venv/dev.stamp .tools/sam/bin/sam .tools/ministack/bin/ministack
	@$(BIN)/pytest -q tests/deploy tests/emulator

soak: .venv/dev.stamp
	@$(BIN)/python -m tests.soak

bench: .venv/dev.stamp .tools/peers/stamp
	@$(BIN)/python -m benchmarks .tools/peers/bin/python
	@$(BIN)/python -m benchmarks.agents
	@$(BIN)/python -m benchmarks.load

docs: .venv/docs.stamp
	@NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: .venv/dev.stamp
	@$(BIN)/ruff check --quiet --output-format concise
	@$(BIN)/ruff format --quiet --diff
	@$(BIN)/mypy
	@$(BIN)/lint-imports --no-logo
	@$(BIN)/cfn-lint template.yaml

format: .venv/dev.stamp
	@$(BIN)/ruff check --quiet --fix-only
	@$(BIN)/ruff format --quiet

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed: make PYTHON=python3.11")'
	@$(PYTHON) -m venv .venv

.venv/local.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv ..." >&2
	@$(INSTALL) '.[local]'
	@touch $@

.venv/dev.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv ..." >&2
	@$(INSTALL) '.[local,dev]'
	@touch $@ .venv/local.stamp

# With ruff, mkdocstrings breaks long signatures into lines.
.venv/docs.stamp: pyproject.toml | $(BIN)/python
	@echo "Installing into .venv ..." >&2
	@$(INSTALL) '.[docs]' ruff
	@touch $@

# Each pins libraries that the other, and this package, want in other versions.
.tools/sam/bin/sam:
	@echo "Installing the SAM CLI into .tools ..." >&2
	@$(PYTHON) -m venv .tools/sam
	@.tools/sam/bin/python -m $(PIP) 'aws-sam-cli~=1.170'

.tools/ministack/bin/ministack:
	@echo "Installing ministack into .tools ..." >&2
	@$(PYTHON) -m venv .tools/ministack
	@.tools/ministack/bin/python -m $(PIP) 'ministack~=1.5.33' aws-sam-translator boto3

.tools/peers/stamp: benchmarks/peers/requirements.txt
	@echo "Installing the peers into .tools ..." >&2
	@$(PYTHON) -m venv .tools/peers
	@.tools/peers/bin/python -m $(PIP) -r $<
	@touch $@

# For `sam build`, which may run this file from a scratch copy of the folder.
build-%:
	@cd "$$(dirname "$(strip $(MAKEFILE_LIST))")" && $(PYTHON) infra/build_function.py "$(ARTIFACTS_DIR)" .

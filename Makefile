PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LEFT_OUT := large$(if $(filter 1,$(STRIPE_INBOX_TEST_FULL)),, or slow)

.PHONY: demo test prove lint test-deploy test-install test-lowest test-large bench

demo: $(VENV)/.demo-installed
	@$(BIN)/stripe-inbox demo

# Left to itself, xdist runs last the files with few tests, which are the longest.
test: $(VENV)/.dev-installed
	$(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder -m 'not ($(LEFT_OUT))' $(ARGS)

prove: $(VENV)/.dev-installed
	$(BIN)/python -m tests.proof $(if $(SEEDS),--seeds $(SEEDS)) $(if $(SEED),--seed $(SEED)) \
		$(if $(TURNS),--take-turns)

bench: $(VENV)/.dev-installed
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

test-deploy: $(VENV)/.dev-installed
	STRIPE_INBOX_TEST_DEPLOY=1 $(BIN)/pytest -q tests/deploy

test-large: $(VENV)/.dev-installed
	$(BIN)/pytest -q -n 2 -m large

test-install: $(VENV)/.dev-installed
	STRIPE_INBOX_TEST_INSTALL=1 $(BIN)/pytest -q -n 2 \
		tests/install/test_install.py tests/install/test_beside_pins.py

# The later installs are for the tests' own tools. MiniStack would bring its pin of botocore.
test-lowest: $(VENV)/.dev-installed
	$(BIN)/uv venv -q --clear -p $(BIN)/python build/lowest
	$(BIN)/uv pip install -q -p build/lowest --resolution lowest-direct -r pyproject.toml -e . \
		--extra django --extra postgres --extra sqlalchemy --extra testing
	$(BIN)/uv pip install -q -p build/lowest -c constraints.txt \
		asyncpg defusedxml hypercorn hypothesis psycopg2-binary
	$(BIN)/uv pip install -q -p build/lowest -c constraints.txt --no-deps ministack
	build/lowest/bin/pytest -q -p no:cacheprovider -m 'not (large or slow or ministack)' \
		$$(grep -v '^#' tests/install/lowest.txt)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Python 3.11 or later is needed. Name one: make PYTHON=python3.13 $(MAKECMDGOALS)" >&2; \
		exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[local]'
	@touch $@

$(VENV)/.dev-installed: pyproject.toml constraints.txt requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -r requirements-dev.txt
	@touch $@

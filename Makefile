PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
JOBS ?= 2
PYTEST := $(BIN)/pytest --numprocesses $(JOBS) --dist loadgroup

.PHONY: install pin java delta demo up test test-fast test-platform lint bench soak

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@echo "Installing into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check uv
	@$(BIN)/uv pip install --quiet --compile-bytecode --python .venv --requirement requirements.txt --editable .
	@$(BIN)/python -m compileall -q layoutflow spark_jobs plugins
	@touch $@

pin:
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --extra dev --extra postgres --upgrade --output-file requirements.txt pyproject.toml

# Checks Java, and records Spark's classes once so that each job starts sooner.
java: install
	@$(BIN)/python -m layoutflow.warm_up

# Fetches Delta's jars, and records the classes of a job that uses them.
delta: install
	@$(BIN)/python -m layoutflow.warm_up delta

demo: java
	@$(BIN)/python scripts/demo.py

up: java
	@$(BIN)/python scripts/up.py

test: java delta
	$(PYTEST) -m "not platform" $(ARGS)

test-platform: java delta
	$(PYTEST) -m platform $(ARGS)

test-fast: install
	$(PYTEST) -m "not jvm and not servers and not platform" $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: java
	$(BIN)/python -m benchmarks $(ARGS)

soak: java
	$(BIN)/python -m tests.soak $(ARGS)

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: setup demo test test-all test-fast lint bench soak system-packages
.NOTPARALLEL:

setup: system-packages $(INSTALLED)

demo: setup
	$(BIN)/prism demo

test: TESTS = -m "not long"
test-all: SERVERS = redis-server
test test-all: setup
	@scripts/system-packages postgresql openssh-server chromium g++ tini promtool $(SERVERS) || echo "Going on without them." >&2
	$(BIN)/pytest -n 2 --dist loadgroup $(TESTS)

test-fast: setup
	$(BIN)/pytest -n 2 -m "not slow"

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: setup
	@scripts/system-packages openssh-server
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[bench]"
	$(BIN)/python -m benchmarks

soak: setup
	@scripts/system-packages postgresql openssh-server
	$(BIN)/python -m benchmarks.soak

system-packages:
	@scripts/system-packages git bubblewrap util-linux strace

$(INSTALLED): pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python -m pip install --no-compile -c constraints.txt -e ".[server,train,chain,celery,dev]"
	@# On every core. A jail cannot write bytecode, and some packages ship files that do not compile.
	@$(BIN)/python -m compileall -qq -j 0 -x '/tests?/' .venv/lib harness || true
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "PRISM needs Python 3.11 or newer, and $(PYTHON) is $$($(PYTHON) -V 2>/dev/null || echo missing)." \
	    "Name another: make setup PYTHON=python3.11" >&2; exit 1; }
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || scripts/system-packages python3-venv
	$(PYTHON) -m venv .venv

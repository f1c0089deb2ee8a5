PYTHON ?= python3
VENV ?= .venv
# `pocl` adds an OpenCL device on x86-64, and nothing elsewhere.
EXTRAS ?= pocl,test
BIN := $(VENV)/bin

.PHONY: run test lint setup packages clean

run: setup
	$(BIN)/python -m graph_examples.resnet50 --image=cat.ppm
	$(BIN)/python -m graph_examples.resnext50 --target=cl --image=cat.ppm

test: setup
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto --maxprocesses=4 --dist=worksteal $(TESTS)

lint:
	@$(MAKE) --no-print-directory packages EXTRAS=lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip compiles a wheel's Python, but not an editable install's, and PYTHONDONTWRITEBYTECODE or a
# read-only checkout would have every start do it again.
# If no OpenCL device works, this installs Debian's PoCL where it may, and otherwise says how to.
setup: packages
	@test ! -x $(BIN)/python || $(BIN)/python -m compileall -q graph_examples accessors || true
	@test ! -x $(BIN)/python || $(BIN)/python -m utils.setup_opencl

# The stamp is a copy of pyproject.toml. Contents are compared, not times, so that neither a
# board's wrong clock nor a fresh checkout of the same file sends pip to the network.
packages:
	@cmp -s pyproject.toml "$(VENV)/installed-$(EXTRAS)" || { \
	  command -v $(PYTHON) >/dev/null || { \
	    echo "There is no $(PYTHON): run 'sudo apt install python3 python3-venv'." >&2; exit 2; }; \
	  $(PYTHON) utils/check_python.py && \
	  { test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV); } && \
	  echo "Installing into $(VENV) ..." && \
	  $(BIN)/python -m pip install --quiet --disable-pip-version-check --prefer-binary \
	    --editable ".[$(EXTRAS)]" && \
	  cp pyproject.toml "$(VENV)/installed-$(EXTRAS)"; }

clean:
	rm -rf $(VENV) build dist .hypothesis .*_cache

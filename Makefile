PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
ENGINE = $(wildcard kstat_ext/* src/kstat/capi.p*) src/kstat/_engine/gpu/formulas.py setup.py pyproject.toml
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint bench calibrate packaging sanitize docs clean

demo: $(VENV)/installed
	$(BIN)/python examples/demo.py

# The workers share the cores, so idle threads must not spin.
test: $(VENV)/installed $(VENV)/group-test $(VENV)/group-torch
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 $(ARGS)

lint: $(VENV)/installed $(VENV)/group-test $(VENV)/group-torch $(VENV)/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint kstat_ext/*.p[xy][dx] src/kstat/*.p[xy][dx]
	$(BIN)/mypy
	$(BIN)/lint-imports

# These two variables hold NumPy to slower code on some machines, which would flatter the ratios.
bench: $(VENV)/installed $(VENV)/group-test $(VENV)/group-torch $(VENV)/group-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m pytest benchmarks $(ARGS)

calibrate: $(VENV)/installed $(VENV)/group-test
	$(BIN)/python benchmarks/calibration.py $(ARGS)

packaging: $(VENV)/installed $(VENV)/group-test $(VENV)/group-lint
	PYTHON=$(BIN)/python bash .ci/packaging

# Built aside, so that the installed engine stays as it is. Python itself leaks, by design.
SANITIZERS = -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: $(VENV)/group-test $(VENV)/installed
	CC=gcc CFLAGS="$(SANITIZERS)" LDFLAGS="$(SANITIZERS)" $(BIN)/python setup.py --quiet \
		build --build-lib build/sanitized --build-temp build/sanitized-objects
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=build/sanitized \
		$(BIN)/python -m pytest --capture=sys $(or $(ARGS),tests)

docs: $(VENV)/installed $(VENV)/group-docs
	$(BIN)/mkdocs build

clean:
	rm -rf build dist src/*.egg-info src/kstat/*.so src/kstat/_ext/*.so $(VENV)/installed

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	touch $@

$(VENV)/installed: $(VENV)/created $(ENGINE)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/group-%: $(VENV)/created pyproject.toml
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

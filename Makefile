PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build test demo bench bench-cython lint clean

# The first install compiles the runtime; `build` then recompiles only what has changed.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

build: $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

test: build
	$(BIN)/pytest -q

demo: build
	$(BIN)/python examples/demo.py $(if $(MATRIX),"$(MATRIX)")

# A peer that cannot be installed here is skipped by the suite.
$(VENV)/peers: $(VENV)/installed
	-$(BIN)/pip install --quiet --editable '.[bench]' && touch $@

bench: build $(VENV)/peers
	$(BIN)/python -m bench $(if $(DATA),--data "$(DATA)") $(ARGS)

bench-cython: build
	$(BIN)/python -m bench.compiled $(ARGS)

# mypy needs the three source folders laid out as the one package that they install as.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(git ls-files '*.pyx' '*.pxd')
	rm -rf build/typed
	$(BIN)/python setup.py --quiet build_py --build-lib build/typed
	MYPYPATH=build/typed $(BIN)/mypy -p coiterate

clean:
	rm -rf build dist *.egg-info _runtime/*.so

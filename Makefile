PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build test test-wheel demo bench bench-cython sanitize lint clean

# The first install compiles the runtime; `build` then recompiles only what has changed.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

build: $(VENV)/installed
	[ -z "$$(find setup.py _runtime -newer $< -name '*.p[xy][dx]' -o -newer $< -name '*.h')" ] \
		|| $(BIN)/python setup.py --quiet build_ext --inplace

test: build
	$(BIN)/pytest -q

# Tests a wheel made from the sdist, in a fresh environment that has the requirements in WITH.
WHEEL := build/wheel
test-wheel:
	rm -rf $(WHEEL)
	$(PYTHON) -m venv $(WHEEL)
	$(WHEEL)/bin/pip install --quiet build pytest tqdm $(WITH)
	$(WHEEL)/bin/python -m build --outdir $(WHEEL)/dist >$(WHEEL)/log 2>&1 \
		|| { cat $(WHEEL)/log; false; }
	$(WHEEL)/bin/pip install --quiet $(WHEEL)/dist/*.whl
	$(WHEEL)/bin/pytest -q $(ARGS) $(NEED_DEV_TOOLS:%=--ignore-glob='*/test_%.py')
NEED_DEV_TOOLS = compiled_benchmarks cython_example dask dask_cluster

demo: build
	$(BIN)/python examples/demo.py $(if $(MATRIX),"$(MATRIX)")

# A peer that cannot be installed here is skipped by the suite.
$(VENV)/peers: $(VENV)/installed
	-$(BIN)/pip install --quiet --editable '.[bench]' && touch $@

bench: build $(VENV)/peers
	$(BIN)/python -m bench $(if $(DATA),--data "$(DATA)") $(ARGS)

bench-cython: build
	$(BIN)/python -m bench.compiled $(ARGS)

# A build of its own, which leaves the in-place one alone. ASan needs the C++ library for SciPy's
# exceptions. Python leaks at exit. Fresh memory is filled, so that any dependence on it shows.
SANITIZED = COITERATE_SANITIZE=1 PYTHONPATH="$(abspath build/sanitize/lib)" \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_malloc_fill_size=70000
# These spend their time in the compiler, the planner or other libraries.
UNSANITIZED = compiled_benchmarks cython_example dask dask_cluster parse planning_limits

sanitize: $(VENV)/installed
	COITERATE_SANITIZE=1 $(BIN)/python setup.py --quiet build \
		--build-base build/sanitize --build-lib build/sanitize/lib
	$(SANITIZED) $(BIN)/python $(or $(ARGS),-m pytest -q --capture=sys \
		$(UNSANITIZED:%=--ignore-glob='*/test_%.py'))

# mypy needs the three source folders laid out as the one package that they install as.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $$(git ls-files '*.pyx' '*.pxd')
	rm -rf build/typed
	$(BIN)/python setup.py --quiet build_py --build-lib build/typed
	MYPYPATH=build/typed $(BIN)/mypy -p coiterate

clean:
	rm -rf build dist *.egg-info _runtime/*/*.so $(VENV)/installed

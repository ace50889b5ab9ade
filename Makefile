PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: build test wheel test-wheel test-arm test-windows demo bench bench-cython bench-mlir sanitize lint clean

# The first install compiles the runtime; `build` then recompiles only what has changed.
$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

build: $(VENV)/installed
	[ -z "$$(find setup.py _runtime -newer $< -name '*.p[xy][dx]' -o -newer $< -name '*.h')" ] \
		|| $(BIN)/python setup.py --quiet build_ext --inplace

test: build
	$(BIN)/pytest -q -n auto $(ARGS)

# The tests of what a compiler, a processor or a Python could get wrong.
PORTING = tests/runtime tests/properties
# An emulator is tens of times slower, so it gets the core of those.
EMULATED = tests/runtime/test_iterators.py tests/runtime/test_threads.py \
	tests/runtime/test_assembly.py tests/runtime/test_merges.py \
	tests/properties/test_random_expressions.py tests/properties/test_operands_in_place.py

# The oldest compiler that is supported, against glibc 2.17. WHEEL_CC=gcc uses your own.
OLD_GCC := $(abspath build/gcc10/bin/x86_64-conda-linux-gnu-gcc)
WHEEL_CC ?= $(OLD_GCC)
$(OLD_GCC):
	.ci/conda-env build/gcc10 linux-64 gcc_impl_linux-64=10.4 sysroot_linux-64=2.17

# Leaves a manylinux wheel in dist/, once it has run the README's example with no compiler.
wheel: $(filter $(OLD_GCC),$(WHEEL_CC))
	CC=$(WHEEL_CC) .ci/build-wheel build/wheel $(PYTHON) auditwheel patchelf $(WITH)
	PATH="$(abspath build/wheel/bin):$$PATH" auditwheel repair --strip --wheel-dir build/wheel/repaired \
		build/wheel/dist/*.whl
	.ci/try-wheel build/wheel build/wheel/repaired/*.whl
	mkdir -p dist && cp build/wheel/repaired/*.whl dist

# Tests a wheel made from the sdist by CC, in a fresh environment with the requirements in WITH.
test-wheel:
	CC=$(CC) .ci/build-wheel build/wheel $(PYTHON) $(WITH)
	build/wheel/bin/pip install --quiet build/wheel/dist/*.whl
	build/wheel/bin/pytest -q -n auto $(or $(ARGS),$(PORTING))

test-arm: $(VENV)/installed
	.ci/cross-test arm $(or $(ARGS),$(EMULATED))

test-windows: $(VENV)/installed
	.ci/cross-test windows $(or $(ARGS),$(EMULATED))

demo: build
	$(BIN)/python examples/demo.py $(if $(MATRIX),"$(MATRIX)")

# The benchmarks skip whatever needs a peer that cannot be installed here.
$(VENV)/peers: $(VENV)/installed
	-$(BIN)/pip install --quiet --editable '.[bench]' && touch $@

bench: build $(VENV)/peers
	$(BIN)/python -m bench $(if $(DATA),--data "$(DATA)") $(ARGS)

bench-mlir: build
	$(BIN)/python -m bench.versus_mlir $(if $(DATA),--data "$(DATA)") $(ARGS)

bench-cython: build
	$(BIN)/python -m bench.compiled $(ARGS)

# A build of its own, which leaves the in-place one alone. ASan needs the C++ library for SciPy's
# exceptions. Python leaks at exit. Fresh memory is filled, so that any dependence on it shows.
SANITIZED = COITERATE_SANITIZE=1 PYTHONPATH="$(abspath build/sanitize/lib)" \
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) libstdc++.so.6" \
	UBSAN_OPTIONS=print_stacktrace=1 \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:max_malloc_fill_size=70000
# Of the rest, these reach the runtime's own checks and the file readers.
SANITIZED_TESTS = $(PORTING) $(patsubst %,tests/api/test_%.py,convert files_reading in_place \
	index_arrays scipy_interop spaces validation views)

sanitize: $(VENV)/installed
	COITERATE_SANITIZE=1 $(BIN)/python setup.py --quiet build \
		--build-base build/sanitize --build-lib build/sanitize/lib
	$(SANITIZED) $(BIN)/python $(or $(ARGS),-m pytest -q -n auto --capture=sys $(SANITIZED_TESTS))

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

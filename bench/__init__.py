"""Benchmarks. Run the suites with `python -m bench`, and the others with `python -m bench.NAME`."""

import os

# BLAS stays on one thread, since its idle ones would spin beside the one being timed.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

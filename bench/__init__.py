"""Benchmarks. Run the suite with `python -m bench`, and the others with `python -m bench.NAME`."""

import os

# No route leans on a dense BLAS, whose idle threads would spin beside the one being timed.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

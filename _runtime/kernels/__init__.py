"""Holds the C loops over raw blocks, which know nothing of programs or Python objects.

Each header is one family of loops. Intrinsics stay under `avx2/`. `ufuncs` finds NumPy's loops.
"""

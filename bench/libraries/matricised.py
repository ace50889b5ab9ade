"""A tensor of rank 3 as matrices, for libraries that have no tensors. Making it is not timed."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from bench.inputs import Array, Entries


class Matricised(NamedTuple):
    fibers: csr_array  # a row for each (i, j) that has entries, a column for each k
    slices: csr_array  # sums the fibers of each i
    columns: Array  # each fiber's j
    shape: tuple[int, ...]

    def matrix(self, fiber_values: Array) -> csr_array:
        return csr_array((fiber_values, self.columns, self.slices.indptr), shape=self.shape[:2])


def matricise(X: Entries) -> Matricised:
    i, j, k = X.coords
    starts = np.flatnonzero(np.diff(i, prepend=-1) | np.diff(j, prepend=-1))
    n_fibers = len(starts)
    positions = np.append(starts, len(k)).astype(np.int32)
    fibers = csr_array((X.values, k, positions), shape=(n_fibers, X.shape[2]))
    owners = i[starts], np.arange(n_fibers, dtype=np.int32)
    slices = csr_array((np.ones(n_fibers), owners), shape=(X.shape[0], n_fibers))
    return Matricised(fibers, slices, j[starts], X.shape)

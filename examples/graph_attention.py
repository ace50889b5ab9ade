"""Dot-product attention over a graph's edges, with a softmax over each vertex's neighbours."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import coiterate as co

Features = NDArray[np.floating[Any]]

ATTENTION = """
    score[i,j] = where(stored(A[i,j]), scale * sum(d, Q[i,d] * K[j,d]), -inf)
    out[i,f] = sum(j, softmax(j, score[i,j]) * V[j,f])
"""


def attention(graph: Any, queries: Features, keys: Features, values: Features) -> Features:
    """Vertex `i` attends to each `j` stored in its row. A vertex with none gets zeros."""
    scale = keys.shape[1] ** -0.5
    mixed: Features = co.compute(ATTENTION, A=graph, Q=queries, K=keys, V=values, scale=scale)
    return mixed


if __name__ == "__main__":
    n, rng = 200_000, np.random.default_rng(0)
    graph = co.from_coords(rng.integers(n, size=(2, 10 * n)), np.ones(10 * n, bool), (n, n), "csr")
    mixed = attention(graph, *rng.standard_normal((3, n, 32), np.float32))
    print(f"{graph.nnz:,} edges give features of shape {mixed.shape} and dtype {mixed.dtype}")

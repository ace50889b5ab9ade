"""Breadth-first search. The frontier is a sparse vector, so a step costs only its edges."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import coiterate as co

STEP = "reached[j] = any(i, frontier[i] & stored(A[i,j])) & (depth[j] < 0)"


def bfs(graph: Any, source: int) -> NDArray[np.int64]:
    """The fewest edges from `source` to each vertex, or -1. Each stored entry is an edge."""
    A = co.astensor(graph, "csr")
    depth = np.full(A.shape[0], -1)
    frontier = co.from_coords([[source]], [True], depth.shape, "compressed")
    level = 0
    while frontier.nnz:
        (vertices,), _ = frontier.to_coords()
        depth[vertices] = level
        frontier = co.compute(STEP, frontier=frontier, A=A, depth=depth)
        level += 1
    return depth


if __name__ == "__main__":
    n = 1_000_000
    edges = np.random.default_rng(0).integers(n, size=(2, 8 * n))
    depth = bfs(co.from_coords(edges, np.ones(8 * n, bool), (n, n), "csr"), 0)
    print("vertices at each depth:", np.bincount(depth[depth >= 0]))

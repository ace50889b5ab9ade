"""Shortest paths. With a fill of infinity, min-plus is as sparse as plus-times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

import coiterate as co

RELAX = "shorter[j] = minimum(distance[j], min(i, distance[i] + W[i,j]))"


def bellman_ford(graph: Any, source: int) -> NDArray[np.float64]:
    """Distances from `source`. Each stored entry is an edge's length, which may be negative."""
    W = co.astensor(graph, dtype=float, fill_value=np.inf)
    distance = np.full(W.shape[0], np.inf)
    distance[source] = 0
    relax = co.plan(RELAX, distance=distance, W=W)
    for _ in range(len(distance)):
        shorter = relax(distance=distance, W=W)
        if np.array_equal(shorter, distance):
            return distance
        distance = shorter
    raise ValueError("the source reaches a cycle of negative length")


if __name__ == "__main__":
    n, rng = 500_000, np.random.default_rng(0)
    edges, lengths = rng.integers(n, size=(2, 8 * n)), rng.random(8 * n)
    distance = bellman_ford(co.from_coords(edges, lengths, (n, n), "csr"), 0)
    reached = distance[np.isfinite(distance)]
    print(f"reached {len(reached):,} vertices, the farthest at {reached.max():.3f}")

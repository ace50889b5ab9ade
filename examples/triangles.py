"""Triangles and the k-truss. The mask is a factor, so the full product is never formed.

The graph is a symmetric sparse matrix, and each stored entry off its diagonal is an edge.
"""

from typing import Any

import numpy as np

import coiterate as co

TRIANGLES = "n = sum(i, j, k, L[i,j] & L[i,k] & L[k,j])"
SUPPORTED = "kept[i,j] = A[i,j] & (sum(k, A[i,k] & A[k,j]) >= least)"


def count_triangles(graph: Any) -> int:
    lower = co.compute("L[i,j] = stored(G[i,j]) & (i > j)", G=graph, L="csr")
    return int(co.compute(TRIANGLES, L=lower))


def k_truss(graph: Any, k: int) -> co.Tensor:
    """The largest subgraph in which each edge is in at least `k - 2` triangles."""
    edges: co.Tensor = co.compute("A[i,j] = stored(G[i,j]) & (i != j)", G=graph, A="csr")
    while (kept := co.compute(SUPPORTED, A=edges, least=k - 2)).nnz < edges.nnz:
        edges = kept
    return edges


if __name__ == "__main__":
    n, rng = 100_000, np.random.default_rng(0)
    sources = rng.integers(n, size=8 * n)
    targets = (sources + rng.geometric(0.05, 8 * n)) % n  # neighbours share neighbours
    directed = co.from_coords([sources, targets], np.ones(8 * n, bool), (n, n), "csr")
    graph = directed | directed.T
    print(f"{graph.nnz // 2:,} edges, {count_triangles(graph):,} triangles")
    print(f"{k_truss(graph, 5).nnz // 2:,} edges in the 5-truss")

"""Nearest neighbours by cosine, without ever storing all the similarities."""

from typing import Any

import numpy as np

import coiterate as co

UNIT_ROWS = "U[i,w] = X[i,w] / sqrt(sum(v, X[i,v]**2))"
NEAREST = "N[i,j] = topk(j, n, where(i != j, sum(w, U[i,w] * U[j,w]), 0))"


def nearest(documents: Any, n_neighbours: int) -> co.Tensor:
    """Gives each row's greatest similarities to the other rows that share a word with it."""
    found: co.Tensor = co.compute(NEAREST, U=co.compute(UNIT_ROWS, X=documents), n=n_neighbours)
    return found


if __name__ == "__main__":
    n, rng = 20_000, np.random.default_rng(0)
    words = [np.repeat(np.arange(n), 20), rng.integers(10_000, size=20 * n)]
    neighbours = nearest(co.from_coords(words, rng.random(20 * n), (n, 10_000), "csr"), 10)
    print(f"{neighbours.nnz:,} neighbours, of mean cosine {neighbours.values.mean():.2f}")

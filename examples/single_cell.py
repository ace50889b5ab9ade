"""A single-cell pipeline: filter, normalise, pick variable genes, PCA, and means by cell type."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, svds

import coiterate as co

Array = NDArray[Any]


def normalised(counts: Any, least_genes: int, least_cells: int) -> co.Tensor:
    """Drops poor cells and rare genes, and gives log(1 + counts in 10,000)."""
    cells = np.flatnonzero(co.compute("n[i] = sum(j, X[i,j] > 0)", X=counts) >= least_genes)
    in_cells = co.compute("n[j] = sum(r, X[cells[r], j] > 0)", X=counts, cells=cells, n="dense")
    genes = np.flatnonzero(in_cells >= least_cells)
    kept: co.Tensor = co.compute(
        "Y[r,c] = float64(X[cells[r], genes[c]])", X=counts, cells=cells, genes=genes, Y="csr"
    )
    totals = kept.sum(axis=1)
    co.compute("X[i,j] = log1p(1e4 * X[i,j] / totals[i])", X=kept, totals=totals)
    return kept


def most_variable(values: co.Tensor, n_genes: int) -> co.Tensor:
    """Keeps the genes of greatest variance, in their own order."""
    variances = co.compute("v[j] = var(i, X[i,j])", X=values, v="dense")
    chosen: co.Tensor = values[:, np.sort(np.argsort(variances)[-n_genes:])]
    return chosen


def principal_components(values: co.Tensor, n_components: int) -> Array:
    """Gives each cell's scores. The matrix is centred inside each product, and stays sparse."""
    names = {"X": values, "m": values.mean(axis=0), "y": "dense"}
    centred = LinearOperator(
        values.shape,
        lambda x: co.compute("y[i] = sum(j, (X[i,j] - m[j]) * x[j])", x=x.ravel(), **names),
        lambda x: co.compute("y[j] = sum(i, (X[i,j] - m[j]) * x[i])", x=x.ravel(), **names),
        dtype=values.dtype,
    )
    left, sizes, _ = svds(centred, n_components, v0=np.ones(min(values.shape)))
    scores: Array = (left * sizes)[:, ::-1]
    return scores


def group_means(values: co.Tensor, labels: Array) -> Array:
    """Gives each gene's mean in each group of cells."""
    means: Array = co.compute(
        "n[g[i]] = 1; M[g[i], j] = X[i,j] / n[g[i]]", X=values, g=labels, M="dense"
    )
    return means


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    types = rng.integers(5, size=4000)
    counts = co.astensor(rng.poisson(rng.gamma(0.1, 1, (5, 2000))[types]), "csr")
    values = most_variable(normalised(counts, 1, 3), 500)
    scores, means = principal_components(values, 4), group_means(values, types)
    print(f"{values.shape[0]:,} cells give scores {scores.shape} and means {means.shape}")

"""TF-IDF weights of a matrix of word counts, and the documents nearest to a given one."""

from typing import Any

import numpy as np

import coiterate as co

RARITY = "idf[w] = log((1 + n) / (1 + sum(d, C[d,w] > 0))) + 1"
WEIGHTS = "T[d,w] = C[d,w] * idf[w] / sqrt(sum(v, (C[d,v] * idf[v])**2))"


def tfidf(counts: Any) -> co.Tensor:
    """`counts` has a row for each document, and no stored zeros. Rows come out of length 1."""
    idf = co.compute(RARITY, C=counts, n=counts.shape[0])
    weights: co.Tensor = co.compute(WEIGHTS, C=counts, idf=idf)
    return weights


def nearest(weights: co.Tensor, document: int, n: int) -> list[int]:
    cosines = co.compute("c[d] = T[d,w] * q[w]", T=weights, q=weights[document].toarray())
    return [int(d) for d in np.argsort(-cosines, kind="stable")[:n]]


if __name__ == "__main__":
    shape, n, rng = (100_000, 50_000), 5_000_000, np.random.default_rng(0)
    documents, words = rng.integers(shape[0], size=n), rng.zipf(1.1, n) % shape[1]
    weights = tfidf(co.from_coords([documents, words], np.ones(n, np.int32), shape, "csr"))
    print(f"{weights.nnz:,} weights; nearest to document 7: {nearest(weights, 7, 5)}")

"""Several results, computed subscripts, updates by a fold, softmax and sorting."""

import numpy as np
import scipy.sparse as sp
import torch

import coiterate as co
from bench.field import samples
from bench.field.by_hand import compiled
from bench.field.samples import github, uniform, weighted, with_values
from bench.harness import Race, case


@case("several")
def quality_metrics():
    counts = samples.cell_counts(5000, 18_000).astype(np.float64)
    expression = """
        t[i] = X[i,j]; n[i] = sum(j, X[i,j] > 0); s[j] = X[i,j]; q[j] = X[i,j]**2
        return t, n, s, q
    """
    tensor = co.astensor(counts)

    def loop(starts, genes, values, width):
        totals, found = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1, np.int64)
        sums, squares = np.zeros(width), np.zeros(width)
        for i in range(len(totals)):
            for p in range(starts[i], starts[i + 1]):
                totals[i] += values[p]
                found[i] += values[p] > 0
                sums[genes[p]] += values[p]
                squares[genes[p]] += values[p] ** 2
        return totals, found, sums, squares

    numba = compiled(loop, counts, counts.shape[1])
    return Race(lambda: co.compute(expression, X=tensor), numba=numba)


@case("several")
def row_softmax():
    matrix = weighted(github(), np.float32)
    tensor = co.astensor(matrix)

    def peer():
        peaks = samples.reduce_rows(np.maximum, matrix, matrix.data, 0)
        powers = np.exp(matrix.data - samples.per_entry(matrix, peaks))
        return with_values(
            matrix,
            powers / samples.per_entry(matrix, samples.reduce_rows(np.add, matrix, powers, 1)),
        )

    return Race(lambda: co.compute("P[i,j] = softmax(j, A[i,j])", A=tensor), numpy=peer)


@case("several")
def elasticity_assembly():
    elements = samples.hexahedra(14)
    local = uniform(len(elements), 8, 3, 8, 3)

    def peer():
        unknowns = (3 * elements[:, :, None] + np.arange(3, dtype=np.int32)).reshape(-1, 24)
        coords = unknowns.repeat(24, axis=1).ravel(), np.tile(unknowns, 24).ravel()
        return sp.coo_array((local.ravel(), coords)).tocsr()

    expression = "K[3*el[e,a] + c, 3*el[e,b] + d] = Ke[e,a,c,b,d]"
    return Race(lambda: co.compute(expression, el=elements, Ke=local), scipy=peer)


@case("several")
def relax_edges():
    sources, targets = (np.asarray(ends) for ends in samples.edge_list(github()))
    lengths, start = uniform(len(sources)), 9 * uniform(github().shape[0])
    expression = "d[t[e]] = minimum(d[t[e]], old[s[e]] + w[e])"

    def loop(start, sources, targets, lengths):
        result = start.copy()
        for e in range(len(lengths)):
            result[targets[e]] = min(result[targets[e]], start[sources[e]] + lengths[e])
        return result

    return Race(
        lambda: co.compute(expression, d=start.copy(), old=start, s=sources, t=targets, w=lengths),
        numba=compiled(loop, start, sources, targets, lengths),
    )


@case("several")
def ranked_recommendations():
    users, items = uniform(2000, 32) - 0.5, uniform(20_000, 32) - 0.5
    expression = "J[u,r] = argsort(i, r, -sum(k, U[u,k] * V[i,k]))"

    def peer():
        blocks = torch.from_numpy(users).split(128)
        return torch.cat([(block @ torch.from_numpy(items).T).topk(10).indices for block in blocks])

    return Race(lambda: co.compute(expression, U=users, V=items, r=10), torch=peer)


@case("several")
def column_medians():
    matrix = samples.random_matrix(3000, 1000, 2_700_000).tocsc()
    tensor = co.astensor(matrix)
    return Race(
        lambda: co.compute("m[j] = median(i, X[i,j])", X=tensor),
        numpy=lambda: np.median(matrix.toarray(), axis=0),
    )

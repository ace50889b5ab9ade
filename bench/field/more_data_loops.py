"""More data science, beside the loop that a user would write by hand.

The operations were listed before any was timed. Each docstring names the library function that
performs it. The peer `numba` is a plain loop, compiled before the timing.
"""

import numpy as np
import scipy.sparse as sp
from scipy.special import xlogy

import coiterate as co
from bench.field import samples
from bench.field.by_hand import compiled
from bench.field.samples import centred, integers, uniform, weighted, with_values
from bench.harness import Planned, Race, case

SEED = 31


def word_counts():
    return samples.zipf_counts(12_000, 30_000, 1_400_000, 1.05, seed=SEED)


def nearest(size, count, candidates, dtype):
    """For each of `size` points, distinct neighbours in no order, and their rising distances."""
    steps = integers(candidates // count - 1, size * count, SEED).reshape(size, count) + 1
    steps = np.random.default_rng(SEED).permuted(np.cumsum(steps, axis=1), axis=1)
    neighbours = (np.arange(size)[:, None] + steps) % candidates
    return neighbours, np.sort(uniform(size, count, dtype=dtype, seed=SEED), axis=1) + 0.1


def edge_index(scale):
    """Sources and targets in int64, sorted by source, and the number of vertices."""
    graph = samples.power_law_graph(scale, seed=SEED)
    return samples.row_numbers(graph), graph.indices.astype(np.int64), graph.shape[0]


# scikit-learn


@case("loops")
def inertia():
    """KMeans' _inertia_sparse: the weighted squared distances of samples to their own centres."""
    matrix = weighted(word_counts(), seed=SEED)
    centres = uniform(8, matrix.shape[1], seed=SEED) / 100
    labels = integers(8, matrix.shape[0], SEED).astype(np.int32)
    weights = uniform(matrix.shape[0], seed=SEED)

    def loop(starts, columns, values, centres, labels, weights):
        norms = np.zeros(len(centres))
        for c in range(len(centres)):
            for j in range(centres.shape[1]):
                norms[c] += centres[c, j] ** 2
        result = 0.0
        for i in range(len(labels)):
            c = labels[i]
            total = norms[c]
            for p in range(starts[i], starts[i + 1]):
                total += values[p] * (values[p] - 2 * centres[c, columns[p]])
            result += weights[i] * total
        return result

    expression = "s = sum(i, w[i] * sum(j, (X[i,j] - M[g[i], j])**2))"
    return Race(
        Planned(expression, X=matrix, M=centres, g=labels, w=weights),
        numba=compiled(loop, matrix, centres, labels, weights),
    )


@case("loops")
def manhattan_distances():
    """metrics.pairwise's _sparse_manhattan."""
    matrix = weighted(word_counts()[:230], seed=SEED)
    left, right = matrix[:30], matrix[30:]

    def loop(starts, columns, values, other_starts, other_columns, other_values):
        result = np.empty((len(starts) - 1, len(other_starts) - 1))
        for a in range(result.shape[0]):
            for b in range(result.shape[1]):
                p, stop = starts[a], starts[a + 1]
                q, other_stop = other_starts[b], other_starts[b + 1]
                total = 0.0
                while p < stop and q < other_stop:
                    if columns[p] == other_columns[q]:
                        total += abs(values[p] - other_values[q])
                        p += 1
                        q += 1
                    elif columns[p] < other_columns[q]:
                        total += abs(values[p])
                        p += 1
                    else:
                        total += abs(other_values[q])
                        q += 1
                for rest in range(p, stop):
                    total += abs(values[rest])
                for rest in range(q, other_stop):
                    total += abs(other_values[rest])
                result[a, b] = total
        return result

    return Race(
        Planned("D[a,b] = sum(j, abs(X[a,j] - Y[b,j]))", X=left, Y=right, D="dense"),
        numba=compiled(loop, left, right),
    )


@case("loops")
def gradient_histograms():
    """HistGradientBoosting's _build_histogram_naive: a node's gradients and counts in each bin."""
    bins = integers(255, 16 * 200_000, SEED).astype(np.uint8).reshape(16, -1).T
    samples = np.flatnonzero(uniform(len(bins), seed=SEED) < 0.5).astype(np.uint32)
    gradients = centred(len(samples), seed=SEED)
    table = co.Result(format="dense", shape=(16, 256))
    expression = "G[f, B[s[n], f]] = float64(g[n]); N[f, B[s[n], f]] = 1; return G, N"
    ours = Planned(expression, B=bins, s=samples, g=gradients, G=table, N=table)

    def loop(bins, samples, gradients):
        sums = np.zeros((bins.shape[1], 256))
        counts = np.zeros((bins.shape[1], 256), np.int64)
        for f in range(bins.shape[1]):
            for n in range(len(samples)):
                b = bins[samples[n], f]
                sums[f, b] += gradients[n]
                counts[f, b] += 1
        return sums, counts

    return Race(ours, numba=compiled(loop, bins, samples, gradients))


@case("loops")
def neighbour_votes():
    """KNeighborsClassifier(weights="distance").predict_proba, once the neighbours are found."""
    neighbours, distances = nearest(60_000, 15, 100_000, np.float64)
    labels = integers(10, 100_000, SEED)

    def loop(neighbours, distances, labels, classes):
        result = np.zeros((len(neighbours), classes))
        for q in range(len(neighbours)):
            total = 0.0
            for k in range(neighbours.shape[1]):
                weight = 1 / distances[q, k]
                result[q, labels[neighbours[q, k]]] += weight
                total += weight
            for c in range(classes):
                result[q, c] /= total
        return result

    expression = "w[q,k] = 1 / D[q,k]; P[q, y[near[q,k]]] = w[q,k] / sum(l, w[q,l])"
    shares = co.Result(format="dense", shape=(len(neighbours), 10))
    return Race(
        Planned(expression, D=distances, near=neighbours, y=labels, P=shares),
        numba=compiled(loop, neighbours, distances, labels, 10),
    )


@case("loops")
def mutual_information():
    """mutual_info_score, of a sparse contingency table."""
    table = samples.zipf_counts(4000, 4000, 500_000, 0.8, seed=SEED).astype(np.int64)

    def loop(starts, columns, counts, width):
        rows, across = np.zeros(len(starts) - 1, np.int64), np.zeros(width, np.int64)
        for i in range(len(rows)):
            for p in range(starts[i], starts[i + 1]):
                rows[i] += counts[p]
                across[columns[p]] += counts[p]
        n, result = rows.sum(), 0.0
        for i in range(len(rows)):
            for p in range(starts[i], starts[i + 1]):
                result += counts[p] / n * np.log(n * counts[p] / (rows[i] * across[columns[p]]))
        return result

    expression = """
        r[i] = sum(j, C[i,j])
        c[j] = sum(i, C[i,j])
        n = sum(i, r[i])
        m = sum(i, j, where(stored(C[i,j]), C[i,j] / n * log(n * C[i,j] / (r[i] * c[j])), 0))
    """
    return Race(Planned(expression, C=table), numba=compiled(loop, table, table.shape[1]))


# scanpy and umap-learn


@case("loops")
def scale_chosen_cells_in_place():
    """scanpy's scale_and_clip_csr, in pp.scale(zero_center=False, max_value=10, mask_obs=...)."""
    ours, looped = (samples.cell_counts(3500, 18_000, seed=SEED).log1p() for _ in range(2))
    deviations = 0.1 + uniform(ours.shape[1], seed=SEED)
    chosen = uniform(ours.shape[0], seed=SEED) < 0.7

    def loop(starts, genes, values, deviations, chosen):
        for i in range(len(chosen)):
            if chosen[i]:
                for p in range(starts[i], starts[i + 1]):
                    values[p] = min(values[p] / deviations[genes[p]], 10.0)

    expression = "X[i,j] = where(m[i], minimum(X[i,j] / s[j], 10), X[i,j])"
    return Race(
        Planned(expression, X=ours, s=deviations, m=chosen),
        numba=compiled(loop, looped, deviations, chosen, then=lambda _: looped),
    )


@case("loops")
def membership_strengths():
    """umap-learn's compute_membership_strengths. Each point is its own first neighbour."""
    neighbours, distances = nearest(50_000, 15, 50_000, np.float32)
    neighbours = neighbours.astype(np.int32)
    neighbours[:, 0], distances[:, 0] = np.arange(len(neighbours)), 0
    closest = distances[:, 1].copy()
    widths = 0.1 + uniform(len(neighbours), dtype=np.float32, seed=SEED)

    def loop(neighbours, distances, closest, widths):
        result = np.empty_like(distances)
        for i in range(len(neighbours)):
            for k in range(neighbours.shape[1]):
                if neighbours[i, k] == -1 or neighbours[i, k] == i:
                    result[i, k] = 0
                elif distances[i, k] <= closest[i]:
                    result[i, k] = 1
                else:
                    result[i, k] = np.exp(-(distances[i, k] - closest[i]) / widths[i])
        return result

    strength = "where(D[i,k] <= rho[i], 1, exp(-(D[i,k] - rho[i]) / sigma[i]))"
    expression = f"V[i,k] = where((near[i,k] == -1) | (near[i,k] == i), 0, {strength})"
    return Race(
        Planned(expression, near=neighbours, D=distances, rho=closest, sigma=widths),
        numba=compiled(loop, neighbours, distances, closest, widths),
    )


# Recommenders and text


@case("loops")
def bm25_weights():
    """implicit's bm25_weight, which works on COO."""
    plays = samples.zipf_counts(20_000, 50_000, 800_000, 0.9, seed=SEED).astype(np.float64).tocoo()

    def loop(rows, columns, values, height, width):
        lengths, holders = np.zeros(height), np.zeros(width)
        for p in range(len(values)):
            lengths[rows[p]] += values[p]
            holders[columns[p]] += 1
        rarity = np.log(height) - np.log1p(holders)
        norms = 0.2 + 0.8 * lengths / lengths.mean()
        result = np.empty_like(values)
        for p in range(len(values)):
            result[p] = values[p] * 101 / (100 * norms[rows[p]] + values[p]) * rarity[columns[p]]
        return result

    def wrap(values):
        return sp.coo_array((values, plays.coords), shape=plays.shape)

    expression = """
        idf[j] = log(n) - log1p(sum(i, stored(X[i,j])))
        length[i] = sum(j, X[i,j])
        norm[i] = 0.2 + 0.8 * length[i] / mean(k, length[k])
        W[i,j] = X[i,j] * 101 / (100 * norm[i] + X[i,j]) * idf[j]
    """
    return Race(
        Planned(expression, X=plays, n=plays.shape[0], W="coo"),
        numba=compiled(loop, *plays.coords, plays.data, *plays.shape, then=wrap),
    )


@case("loops")
def hybrid_predictions():
    """LightFM's predict_lightfm: users and items are sums of their features' embeddings."""

    def side(size, tags, seed):
        marks = samples.random_matrix(size, 500, tags * size, seed)
        features = samples.canonical(sp.hstack([sp.eye_array(size), marks])).astype(np.float32)
        pairs = integers(size, 15_000, seed).astype(np.int32)
        return pairs, features, centred(size + 500, 32, seed=seed), centred(size + 500, seed=seed)

    users, U, E, b = side(30_000, 3, SEED)
    items, V, F, c = side(10_000, 8, SEED + 1)

    def loop(
        users, user_starts, user_columns, user_values, E, b,
        items, item_starts, item_columns, item_values, F, c,
    ):  # fmt: skip
        result = np.empty(len(users), np.float32)
        user, item = np.empty(E.shape[1], np.float32), np.empty(E.shape[1], np.float32)
        for n in range(len(users)):
            user[:], item[:], total = 0, 0, np.float32(0)
            for p in range(user_starts[users[n]], user_starts[users[n] + 1]):
                f, value = user_columns[p], user_values[p]
                total += value * b[f]
                for k in range(len(user)):
                    user[k] += value * E[f, k]
            for p in range(item_starts[items[n]], item_starts[items[n] + 1]):
                f, value = item_columns[p], item_values[p]
                total += value * c[f]
                for k in range(len(item)):
                    item[k] += value * F[f, k]
            for k in range(len(user)):
                total += user[k] * item[k]
            result[n] = total
        return result

    expression = """
        P[n,k] = sum(f, U[user[n], f] * E[f,k])
        Q[n,k] = sum(g, V[item[n], g] * F[g,k])
        s[n] = sum(k, P[n,k] * Q[n,k]) + sum(f, U[user[n], f] * b[f]) + sum(g, V[item[n], g] * c[g])
    """
    return Race(
        Planned(expression, user=users, U=U, E=E, b=b, item=items, V=V, F=F, c=c),
        numba=compiled(loop, users, U, E, b, items, V, F, c),
    )


@case("loops")
def entropy_weights():
    """gensim's LogEntropyModel.initialize, on words by documents in CSC, as corpus2csc gives."""
    counts = word_counts()[:5000].astype(np.float64).T

    def loop(words, values, size, documents):
        totals, entropies = np.zeros(size), np.zeros(size)
        for p in range(len(values)):
            totals[words[p]] += values[p]
        for p in range(len(values)):
            share = values[p] / totals[words[p]]
            entropies[words[p]] += share * np.log(share)
        return 1 + entropies / np.log(documents + 1)

    expression = """
        P[w,d] = C[w,d] / sum(e, C[w,e])
        g[w] = 1 + sum(d, xlogy(P[w,d], P[w,d])) / log(n + 1)
    """
    return Race(
        Planned(expression, C=counts, n=counts.shape[1], xlogy=xlogy),
        numba=compiled(loop, counts.indices, counts.data, *counts.shape),
    )


# Graph networks


@case("loops")
def normalised_edge_weights():
    """PyTorch Geometric's gcn_norm, on an edge index, with add_self_loops=False."""
    sources, targets, size = edge_index(15)
    weights = 0.1 + uniform(len(sources), dtype=np.float32, seed=SEED)
    scaling = "r[v] = where(d[v] > 0, d[v]**-0.5, 0); n[e] = r[src[e]] * w[e] * r[dst[e]]"

    def ours():
        degrees = co.compute("d[dst[e]] = w[e]", dst=targets, w=weights, d=co.Result(shape=(size,)))
        return co.compute(scaling, d=degrees, src=sources, dst=targets, w=weights)

    def loop(sources, targets, weights, size):
        scales = np.zeros(size, np.float32)
        for e in range(len(weights)):
            scales[targets[e]] += weights[e]
        for v in range(size):
            if scales[v] > 0:
                scales[v] = 1 / np.sqrt(scales[v])
        result = np.empty_like(weights)
        for e in range(len(weights)):
            result[e] = scales[sources[e]] * weights[e] * scales[targets[e]]
        return result

    return Race(ours, numba=compiled(loop, sources, targets, weights, size))


@case("loops")
def interpolate_from_nearest():
    """PyTorch Geometric's knn_interpolate, once each point's three neighbours are found."""
    neighbours, _ = nearest(32_000, 3, 8000, np.float32)
    coarse, fine = centred(8000, 3, seed=SEED), centred(32_000, 3, seed=SEED)
    features = centred(8000, 64, seed=SEED)

    def loop(neighbours, coarse, fine, features):
        result = np.zeros((len(fine), features.shape[1]), np.float32)
        for i in range(len(fine)):
            total = np.float32(0)
            for k in range(neighbours.shape[1]):
                j, squared = neighbours[i, k], np.float32(0)
                for d in range(fine.shape[1]):
                    squared += (coarse[j, d] - fine[i, d]) ** 2
                weight = np.float32(1 / max(squared, 1e-16))
                total += weight
                for f in range(features.shape[1]):
                    result[i, f] += weight * features[j, f]
            for f in range(features.shape[1]):
                result[i, f] /= total
        return result

    expression = """
        w[i,k] = 1 / maximum(sum(d, (P[near[i,k], d] - Q[i,d])**2), 1e-16)
        Y[i,f] = sum(k, w[i,k] * X[near[i,k], f]) / sum(k, w[i,k])
    """
    return Race(
        Planned(expression, near=neighbours, P=coarse, Q=fine, X=features),
        numba=compiled(loop, neighbours, coarse, fine, features),
    )


@case("loops")
def dynamic_attention_scores():
    """DGL's GATv2Conv.forward: each edge's score for each head, before the softmax."""
    sources, targets, size = edge_index(12)
    left, right = centred(2, size, 4, 8, seed=SEED)
    attention = centred(4, 8, seed=SEED)

    def loop(sources, targets, left, right, attention):
        heads, width = attention.shape
        result = np.empty((len(sources), heads), np.float32)
        for e in range(len(sources)):
            source, target = sources[e], targets[e]
            for h in range(heads):
                total = np.float32(0)
                for f in range(width):
                    z = left[source, h, f] + right[target, h, f]
                    total += attention[h, f] * max(z, np.float32(0.2) * z)
                result[e, h] = total
        return result

    expression = """
        Z[e,h,f] = L[src[e], h, f] + R[dst[e], h, f]
        S[e,h] = sum(f, a[h,f] * maximum(Z[e,h,f], 0.2 * Z[e,h,f]))
    """
    return Race(
        Planned(expression, src=sources, dst=targets, L=left, R=right, a=attention),
        numba=compiled(loop, sources, targets, left, right, attention),
    )


# Network analysis


@case("loops")
def propagate_labels():
    """scikit-network's vote_update, for all vertices at once. A label of -1 is unknown."""
    graph = samples.clustered_graph(50_000, SEED)
    graph = with_values(graph, (1 + integers(5, graph.nnz, SEED)).astype(np.float32))
    labels = (integers(11, graph.shape[0], SEED) - 1).astype(np.int32)

    def loop(starts, columns, weights, labels, classes):
        result, votes = np.empty(len(labels), np.int64), np.empty(classes, np.float32)
        for i in range(len(labels)):
            votes[:] = 0
            for p in range(starts[i], starts[i + 1]):
                if labels[columns[p]] >= 0:
                    votes[labels[columns[p]]] += weights[p]
            result[i] = votes.argmax()
        return result

    return Race(
        Planned("z[i] = argmax(c, sum(j, A[i,j] * (y[j] == c)))", A=graph, y=labels, c=10),
        numba=compiled(loop, graph, labels, 10),
    )


@case("loops")
def adamic_adar():
    """NetworkX's adamic_adar_index, of given pairs of vertices."""
    graph = samples.clustered_graph(50_000, SEED)
    degrees = np.diff(graph.indptr)
    first = integers(graph.shape[0], 30_000, SEED)
    second = (first + 1 + integers(20, len(first), SEED)) % graph.shape[0]

    def loop(starts, columns, degrees, first, second):
        result = np.zeros(len(first))
        for n in range(len(first)):
            p, stop = starts[first[n]], starts[first[n] + 1]
            q, other_stop = starts[second[n]], starts[second[n] + 1]
            while p < stop and q < other_stop:
                if columns[p] == columns[q]:
                    result[n] += 1 / np.log(degrees[columns[p]])
                    p += 1
                    q += 1
                elif columns[p] < columns[q]:
                    p += 1
                else:
                    q += 1
        return result

    expression = "s[n] = sum(k, A[u[n], k] * A[v[n], k] / log(d[k]))"
    return Race(
        Planned(expression, A=graph, u=first, v=second, d=degrees),
        numba=compiled(loop, graph.indptr, graph.indices, degrees, first, second),
    )

"""Data science, beside the loop that a user would write by hand.

The operations were listed before any was timed. Each docstring names a library that performs it.
The peer `numba` is a plain loop; where it is the only peer, the library runs such a loop.
"""

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.utils.sparsefuncs_fast import inplace_csr_row_normalize_l2

import coiterate as co
import coiterate.torch
from bench.field import samples
from bench.field.by_hand import as_csr, compiled, on_pattern
from bench.field.samples import centred, integers, parameter, uniform, weighted, with_values
from bench.harness import Planned, Race, case


def cells():
    return samples.cell_counts(5000, 18_000, seed=11)


def logged_cells():
    return samples.variable_genes(5000, 2000, seed=11)


def word_counts():
    return samples.zipf_counts(20_000, 40_000, 2_400_000, 1.05, seed=11)


def word_weights():
    return weighted(word_counts(), seed=11)


def nearest(size, count):
    """Distinct neighbours of each point, in no order, and their rising distances."""
    steps = np.cumsum(
        integers(size // count - 1, size * count, seed=11).reshape(size, count) + 1, axis=1
    )
    steps = np.random.default_rng(11).permuted(steps, axis=1)
    neighbours = ((np.arange(size)[:, None] + steps) % size).astype(np.int32)
    return neighbours, np.sort(uniform(size, count, dtype=np.float32, seed=11), axis=1) + 0.1


def neighbour_graph(size, count):
    neighbours, distances = nearest(size, count)
    starts = np.arange(0, neighbours.size + 1, count)
    graph = sp.csr_array((distances.ravel(), neighbours.ravel(), starts), shape=(size, size))
    return samples.canonical(graph + graph.T)


def edge_index():
    """Sources and targets, sorted by source as PyTorch Geometric keeps them."""
    graph = samples.power_law_graph(14, seed=11)
    return *samples.edge_list(graph), graph.shape[0]


def training(forward, *parameters):
    def step():
        output = forward()
        return output, *torch.autograd.grad(output, parameters, output.detach())

    return step


# scikit-learn


@case("loops")
def unit_rows_in_place():
    """Normalizer(copy=False)."""
    theirs, looped = word_weights(), word_weights()

    def library():
        inplace_csr_row_normalize_l2(theirs)
        return theirs

    def loop(starts, values):
        for i in range(len(starts) - 1):
            total = 0.0
            for p in range(starts[i], starts[i + 1]):
                total += values[p] ** 2
            length = np.sqrt(total)
            for p in range(starts[i], starts[i + 1]):
                values[p] /= length

    return Race(
        Planned("X[i,j] = X[i,j] / sqrt(sum(k, X[i,k]**2))", X=word_weights()),
        sklearn=library,
        numba=compiled(loop, looped.indptr, looped.data, then=lambda _: looped),
    )


@case("loops")
def gaussian_kernel():
    """rbf_kernel of two sparse matrices."""
    left, right = word_weights()[:300], word_weights()[300:1300]

    def loop(starts, columns, values, other_starts, other_columns, other_values, width):
        result = np.empty((len(starts) - 1, len(other_starts) - 1))
        row = np.zeros(width)
        for a in range(result.shape[0]):
            own = 0.0
            for p in range(starts[a], starts[a + 1]):
                row[columns[p]] = values[p]
                own += values[p] ** 2
            for b in range(result.shape[1]):
                total = own
                for q in range(other_starts[b], other_starts[b + 1]):
                    total += other_values[q] * (other_values[q] - 2 * row[other_columns[q]])
                result[a, b] = np.exp(-0.01 * total)
            for p in range(starts[a], starts[a + 1]):
                row[columns[p]] = 0
        return result

    return Race(
        Planned("K[a,b] = exp(-0.01 * sum(j, (X[a,j] - Y[b,j])**2))", X=left, Y=right, K="dense"),
        sklearn=lambda: rbf_kernel(left, right, gamma=0.01),
        numba=compiled(loop, left, right, left.shape[1]),
    )


@case("loops")
def topic_statistics():
    """The sufficient statistics of LatentDirichletAllocation's E-step, with topics first."""
    counts = word_counts()[:4000].astype(np.float64)
    mixes, topics = uniform(counts.shape[0], 20), uniform(20, counts.shape[1])

    def library():
        result = np.zeros_like(topics)
        for mix, start, stop in zip(mixes, counts.indptr[:-1], counts.indptr[1:], strict=True):
            words = counts.indices[start:stop]
            result[:, words] += np.outer(
                mix, counts.data[start:stop] / (mix @ topics[:, words] + 1e-16)
            )
        return result

    def loop(starts, words, values, mixes, topics):
        result = np.zeros_like(topics)
        for d in range(len(mixes)):
            for p in range(starts[d], starts[d + 1]):
                total = 1e-16
                for k in range(len(topics)):
                    total += mixes[d, k] * topics[k, words[p]]
                share = values[p] / total
                for k in range(len(topics)):
                    result[k, words[p]] += mixes[d, k] * share
        return result

    expression = "S[k,w] = sum(d, T[d,k] * C[d,w] / (sum(l, T[d,l] * B[l,w]) + 1e-16))"
    return Race(
        Planned(expression, C=counts, T=mixes, B=topics, S="dense"),
        numpy=library,
        numba=compiled(loop, counts, mixes, topics),
    )


@case("loops")
def bernoulli_counts():
    """BernoulliNB.fit: the documents of each class that hold each word."""
    counts = word_counts()
    labels = integers(20, counts.shape[0])

    def library():
        binary = with_values(counts, (counts.data > 0).astype(np.float32))
        return np.eye(20)[labels].T @ binary

    def loop(starts, words, values, labels, width):
        result = np.zeros((20, width), np.int64)
        for d in range(len(labels)):
            for p in range(starts[d], starts[d + 1]):
                result[labels[d], words[p]] += values[p] > 0
        return result

    return Race(
        Planned("N[y[d], w] = C[d,w] > 0", C=counts, y=labels, N="dense"),
        scipy=library,
        numba=compiled(loop, counts, labels, counts.shape[1]),
    )


@case("loops")
def impute_missing():
    """SimpleImputer.transform."""
    matrix = samples.random_matrix(100_000, 300, 1_500_000, seed=11).tocsc()
    matrix.data[uniform(matrix.nnz, seed=12) < 0.05] = np.nan
    imputer = SimpleImputer().fit(matrix)

    def loop(starts, values, means):
        result = np.empty_like(values)
        for j in range(len(means)):
            for p in range(starts[j], starts[j + 1]):
                result[p] = means[j] if np.isnan(values[p]) else values[p]
        return result

    def wrap(values):
        return sp.csc_array(
            (values, matrix.indices.copy(), matrix.indptr.copy()), shape=matrix.shape
        )

    return Race(
        Planned("Y[i,j] = where(isnan(X[i,j]), m[j], X[i,j])", X=matrix, m=imputer.statistics_),
        sklearn=lambda: imputer.transform(matrix),
        numba=compiled(loop, matrix.indptr, matrix.data, imputer.statistics_, then=wrap),
    )


@case("loops")
def hashed_features():
    """FeatureHasher, once the words have their hashes."""
    counts = word_counts()[:8000]
    shape = (counts.shape[0], 1 << 18)
    hashes = integers(shape[1], counts.shape[1]).astype(np.int32)
    signs = np.sign(centred(counts.shape[1]))

    def library():
        parts = counts.data * signs[counts.indices], hashes[counts.indices], counts.indptr.copy()
        result = sp.csr_array(parts, shape=shape)
        result.sum_duplicates()
        return result

    names = {"C": counts, "h": hashes, "s": signs, "H": co.Result(shape=shape)}
    return Race(Planned("H[d, h[w]] = s[w] * C[d,w]", **names), scipy=library)


@case("loops")
def tsne_attraction():
    """The attractive forces of Barnes-Hut t-SNE, which scikit-learn has as a Cython loop."""
    affinities = neighbour_graph(20_000, 45)
    points = 20 * centred(affinities.shape[0], 2)

    def loop(starts, columns, values, points):
        forces = np.zeros_like(points)
        for i in range(len(points)):
            for p in range(starts[i], starts[i + 1]):
                j, squared = columns[p], np.float32(1)
                for d in range(points.shape[1]):
                    squared += (points[i, d] - points[j, d]) ** 2
                pull = values[p] / squared
                for d in range(points.shape[1]):
                    forces[i, d] += pull * (points[i, d] - points[j, d])
        return forces

    expression = "F[i,d] = sum(j, P[i,j] * (Y[i,d] - Y[j,d]) / (1 + sum(e, (Y[i,e] - Y[j,e])**2)))"
    return Race(
        Planned(expression, P=affinities, Y=points), numba=compiled(loop, affinities, points)
    )


# scanpy


@case("loops")
def clipped_moments():
    """highly_variable_genes(flavor="seurat_v3"): sums and sums of squares of clipped counts."""
    counts = cells()
    limits = 3 + 20 * uniform(counts.shape[1])
    expression = "Y[i,j] = minimum(X[i,j], c[j]); s[j] = Y[i,j]; q[j] = Y[i,j]**2; return s, q"

    def loop(genes, values, limits):
        sums, squares = np.zeros(len(limits)), np.zeros(len(limits))
        for p in range(len(values)):
            value = min(values[p], limits[genes[p]])
            sums[genes[p]] += value
            squares[genes[p]] += value**2
        return sums, squares

    ours = Planned(expression, X=counts, c=limits)
    return Race(ours, numba=compiled(loop, counts.indices, counts.data, limits))


@case("loops")
def dominant_genes():
    """normalize_total(exclude_highly_expressed=True): cells where a gene has over 2% of counts."""
    counts = cells()

    def loop(starts, genes, values, width):
        result = np.zeros(width, np.int64)
        for i in range(len(starts) - 1):
            total = np.float32(0)
            for p in range(starts[i], starts[i + 1]):
                total += values[p]
            for p in range(starts[i], starts[i + 1]):
                if values[p] > np.float32(0.02) * total:
                    result[genes[p]] += 1
        return result

    return Race(
        Planned("n[j] = sum(i, X[i,j] > 0.02 * sum(k, X[i,k]))", X=counts),
        numba=compiled(loop, counts, counts.shape[1]),
    )


@case("loops")
def gearys_c():
    """metrics.gearys_c: the numerator for each gene of a sparse matrix."""
    genes = samples.canonical(logged_cells()[:, :300].T).astype(np.float64)
    graph = neighbour_graph(genes.shape[1], 15).astype(np.float64)

    def loop(starts, columns, weights, gene_starts, gene_cells, values):
        result = np.empty(len(gene_starts) - 1)
        for g in range(len(result)):
            x = np.zeros(len(starts) - 1)
            for p in range(gene_starts[g], gene_starts[g + 1]):
                x[gene_cells[p]] = values[p]
            total = 0.0
            for i in range(len(x)):
                for p in range(starts[i], starts[i + 1]):
                    total += weights[p] * (x[i] - x[columns[p]]) ** 2
            result[g] = total
        return result

    return Race(
        Planned("c[g] = sum(i, j, W[i,j] * (X[g,i] - X[g,j])**2)", W=graph, X=genes),
        numba=compiled(loop, graph, genes),
    )


@case("loops")
def dot_plot_fractions():
    """pl.dotplot: the fraction of each cluster's cells that express each marker."""
    counts = cells()
    markers = np.argsort(-np.bincount(counts.indices), kind="stable")[100:700:10]
    labels = integers(15, counts.shape[0])
    sizes = np.bincount(labels)

    def library():
        expressed = counts[:, markers].toarray() > 0
        return np.stack([expressed[labels == label].mean(axis=0) for label in range(15)])

    def loop(starts, genes, values, markers, labels, sizes, width):
        slots = np.full(width, -1)
        for m in range(len(markers)):
            slots[markers[m]] = m
        result = np.zeros((len(sizes), len(markers)))
        for i in range(len(labels)):
            for p in range(starts[i], starts[i + 1]):
                if slots[genes[p]] >= 0 and values[p] > 0:
                    result[labels[i], slots[genes[p]]] += 1 / sizes[labels[i]]
        return result

    names = {"X": counts, "markers": markers, "g": labels, "n": sizes, "F": "dense"}
    return Race(
        Planned("F[g[i], m] = (X[i, markers[m]] > 0) / n[g[i]]", **names),
        scipy=library,
        numba=compiled(loop, counts, markers, labels, sizes, counts.shape[1]),
    )


# umap-learn and pynndescent


@case("loops")
def weaken_edges_between_labels():
    """Supervised UMAP's fast_intersection. A label of -1 is unknown."""
    graph = neighbour_graph(60_000, 15)
    labels = integers(11, graph.shape[0]) - 1

    def loop(starts, columns, values, labels):
        result = np.empty_like(values)
        for i in range(len(labels)):
            for p in range(starts[i], starts[i + 1]):
                other = labels[columns[p]]
                if labels[i] == -1 or other == -1:
                    result[p] = values[p] * 0.37
                else:
                    result[p] = values[p] if labels[i] == other else values[p] * 0.0067
        return result

    factor = "where((y[i] == -1) | (y[j] == -1), 0.37, where(y[i] == y[j], 1, 0.0067))"
    return Race(
        Planned(f"H[i,j] = G[i,j] * {factor}", G=graph, y=labels),
        numba=compiled(loop, graph, labels, then=on_pattern(graph)),
    )


# Text


@case("loops")
def count_tokens():
    """CountVectorizer and bm25s, once the tokens have numbers."""
    counts = word_counts()[:8000]
    documents = samples.row_numbers(counts).repeat(counts.data.astype(int)).astype(np.int32)
    words = counts.indices.repeat(counts.data.astype(int))
    words = words[np.lexsort((uniform(len(words)), documents))]

    def library():
        return sp.csr_array((np.ones(len(words), np.int64), (documents, words)), shape=counts.shape)

    def loop(documents, words, height, width):
        starts = np.zeros(height + 1, np.int32)
        found, totals = np.empty(len(words), np.int32), np.empty(len(words), np.int64)
        tally = np.zeros(width, np.int64)
        t = n = 0
        for d in range(height):
            while t < len(words) and documents[t] == d:
                if tally[words[t]] == 0:
                    found[n] = words[t]
                    n += 1
                tally[words[t]] += 1
                t += 1
            found[starts[d] : n].sort()
            for p in range(starts[d], n):
                totals[p], tally[found[p]] = tally[found[p]], 0
            starts[d + 1] = n
        return totals[:n], found[:n], starts

    return Race(
        Planned(
            "C[doc[t], word[t]] = 1", doc=documents, word=words, C=co.Result(shape=counts.shape)
        ),
        scipy=library,
        numba=compiled(loop, documents, words, *counts.shape, then=as_csr(counts.shape)),
    )


@case("loops")
def soft_cosine():
    """gensim's SoftCosineSimilarity: inner products under a sparse matrix of similar words."""
    corpus = word_weights()[:5000].astype(np.float32)
    queries = word_weights()[5000:5032].astype(np.float32)
    similar = neighbour_graph(corpus.shape[1], 5)
    ours = Planned("R[q,d] = Q[q,v] * S[v,w] * C[d,w]", Q=queries, S=similar, C=corpus, R="dense")
    return Race(ours, scipy=lambda: (queries @ similar @ corpus.T).toarray())


# Recommenders


@case("loops")
def factorisation_machine():
    """The predictions of a factorisation machine, as in fastFM and polylearn."""
    matrix = weighted(samples.zipf_counts(50_000, 100_000, 1_000_000, 1.0, seed=11), np.float32)
    linear, factors = centred(matrix.shape[1]), centred(matrix.shape[1], 16)

    def library():
        pairs = (matrix @ factors) ** 2 - matrix.power(2) @ factors**2
        return matrix @ linear + 0.5 * pairs.sum(axis=1)

    def loop(starts, columns, values, linear, factors):
        result, sums = np.empty(len(starts) - 1, np.float32), np.empty(factors.shape[1], np.float32)
        squares = np.empty_like(sums)
        for i in range(len(result)):
            sums[:], squares[:], total = 0, 0, 0.0
            for p in range(starts[i], starts[i + 1]):
                value, j = values[p], columns[p]
                total += value * linear[j]
                for k in range(len(sums)):
                    term = value * factors[j, k]
                    sums[k] += term
                    squares[k] += term * term
            for k in range(len(sums)):
                total += 0.5 * (sums[k] ** 2 - squares[k])
            result[i] = total
        return result

    pairs = "sum(k, sum(j, X[i,j] * V[j,k])**2 - sum(j, (X[i,j] * V[j,k])**2))"
    return Race(
        Planned(f"y[i] = sum(j, X[i,j] * w[j]) + 0.5 * {pairs}", X=matrix, w=linear, V=factors),
        scipy=library,
        numba=compiled(loop, matrix, linear, factors),
    )


# PyTorch and PyTorch Geometric


@case("loops")
def messages_over_edge_index():
    """MessagePassing.propagate with edge weights, as in GCNConv."""
    sources, targets, size = edge_index()
    features, weights = centred(size, 32), uniform(len(sources), dtype=np.float32)

    def library():
        messages = torch.from_numpy(weights)[:, None] * torch.from_numpy(features).index_select(
            0, sources
        )
        return torch.zeros(size, 32).scatter_add_(0, targets[:, None].expand(-1, 32), messages)

    def loop(sources, targets, weights, features):
        result = np.zeros_like(features)
        for e in range(len(sources)):
            source, target, weight = sources[e], targets[e], weights[e]
            for f in range(features.shape[1]):
                result[target, f] += weight * features[source, f]
        return result

    names = {"src": sources.numpy(), "dst": targets.numpy(), "w": weights, "X": features}
    return Race(
        Planned("H[dst[e], f] = w[e] * X[src[e], f]", H=co.Result(shape=(size, 32)), **names),
        torch=library,
        numba=compiled(loop, *names.values()),
    )


@case("loops")
def softmax_over_edge_index():
    """utils.softmax: a stable softmax over the edges into each vertex, for each head."""
    _, targets, size = edge_index()
    scores, owners = 8 * centred(len(targets), 4), targets.numpy()

    def ours():
        greatest = "M[v,h] = max(e, where(dst[e] == v, S[e,h], -inf))"
        peaks = co.compute(greatest, S=scores, dst=owners, v=size)
        weights = co.compute("W[e,h] = exp(S[e,h] - M[dst[e], h])", S=scores, M=peaks, dst=owners)
        totals = co.compute("Z[dst[e], h] = W[e,h]", W=weights, dst=owners)
        return co.compute("A[e,h] = W[e,h] / Z[dst[e], h]", W=weights, Z=totals, dst=owners)

    def library():
        values, spread = torch.from_numpy(scores), targets[:, None].expand(-1, 4)
        peaks = torch.zeros(size, 4).scatter_reduce_(0, spread, values, "amax", include_self=False)
        weights = (values - peaks.index_select(0, targets)).exp()
        return weights / torch.zeros(size, 4).scatter_add_(0, spread, weights).index_select(
            0, targets
        )

    def loop(scores, owners, size):
        edges, heads = scores.shape
        peaks, totals = (
            np.full((size, heads), -np.inf, np.float32),
            np.zeros((size, heads), np.float32),
        )
        weights = np.empty_like(scores)
        for e in range(edges):
            for h in range(heads):
                peaks[owners[e], h] = max(peaks[owners[e], h], scores[e, h])
        for e in range(edges):
            for h in range(heads):
                weights[e, h] = np.exp(scores[e, h] - peaks[owners[e], h])
                totals[owners[e], h] += weights[e, h]
        for e in range(edges):
            for h in range(heads):
                weights[e, h] /= totals[owners[e], h]
        return weights

    return Race(ours, torch=library, numba=compiled(loop, scores, owners, size))


@case("loops")
def train_distmult():
    """nn.kge.DistMult: the scores of a batch of triples, and the embeddings' gradients."""
    heads, tails = (torch.from_numpy(integers(14_500, 40_000, seed)) for seed in (1, 2))
    kinds = torch.from_numpy(integers(237, 40_000))
    entities, relations = both = parameter(14_500, 64), parameter(237, 64)
    embed = torch.nn.functional.embedding

    def library():
        return (embed(heads, entities) * embed(kinds, relations) * embed(tails, entities)).sum(-1)

    def loop(heads, kinds, tails, entities, relations):
        scores = np.empty(len(heads), np.float32)
        for_entities, for_relations = np.zeros_like(entities), np.zeros_like(relations)
        for n in range(len(heads)):
            h, r, t, score = heads[n], kinds[n], tails[n], np.float32(0)
            for k in range(entities.shape[1]):
                score += entities[h, k] * relations[r, k] * entities[t, k]
            scores[n] = score
        for n in range(len(heads)):
            h, r, t, score = heads[n], kinds[n], tails[n], scores[n]
            for k in range(entities.shape[1]):
                for_entities[h, k] += score * relations[r, k] * entities[t, k]
                for_entities[t, k] += score * relations[r, k] * entities[h, k]
                for_relations[r, k] += score * entities[h, k] * entities[t, k]
        return scores, for_entities, for_relations

    names = {"h": heads, "r": kinds, "t": tails, "E": entities, "R": relations}
    expression = "s[n] = E[h[n], k] * R[r[n], k] * E[t[n], k]"
    return Race(
        training(lambda: coiterate.torch.compute(expression, **names), *both),
        torch=training(library, *both),
        numba=compiled(loop, *(item.detach().numpy() for item in names.values())),
    )

"""Graph algorithms, beside SuiteSparse:GraphBLAS, SciPy and NumPy."""

import graphblas as gb
import numpy as np
import scipy.sparse as sp
import torch
from graphblas import semiring
from scipy.sparse import csgraph

import coiterate as co
from bench.field import samples
from bench.field.samples import (
    clustered_graph,
    github,
    in_order,
    pattern,
    per_entry,
    power_law_graph,
    uniform,
    weighted,
)
from bench.harness import Planned, Race, case


def grid():
    return pattern(samples.laplacian(400, 2))


def sources(graph, count=1):
    return np.flatnonzero(np.diff(graph.indptr) > 2)[:count]


def search_state(graph, level):
    """The frontier at a level of a breadth-first search, and the vertices seen so far."""
    levels = csgraph.dijkstra(graph, indices=sources(graph)[0], unweighted=True)
    return levels == level, levels <= level


def graphblas_set(members):
    return gb.Vector.from_coo(np.flatnonzero(members), True, size=len(members))


def common_neighbours(matrix):
    return matrix.mxm(matrix.T, semiring.plus_pair).new(mask=matrix.S)


# Traversals


@case("kernels", "power_law", generate=power_law_graph)
@case("kernels", "grid", generate=grid)
def search_levels(generate):
    graph = pattern(generate(), bool)
    size = graph.shape[0]
    start = sources(graph)
    tensor = co.astensor(graph)
    matrix = samples.to_graphblas_pattern(graph)
    step = "w[j] = any(i, q[i] & stored(A[i,j])) & (d[j] == 0)"

    def ours():
        levels = np.zeros(size, np.int32)
        frontier = samples.sparse_vector(start, [True], size)
        level = 1
        while frontier.nnz:
            levels[frontier.levels[0][1]] = level
            level += 1
            frontier = co.compute(step, q=frontier, A=tensor, d=levels)
        return levels

    def peer():
        levels = gb.Vector(np.int32, size)
        frontier = gb.Vector.from_coo(start, True, size=size)
        level = 1
        while frontier.nvals:
            levels(frontier.S) << level
            level += 1
            frontier(~levels.S, replace=True) << frontier.vxm(matrix, semiring.any_pair[bool])
        return levels

    return Race(ours, graphblas=peer)


@case("kernels")
def search_parents_step():
    graph = pattern(power_law_graph(), bool)
    frontier, seen = search_state(graph, 2)
    matrix = samples.to_graphblas_pattern(graph)
    members = graphblas_set(frontier)
    mask = gb.Vector.from_dense(seen)
    expression = "w[j] = where(seen[j], -1, max(i, where(q[i] & stored(A[i,j]), i, -1)))"
    ours = Planned(expression, A=graph, q=co.astensor(frontier, "compressed"), seen=seen)
    return Race(
        ours, graphblas=lambda: members.vxm(matrix, semiring.ss.max_secondi).new(mask=~mask.V)
    )


@case("planner", "peak", level=2)
@case("planner", "late", level=3)
def search_pull_step(level):
    graph = pattern(power_law_graph(), bool)
    frontier, seen = search_state(graph, level)
    matrix = samples.to_graphblas_pattern(graph)
    members = graphblas_set(frontier)
    mask = gb.Vector.from_dense(seen)
    ours = Planned("w[i] = ~seen[i] & any(j, A[i,j] & f[j])", A=graph, f=frontier, seen=seen)
    return Race(
        ours, graphblas=lambda: matrix.mxv(members, semiring.any_pair[bool]).new(mask=~mask.V)
    )


@case("kernels")
def any_neighbour():
    graph = pattern(power_law_graph(), bool)
    marked = uniform(graph.shape[0]) < 0.5
    matrix = samples.to_graphblas_pattern(graph)
    members = graphblas_set(marked)
    ours = Planned("w[i] = any(j, A[i,j] & f[j])", A=graph, f=marked)
    return Race(ours, graphblas=lambda: matrix.mxv(members, semiring.any_pair[bool]).new())


@case("kernels")
def shortest_paths():
    graph = weighted(power_law_graph())
    size = graph.shape[0]
    start = sources(graph)
    tensor = co.astensor(graph, fill_value=np.inf)
    matrix = samples.to_graphblas(graph)
    step = "t[j] = where(min(i, q[i] + W[i,j]) < d[j], min(i, q[i] + W[i,j]), inf)"

    def ours():
        distances = np.full(size, np.inf)
        frontier = samples.sparse_vector(start, [0.0], size, np.inf)
        while frontier.nnz:
            distances[frontier.levels[0][1]] = frontier.values
            frontier = co.compute(step, q=frontier, W=tensor, d=distances)
        return distances

    def peer():
        distances = np.full(size, np.inf)
        places = start
        values = [0.0]
        while len(places):
            distances[places] = values
            frontier = gb.Vector.from_coo(places, values, size=size)
            places, values = frontier.vxm(matrix, semiring.min_plus).new().to_coo()
            shorter = values < distances[places]
            places = places[shorter]
            values = values[shorter]
        return distances

    return Race(ours, graphblas=peer)


@case("language")
def relax_in_place():
    distances = uniform(4_000_000)
    theirs = distances.copy()
    places = np.arange(0, len(distances), 200)
    values = uniform(len(places))
    offers = samples.sparse_vector(places, values, len(distances), np.inf)

    def peer():
        theirs[places] = np.minimum(theirs[places], values)
        return theirs

    return Race(Planned("d[i] = minimum(d[i], q[i])", d=distances, q=offers), numpy=peer)


@case("kernels")
def min_plus_product():
    graph = weighted(clustered_graph(40_000))
    matrix = samples.to_graphblas(graph)
    ours = Planned("D[i,j] = min(k, W[i,k] + W[k,j])", W=co.astensor(graph, fill_value=np.inf))
    return Race(ours, graphblas=lambda: matrix.mxm(matrix, semiring.min_plus).new())


@case("kernels")
def min_plus_many_sources():
    graph = weighted(github(), np.float32)
    distances = uniform(graph.shape[0], 16, dtype=np.float32)
    matrix = samples.to_graphblas(graph)
    theirs = gb.Matrix.from_dense(distances)
    ours = Planned(
        "N[i,s] = min(j, W[i,j] + D[j,s])", W=co.astensor(graph, fill_value=np.inf), D=distances
    )
    return Race(ours, graphblas=lambda: matrix.mxm(theirs, semiring.min_plus).new())


@case("kernels")
def least_label():
    graph = pattern(power_law_graph(), bool)
    labels = samples.permutation(graph.shape[0])
    matrix = samples.to_graphblas_pattern(graph)
    vector = gb.Vector.from_dense(labels)
    return Race(
        Planned("m[i] = min(j, where(stored(A[i,j]), f[j], 1000000))", A=graph, f=labels),
        graphblas=lambda: matrix.mxv(vector, semiring.min_second).new().to_dense(10**6),
        numpy=lambda: samples.reduce_rows(np.minimum, graph, labels.take(graph.indices), 10**6),
    )


@case("planner")
def least_label_or_own():
    graph = pattern(power_law_graph(), bool)
    labels = samples.permutation(graph.shape[0])

    def peer():
        return np.minimum(
            labels, samples.reduce_rows(np.minimum, graph, labels.take(graph.indices), 10**6)
        )

    return Race(
        Planned("m[i] = min(j, where(stored(A[i,j]), f[j], f[i]))", A=graph, f=labels), numpy=peer
    )


# Centrality


@case("planner")
def pagerank_step():
    graph = pattern(power_law_graph(), np.float32)
    ranks = uniform(graph.shape[0], dtype=np.float32)
    degrees = np.maximum(graph.sum(axis=1), 1)
    matrix = samples.to_torch(graph)
    return Race(
        Planned("r[i] = 0.15 + 0.85 * sum(j, A[i,j] * p[j] / d[j])", A=graph, p=ranks, d=degrees),
        scipy=lambda: 0.15 + 0.85 * (graph @ (ranks / degrees)),
        torch=lambda: 0.15 + 0.85 * (matrix @ torch.from_numpy(ranks / degrees)),
    )


@case("kernels")
def neighbour_sums_of_bool_graph():
    graph = pattern(power_law_graph(), bool)
    vector = uniform(graph.shape[0])
    matrix = samples.to_graphblas_pattern(graph)
    theirs = gb.Vector.from_dense(vector)
    return Race(
        Planned("y[i] = A[i,j] * x[j]", A=graph, x=vector),
        graphblas=lambda: matrix.mxv(theirs, semiring.plus_second[float]).new(),
        scipy=lambda: graph @ vector,
    )


def betweenness_state(graph):
    """Levels 1 and 2 of searches from eight sources, and the path counts so far."""
    starts = sources(graph, 8)
    first = samples.canonical(graph[starts])
    paths = first.toarray()
    paths[np.arange(8), starts] = 1
    second = (first @ graph).toarray() * (paths == 0)
    return first, samples.canonical(second), paths + second


@case("planner")
def betweenness_forward():
    graph = power_law_graph()
    _, frontier, paths = betweenness_state(graph)
    matrix = samples.to_graphblas_pattern(graph, 1.0)
    theirs = samples.to_graphblas(frontier)
    seen = gb.Matrix.from_dense(paths, missing_value=0)
    expression = "N[s,j] = where(P[s,j] == 0, sum(i, F[s,i] * A[i,j]), 0)"
    ours = Planned(expression, A=graph, F=frontier, P=paths)
    return Race(ours, graphblas=lambda: theirs.mxm(matrix, semiring.plus_first).new(mask=~seen.S))


@case("planner")
def betweenness_backward():
    graph = power_law_graph()
    first, second, paths = betweenness_state(graph)
    scores = uniform(*paths.shape)
    matrix = samples.to_graphblas_pattern(graph, 1.0)
    near, far = map(samples.to_graphblas, (first, second))
    their_scores, their_paths = map(gb.Matrix.from_dense, (scores, paths))

    def peer():
        shares = their_scores.ewise_mult(their_paths, gb.binary.truediv).new(mask=far.S)
        return (
            shares.mxm(matrix.T, semiring.plus_first).new(mask=near.S).ewise_mult(their_paths).new()
        )

    expression = "D[s,i] = stored(N[s,i]) * P[s,i] * A[i,j] * stored(F[s,j]) * B[s,j] / P[s,j]"
    return Race(Planned(expression, A=graph, N=first, F=second, P=paths, B=scores), graphblas=peer)


# Counting subgraphs


@case("kernels")
def truss_step():
    graph = pattern(github(), bool)
    matrix = samples.to_graphblas_pattern(graph, 1)
    return Race(
        Planned("K[i,j] = A[i,j] & (sum(k, A[i,k] & A[j,k]) >= 3)", A=graph),
        graphblas=lambda: common_neighbours(matrix).select(">=", 3).new(),
        arrange=lambda support: support.dup(bool),
    )


@case("planner")
def jaccard_all_pairs():
    graph = clustered_graph(40_000)
    degrees = graph.sum(axis=1)

    def peer():
        common = in_order(graph @ graph.T)
        common.data /= per_entry(common, degrees) + degrees[common.indices] - common.data
        return common

    expression = "J[i,j] = sum(k, A[i,k] * A[j,k]) / (d[i] + d[j] - sum(k, A[i,k] * A[j,k]))"
    return Race(Planned(expression, A=graph, d=degrees), scipy=peer)


@case("planner")
def diamonds():
    graph = clustered_graph()
    matrix = samples.to_graphblas_pattern(graph, 1.0)

    def peer():
        common = common_neighbours(matrix)
        return common.ewise_mult(common).new().reduce_scalar().new().value

    return Race(Planned("t = A[i,j] * A[i,k] * A[j,k] * A[i,l] * A[j,l]", A=graph), graphblas=peer)


@case("planner")
def four_cliques():
    graph = github()
    order = np.argsort(-np.diff(graph.indptr), kind="stable")
    lower = samples.canonical(sp.tril(graph[order][:, order], -1))
    matrix = samples.to_graphblas_pattern(lower, 1)

    def peer():
        triangles = samples.to_graphblas_pattern(
            lower[samples.row_numbers(lower)] * lower[lower.indices], 1
        )
        return (
            triangles.mxm(matrix.T, semiring.plus_pair)
            .new(mask=triangles.S)
            .reduce_scalar()
            .new()
            .value
        )

    return Race(
        Planned("t = L[i,j] * L[i,k] * L[i,l] * L[j,k] * L[j,l] * L[k,l]", L=lower), graphblas=peer
    )


@case("planner")
def four_cycles():
    graph = clustered_graph(30_000)

    def peer():
        square = graph @ graph
        return (square * square.T).data.sum()

    return Race(Planned("t = A[i,j] * A[j,k] * A[k,l] * A[l,i]", A=graph), scipy=peer)


@case("planner", "float64", dtype=np.float64)
@case("planner", "int32", dtype=np.int32)
def four_step_walks(dtype):
    graph = github(dtype)
    ours = Planned("t = A[i,j] * A[j,k] * A[k,l] * A[l,m]", A=graph)
    return Race(ours, scipy=lambda: (graph @ (graph @ (graph @ graph.sum(axis=1)))).sum())


@case("planner")
def two_hops_of_integer_graph():
    graph = github(np.int64)
    vector = uniform(graph.shape[0])
    ours = Planned("y[i] = A[i,j] * A[j,k] * x[k]", A=graph, x=vector)
    return Race(ours, scipy=lambda: graph @ (graph @ vector))


@case("planner")
def open_wedges():
    graph = github()
    ours = Planned("t = sum(i, j, k, A[i,j] * A[j,k] * (i != k))", A=graph)
    return Race(
        ours, scipy=lambda: graph.sum(axis=0) @ graph.sum(axis=1) - (graph * graph.T).data.sum()
    )


@case("planner")
def labelled_paths():
    graph = power_law_graph()
    labels = samples.integers(20, graph.shape[0])
    first, second, third, last = members = [(labels == label) * 1.0 for label in range(4)]
    vectors = {
        name: co.astensor(member, "compressed")
        for name, member in zip("abcd", members, strict=True)
    }
    ours = Planned("t = a[i] * A[i,j] * b[j] * A[j,k] * c[k] * A[k,l] * d[l]", A=graph, **vectors)
    return Race(ours, scipy=lambda: first @ (graph @ (second * (graph @ (third * (graph @ last))))))


# Communities


@case("planner")
def markov_expand_and_prune():
    flow = weighted(clustered_graph(40_000))

    def peer():
        square = flow @ flow
        square.data *= square.data > 1
        square.eliminate_zeros()
        square.data **= 2
        return in_order(square)

    expression = "C[i,j] = where(sum(k, M[i,k] * M[k,j]) > 1, sum(k, M[i,k] * M[k,j])**2, 0)"
    return Race(Planned(expression, M=flow), scipy=peer)


@case("planner")
def markov_inflate():
    flow = weighted(power_law_graph())

    def peer():
        powers = samples.with_values(flow, flow.data**1.4)
        powers.data /= powers.sum(axis=0).take(flow.indices)
        return powers

    return Race(Planned("P[i,j] = M[i,j]**1.4 / sum(k, M[k,j]**1.4)", M=flow), scipy=peer)


@case("kernels")
def weight_within_communities():
    graph = power_law_graph()
    labels = np.arange(graph.shape[0], dtype=np.int32) // 2000
    ours = Planned("q = sum(i, j, A[i,j] * (c[i] == c[j]))", A=graph, c=labels)
    return Race(
        ours, numpy=lambda: graph.data @ (per_entry(graph, labels) == labels.take(graph.indices))
    )


@case("planner")
def modularity_matrix_times_vector():
    graph = github()
    degrees = graph.sum(axis=1)
    total = degrees.sum()
    vector = uniform(len(degrees))
    ours = Planned(
        "y[i] = (A[i,j] - d[i] * d[j] / m) * x[j]", A=graph, d=degrees, m=total, x=vector
    )
    return Race(ours, scipy=lambda: graph @ vector - degrees * (degrees @ vector / total))


@case("kernels", "by_product", spelling="product")
@case("planner", "by_comparison", spelling="comparison")
@case("language", "by_index_array", spelling="index array")
def louvain_aggregate(spelling):
    graph = clustered_graph()
    size = graph.shape[0]
    count = size // 20
    labels = np.arange(size, dtype=np.int32) // 20
    if spelling == "product":
        members = samples.from_pairs(np.arange(size), labels, (size, count))
        ours = Planned("C[a,b] = S[i,a] * A[i,j] * S[j,b]", A=graph, S=members)
        return Race(ours, scipy=lambda: in_order(members.T.tocsr() @ graph @ members))

    def peer():
        members = samples.summing(labels, count, np.ones(size))
        return in_order(members.tocsr() @ graph @ members.T)

    if spelling == "comparison":
        expression = "C[a,b] = sum(i, j, A[i,j] * (c[i] == a) * (c[j] == b))"
        return Race(Planned(expression, A=graph, c=labels, a=count, b=count, C="csr"), scipy=peer)
    return Race(Planned("C[c[i], c[j]] = A[i,j]", A=graph, c=labels), scipy=peer)


@case("planner")
def graph_laplacian():
    graph = weighted(power_law_graph())
    ours = Planned("L[i,j] = where(i == j, sum(k, A[i,k]), -A[i,j])", A=graph, L="csr")
    return Race(ours, scipy=lambda: sp.diags_array(graph.sum(axis=1), format="csr") - graph)


@case("language", "permutation", choose=samples.permutation)
@case("language", "induced_subgraph", choose=lambda size: np.flatnonzero(uniform(size) < 0.2))
def take_vertices(choose):
    graph = weighted(power_law_graph())
    vertices = choose(graph.shape[0])
    ours = Planned("B[a,b] = A[p[a], p[b]]", A=graph, p=vertices, B="csr")
    return Race(ours, scipy=lambda: in_order(graph[vertices][:, vertices]))

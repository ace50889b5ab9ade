"""Training steps as graph libraries write them, beside torch's gathers and scatters."""

import itertools

import numpy as np
import torch

import coiterate as co
from bench.field import samples
from bench.field.samples import github, integers, parameter, weighted
from bench.field.tensors import training
from bench.harness import Race, case
from coiterate.torch import compute


def distinct(*shape):
    """Values with no ties, whose gradient libraries share differently."""
    count = int(np.prod(shape))
    return (
        torch.from_numpy(samples.permutation(count).reshape(shape) / count - 0.5)
        .float()
        .requires_grad_()
    )


def greatest(values, labels, count):
    places = labels[:, None].expand_as(values)
    return values.new_full((count, values.shape[1]), -torch.inf).scatter_reduce(
        0, places, values, "amax"
    )


@case("training")
def batches_of_molecules():
    """A GINE layer. Each step has a number of atoms that no step had before."""
    features, bonds = both = parameter(4000, 64), parameter(8000, 64)
    sources, targets = (torch.from_numpy(integers(3000, 8000, seed)) for seed in (1, 2))

    def steps(layer):
        sizes = itertools.count(3000)
        return training(lambda: layer(features[: next(sizes)]), *both)

    def ours(atoms):
        expression = "H[t[e], f] = maximum(X[s[e], f] + B[e,f], 0)"
        return compute(
            expression, X=atoms, B=bonds, s=sources, t=targets, H=co.Result(shape=atoms.shape)
        )

    def peer(atoms):
        return torch.zeros_like(atoms).index_add_(
            0, targets, (atoms.index_select(0, sources) + bonds).relu()
        )

    return Race(steps(ours), torch=steps(peer))


@case("training")
def weighted_attention_with_a_shift():
    graph = weighted(github(), np.float32)
    size, tensor = graph.shape[0], co.astensor(graph)
    rows, columns = samples.edge_list(graph)
    left, right, values = everything = (
        parameter(size, 4),
        parameter(size, 4, seed=1),
        parameter(size, 4, 8),
    )
    expression = """
        s[i,j,h] = maximum(l[i,h] + r[j,h], 0.2 * (l[i,h] + r[j,h]))
        m[i,h] = max(j, where(stored(A[i,j]), s[i,j,h], -inf))
        w[i,j,h] = where(stored(A[i,j]), A[i,j] * exp(s[i,j,h] - m[i,h]), 0)
        O[i,h,d] = sum(j, w[i,j,h] * V[j,h,d]) / sum(j, w[i,j,h])
    """

    def peer():
        scores = torch.nn.functional.leaky_relu(
            left.index_select(0, rows) + right.index_select(0, columns), 0.2
        )
        shifts = greatest(scores.detach(), rows, size).index_select(0, rows)
        weights = torch.from_numpy(graph.data)[:, None] * (scores - shifts).exp()
        messages = weights[..., None] * values.index_select(0, columns)
        totals = torch.zeros(size, 4).index_add_(0, rows, weights)
        return torch.zeros(size, 4, 8).index_add_(0, rows, messages) / totals[..., None]

    return Race(
        training(
            lambda: compute(expression, A=tensor, l=left, r=right, V=values, O="dense"), *everything
        ),
        torch=training(peer, *everything),
        tolerance=1e-3,
    )


@case("training")
def greatest_message():
    size = 20_000
    features = distinct(size, 32)
    sources = torch.from_numpy(integers(size, 10 * size))
    targets = torch.from_numpy(samples.permutation(10 * size) % size)
    expression = "H[n,f] = max(e, where(t[e] == n, X[s[e], f], -inf))"
    return Race(
        training(lambda: compute(expression, X=features, s=sources, t=targets, n=size), features),
        torch=training(
            lambda: greatest(features.index_select(0, sources), targets, size), features
        ),
    )


@case("training")
def softmax_over_edges():
    size = github().shape[0]
    _, targets = samples.edge_list(github())
    scores = parameter(len(targets), 4)
    expression = """
        m[n,h] = max(e, where(t[e] == n, s[e,h], -inf))
        w[e,h] = exp(s[e,h] - m[t[e], h])
        z[t[e], h] = w[e,h]
        p[e,h] = w[e,h] / z[t[e], h]
    """

    def peer():
        powers = (scores - greatest(scores.detach(), targets, size).index_select(0, targets)).exp()
        return powers / torch.zeros(size, 4).index_add_(0, targets, powers).index_select(0, targets)

    return Race(
        training(lambda: compute(expression, s=scores, t=targets, n=size), scores),
        torch=training(peer, scores),
        tolerance=1e-3,
    )


@case("training")
def learned_edge_weights():
    graph = github(np.float32)
    rows, columns = samples.edge_list(graph)
    weights, features = both = parameter(graph.nnz), parameter(graph.shape[0], 32)
    layer = co.plan("H[i,f] = A[i,j] * X[j,f]", A=graph, X=features.detach()).bind(A=graph)

    def peer():
        return torch.zeros_like(features).index_add_(
            0, rows, weights[:, None] * features.index_select(0, columns)
        )

    return Race(
        training(lambda: compute(layer, A=weights, X=features), *both), torch=training(peer, *both)
    )

"""Trains graph networks: two that find one large graph's communities, and one on minibatches.

The large graph is bound to its plan once. Each minibatch has new sizes and a new edge list.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

import coiterate as co
from coiterate.torch import compute

N_CLASSES, N_FEATURES, N_HIDDEN = 4, 16, 16
CONVOLUTION = "H[i,f] = sum(j, c, A[i,j] * X[j,c] * W[c,f]) / sum(j, A[i,j])"
ATTENTION = """
    score[i,j] = left[i] + right[j]
    edge[i,j] = where(stored(A[i,j]), maximum(score[i,j], 0.2 * score[i,j]), -inf)
    H[i,f] = sum(j, softmax(j, edge[i,j]) * V[j,f])
"""
MESSAGES = "H[t[e],f] = maximum(X[s[e],f] - X[t[e],f], 0)"
MEAN_POOLING = "size[g[i]] = 1; total[g[i],f] = X[i,f]; P[b,f] = total[b,f] / float32(size[b])"
Layer = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of features and weights


def convolution(graph: co.Tensor) -> Layer:
    plan = co.plan(CONVOLUTION, A=graph, X="dense", W="dense", H="dense").bind(A=graph)
    return lambda features, weights: compute(plan, X=features, W=weights[:, 2:])


def attention(graph: co.Tensor) -> Layer:
    formats = dict.fromkeys(["left", "right", "V", "H"], "dense")
    plan = co.plan(ATTENTION, A=graph, **formats).bind(A=graph)

    def layer(features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        left, right, values = (features @ weights).tensor_split([1, 2], dim=1)
        return compute(plan, left=left[:, 0], right=right[:, 0], V=values)

    return layer


def communities(n: int) -> tuple[co.Tensor, torch.Tensor, torch.Tensor]:
    """Gives a graph whose edges mostly stay in a class, noisy features, and the classes."""
    rng = np.random.default_rng(0)
    labels, sources = np.arange(n) % N_CLASSES, np.repeat(np.arange(n), 10)
    stays = rng.random(len(sources)) < 0.85
    steps = rng.integers(n // N_CLASSES, size=len(sources)) * N_CLASSES + ~stays
    graph = co.from_coords([sources, (sources + steps) % n], np.ones(10 * n, "f"), (n, n), "csr")
    features = np.eye(N_FEATURES)[labels] + rng.standard_normal((n, N_FEATURES))
    return graph, torch.tensor(features, dtype=torch.float32), torch.tensor(labels)


def trained_accuracy(layer_for: Callable[[co.Tensor], Layer], n: int = 2000) -> float:
    """Trains two layers on half of the vertices, and scores them on the rest."""
    graph, features, labels = communities(n)
    layer = layer_for(graph)
    torch.manual_seed(0)
    # The first two columns of each are the attention's.
    first = (0.2 * torch.randn(N_FEATURES, 2 + N_HIDDEN)).requires_grad_()
    second = (0.2 * torch.randn(N_HIDDEN, 2 + N_CLASSES)).requires_grad_()
    optimiser = torch.optim.Adam([first, second], 0.03)
    for _ in range(60):
        scores = layer(layer(features, first).relu(), second)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores[: n // 2], labels[: n // 2]).backward()
        optimiser.step()
    return float((scores.argmax(1) == labels)[n // 2 :].float().mean())


class Batch(NamedTuple):
    """Several graphs, as one edge list with no edges between them."""

    features: torch.Tensor
    sources: np.ndarray
    targets: np.ndarray
    graphs: np.ndarray  # to which each vertex belongs
    labels: torch.Tensor  # of each graph


def rings(rng: np.random.Generator, n_graphs: int) -> Batch:
    """Draws rings whose vertices have two colours. The class says if those alternate or cluster.

    Both classes have as many of each colour, so only the edges tell them apart.
    """
    sizes, labels = 2 * rng.integers(4, 12, n_graphs), rng.integers(2, size=n_graphs)
    graphs = np.repeat(np.arange(n_graphs), sizes)
    size, first = sizes[graphs], (np.cumsum(sizes) - sizes)[graphs]
    vertices = np.arange(len(graphs))
    place = vertices - first
    colours = np.where(labels[graphs], place % 2, 2 * place // size)
    features = np.eye(2)[colours] + 0.2 * rng.standard_normal((len(graphs), 2))
    return Batch(
        features=torch.tensor(features, dtype=torch.float32),
        sources=vertices,
        targets=first + (place + 1) % size,
        graphs=graphs,
        labels=torch.tensor(labels),
    )


def accuracy_on_minibatches(n_steps: int = 60) -> float:
    """Trains a message-passing layer and a pooling on new graphs at each step, and scores them."""
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    embed, classify = torch.nn.Linear(2, N_HIDDEN), torch.nn.Linear(N_HIDDEN, 2)

    def scores_of(batch: Batch) -> torch.Tensor:
        hidden = embed(batch.features)
        edges = {"s": batch.sources, "t": batch.targets}
        hidden = compute(MESSAGES, X=hidden, **edges, H=co.Result(shape=hidden.shape))
        return classify(compute(MEAN_POOLING, X=hidden, g=batch.graphs))

    optimiser = torch.optim.Adam([*embed.parameters(), *classify.parameters()], 0.03)
    for _ in range(n_steps):
        batch = rings(rng, 32)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores_of(batch), batch.labels).backward()
        optimiser.step()
    unseen = rings(rng, 200)
    return float((scores_of(unseen).argmax(1) == unseen.labels).float().mean())


if __name__ == "__main__":
    for kind in convolution, attention:
        print(f"{kind.__name__} classifies {trained_accuracy(kind):.0%} of the unseen vertices")
    print(f"message passing classifies {accuracy_on_minibatches():.0%} of the unseen graphs")

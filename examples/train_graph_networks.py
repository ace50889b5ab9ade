"""Trains a graph convolution and a graph attention network to find a graph's communities."""

from collections.abc import Callable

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
Layer = Callable[[co.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def convolution(graph: co.Tensor, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return compute(CONVOLUTION, A=graph, X=features, W=weights[:, 2:], H="dense")


def attention(graph: co.Tensor, features: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    left, right, values = (features @ weights).tensor_split([1, 2], dim=1)
    return compute(ATTENTION, A=graph, left=left[:, 0], right=right[:, 0], V=values, H="dense")


def communities(n: int) -> tuple[co.Tensor, torch.Tensor, torch.Tensor]:
    """Gives a graph whose edges mostly stay in a class, noisy features, and the classes."""
    rng = np.random.default_rng(0)
    labels, sources = np.arange(n) % N_CLASSES, np.repeat(np.arange(n), 10)
    stays = rng.random(len(sources)) < 0.85
    steps = rng.integers(n // N_CLASSES, size=len(sources)) * N_CLASSES + ~stays
    graph = co.from_coords([sources, (sources + steps) % n], np.ones(10 * n, "f"), (n, n), "csr")
    features = np.eye(N_FEATURES)[labels] + rng.standard_normal((n, N_FEATURES))
    return graph, torch.tensor(features, dtype=torch.float32), torch.tensor(labels)


def trained_accuracy(layer: Layer, n: int = 2000) -> float:
    """Trains two layers on half of the vertices, and scores them on the rest."""
    graph, features, labels = communities(n)
    torch.manual_seed(0)
    # The first two columns of each are the attention's.
    first = (0.2 * torch.randn(N_FEATURES, 2 + N_HIDDEN)).requires_grad_()
    second = (0.2 * torch.randn(N_HIDDEN, 2 + N_CLASSES)).requires_grad_()
    optimiser = torch.optim.Adam([first, second], 0.03)
    for _ in range(60):
        scores = layer(graph, layer(graph, features, first).relu(), second)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(scores[: n // 2], labels[: n // 2]).backward()
        optimiser.step()
    return float((scores.argmax(1) == labels)[n // 2 :].float().mean())


if __name__ == "__main__":
    for layer in convolution, attention:
        print(f"{layer.__name__} classifies {trained_accuracy(layer):.0%} of the unseen vertices")

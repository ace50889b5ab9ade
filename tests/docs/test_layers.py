"""The manual's table of layers: each is what its name says, and trains on a large graph."""

import importlib
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import coiterate as co

torch = pytest.importorskip("torch")
compute = importlib.import_module("coiterate.torch").compute

PAGE = (Path(__file__).parents[2] / "docs/gradients.md").read_text(encoding="utf-8")
LAYERS = dict(
    re.findall(r"^\| (.+) \| `(.+)` \|$", PAGE.partition("## Layers as")[2], re.MULTILINE)
)


def sample(n):
    """Gives a graph in which each vertex has three neighbours, in both forms, and features."""
    rng, t = np.random.default_rng(0), np.repeat(np.arange(n), 3)
    s = (t + np.tile([0, 1, 3], n)) % n
    shapes = {"X": (n, 2), "W": (2, 2), "B": (3 * n, 2), "l": n, "r": n}
    learned = {k: torch.tensor(rng.normal(size=v), requires_grad=True) for k, v in shapes.items()}
    A = co.from_coords([t, s], 1 + rng.random(3 * n), (n, n), "csr")
    return learned | {"A": A, "s": s, "t": t, "g": np.arange(n) // 2, "n": n, "b": n // 2}


def run(text, operands):
    """Gives a layer's result, and the operands that are learned."""
    named = {*re.findall(r"(\w+)\[", text), *re.findall(r"== (\w)", text)}
    names = {name: value for name, value in operands.items() if name in named}
    return compute(text, **names, H="dense"), list(filter(torch.is_tensor, names.values()))


def masked(mask, values):
    return torch.where(mask[(..., *[None] * (values.ndim - 2))], values, -torch.inf)


DENSE_LAYERS = {
    "Convolution (GCN)": lambda v: v.A / v.A.sum(1).outer(v.A.sum(1)).sqrt() @ v.X @ v.W,
    "Mean of neighbours (GraphSAGE)": lambda v: v.A / v.A.sum(1, keepdim=True) @ v.X,
    "Maximum of neighbours": lambda v: masked(v.A > 0, v.X[None]).amax(1),
    "Attention (GAT)": lambda v: (
        masked(v.A > 0, torch.nn.functional.leaky_relu(v.l[:, None] + v.r, 0.2)).softmax(1) @ v.X
    ),
    "Dot-product attention": lambda v: masked(v.A > 0, v.X @ v.X.T).softmax(1) @ v.X,
    "Sum with edge features (GINE)": lambda v: v.into.double() @ (v.X[v.s] + v.B).relu(),
    "Maximum of messages (EdgeConv)": lambda v: masked(
        v.into, ((v.X[v.s] - v.X[v.t]) @ v.W)[None]
    ).amax(1),
    "Softmax over incoming edges": lambda v: masked(v.into, v.B[None]).softmax(1).sum(0),
    "Sum pooling": lambda v: v.within.double() @ v.X,
    "Mean pooling": lambda v: v.within.double() @ v.X / 2,
    "Max pooling": lambda v: masked(v.within, v.X[None]).amax(1),
    "Attention pooling": lambda v: masked(v.within, v.l[None]).softmax(1) @ v.X,
}


@pytest.mark.parametrize("name", sorted(LAYERS.keys() | DENSE_LAYERS.keys()))
def test_a_layer_and_its_gradients_are_those_of_dense_torch(name):
    operands = sample(6)
    dense = operands | {
        "A": torch.tensor(operands["A"].toarray()),
        "into": torch.tensor(operands["t"] == np.arange(6)[:, None]),
        "within": torch.tensor(operands["g"] == np.arange(3)[:, None]),
    }
    (found, learned), expected = (
        run(LAYERS[name], operands),
        DENSE_LAYERS[name](SimpleNamespace(**dense)),
    )
    torch.testing.assert_close(found, expected)
    gradients = [torch.autograd.grad(H.sin().sum(), learned) for H in (found, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("name", DENSE_LAYERS)
def test_a_layer_takes_the_memory_of_its_edges(name):
    n = 30_000
    with co.config(max_bytes=1000 * n):
        result, learned = run(LAYERS[name], sample(n))
        gradients = torch.autograd.grad(result.square().sum(), learned)
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)

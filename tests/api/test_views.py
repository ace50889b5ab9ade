"""Slices, pads and transposes compose as NumPy's do, on every format."""

import random

import numpy as np
import pytest
from random_views import draw_view
from storage_samples import RANKED_FORMATS, TWO_FOUR, assert_holds, sample

import coiterate as co


def check_chains(tensor, dense):
    for seed in range(25):
        rng, view, expected = random.Random(seed), tensor, dense
        for _ in range(rng.randint(1, 4)):
            view, expected = draw_view(rng, view, expected)
        assert view.shape == expected.shape
        assert view._storage.values.size == tensor.values.size
        np.testing.assert_array_equal(view.toarray(), expected, strict=True)
        assert view.copy().format == view.format
        assert_holds(view.copy(), expected)
        assert_holds(view.astype(np.float32), expected.astype(np.float32))
        assert view.nnz == view.asformat("coo").nnz or not view.ndim


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_chains_of_views(ndim, format):
    check_chains(*sample(np.random.default_rng(0), ndim, format, fill=9))


def test_chains_of_views_of_a_structured_level():
    dense = np.arange(48.0).reshape(6, 8) * (np.arange(48).reshape(6, 8) % 3 == 0)
    check_chains(co.astensor(dense, TWO_FOUR), dense)


def test_integers_give_a_scalar():
    tensor = co.astensor([[0, 1], [2, 0]], "csr")
    assert [tensor[0, 0], tensor[-1, 0], tensor[0][1], co.pad(tensor, 1)[0, 0]] == [0, 2, 1, 0]
    assert type(tensor[0, 1]) is np.int64


def test_views_of_a_huge_shape_cost_only_their_entries():
    size = 2**61
    tensor = co.from_coords([[3, size - 1], [size - 2, 0]], [1, 2], (size, size), "dcsr")
    coords, values = co.pad(tensor[::-1, ::2], 5).T.to_coords()
    assert (coords.tolist(), values.tolist()) == ([[5, size // 2 + 4], [5, size + 1]], [2, 1])
    assert tensor[3, -2] == 1


@pytest.mark.parametrize(
    ("use", "error"),
    [
        (lambda t: t[2], IndexError),
        (lambda t: t[0, 0, 0], IndexError),
        (lambda t: t[..., ...], IndexError),
        (lambda t: t[1.0], TypeError),
        (lambda t: t[::0], ValueError),
        (lambda t: t[1:].values, ValueError),
        (lambda t: t.transpose([0]), co.ShapeError),
        (lambda t: t.transpose([0, 0]), ValueError),
        (lambda t: co.pad(t, -1), co.ShapeError),
        (lambda t: co.pad(t, 2**64), co.ShapeError),
        (lambda t: co.pad(t, [1, 2, 3]), co.ShapeError),
        (lambda t: co.pad(t, 1.0), TypeError),
    ],
)
def test_bad_views_are_refused(use, error):
    with pytest.raises(error):
        use(co.astensor(np.eye(2), "csr"))

"""Formats and sample tensors that the storage tests share."""

import numpy as np

import coiterate as co

TWO_FOUR = "(i, j) -> (i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4])"
SHAPES = {1: (12,), 2: (6, 12), 3: (4, 6, 4)}
FORMATS = {
    1: [
        "dense",
        "compressed",
        "compressed(nonunique, nonordered)",
        "loose_compressed",
        "(i) -> (i floordiv 3 : compressed, i mod 3 : dense)",
        "(i) -> (i mod 3 : compressed, i floordiv 3 : compressed)",
    ],
    2: [
        *("dense", "csr", "csc", "dcsr", "dcsc", "coo", "bsr(2,3)", "bsr(3,2)"),
        "compressed,dense",
        "batch,compressed(nonordered)",
        "dense,loose_compressed",
        "loose_compressed,compressed",
        "loose_compressed(nonunique),singleton",
        "compressed(nonunique),dense",
        "(i, j) -> (j : dense, i : dense)",
        "(i, j) -> (j : compressed(nonunique), i : singleton)",
        "(i, j) -> (j floordiv 4 : dense, i floordiv 3 : compressed, j mod 4 : dense,"
        " i mod 3 : dense)",
        "(i, j) -> (i floordiv 2 : dense, j : dense, i mod 2 : dense)",
        "(i, j) -> (i floordiv 2 : compressed(nonunique), j : singleton, i mod 2 : compressed)",
    ],
    3: [
        *("dense", "coo", "csf"),
        "batch,dense,compressed",
        "dense,compressed,dense",
        "compressed,dense,compressed",
        "dense,loose_compressed(nonunique),singleton",
        "compressed(nonunique),singleton,dense",
        "compressed(nonunique),singleton,compressed",
        "loose_compressed,dense,loose_compressed",
        "(i, j, k) -> (k : compressed, i : compressed, j : compressed)",
        "(i, j, k) -> (j : dense, k : dense, i : dense)",
        "(i, j, k) -> (k : dense, j : compressed(nonunique), i : singleton)",
    ],
}
RANKED_FORMATS = [(ndim, format) for ndim, formats in FORMATS.items() for format in formats]
DTYPES = [np.dtype(code) for code in "?bBhHiIqQefdgFDG"]


def random_entries(rng, shape, n, dtype=np.float64):
    """Shuffled, with duplicates and zeros, and with sums that every dtype holds exactly."""
    coords = np.array([rng.integers(0, size, n) for size in shape]).reshape(len(shape), n)
    values = rng.integers(0, 5, n).astype(dtype)
    return coords, values * (1 + 2j) if values.dtype.kind == "c" else values


def dense_of(coords, values, shape, fill=0):
    dense = np.full(shape, fill, values.dtype)
    dense[tuple(coords)] = 0
    np.add.at(dense, tuple(coords), values)
    return dense


def sample(rng, ndim, format, n=25, dtype=np.float64, fill=0):
    """A tensor, and the dense array that it stands for."""
    shape = SHAPES[ndim]
    coords, values = random_entries(rng, shape, n, dtype)
    tensor = co.from_coords(coords, values, shape, format, fill_value=fill)
    return tensor, dense_of(coords, values, shape, fill)


def buffers(tensor):
    return [tensor.values, *(part for pair in tensor.levels for part in pair if part is not None)]


def assert_holds(tensor, dense):
    """The tensor is `dense`, and a fresh validation agrees that its buffers are canonical."""
    np.testing.assert_array_equal(tensor.toarray(), dense, strict=True)
    again = co.from_levels(tensor.format, tensor.shape, tensor.levels, tensor.values)
    assert tensor._storage.canonical and again._storage.canonical

"""Small arrays in every guise that an operator takes, and comparison with dense NumPy."""

import numpy as np
import scipy.sparse as sp

import coiterate as co

DTYPES = [bool, np.int8, np.uint8, np.int32, np.int64, np.float32, float, float, complex]


def dense_sample(rng, shape, dtype):
    """Small whole numbers, so that sums are exact in any order."""
    values = rng.integers(-3, 6, shape) * (rng.random(shape) < 0.5)
    if dtype is complex:
        values = values * (1 + 1j * rng.integers(-1, 2, shape))
    return np.asarray(values).astype(dtype)


def disguised(rng, array, tensor=False):
    """`array` as a Tensor or a view of one; unless `tensor`, perhaps as NumPy's or SciPy's."""
    choice = rng.random() * (0.6 if tensor else 1)
    if choice > 0.8 and array.ndim == 2:
        return [sp.csr_array, sp.csc_array, sp.coo_array][rng.integers(3)](array)
    if choice > 0.6:
        return array
    if not array.ndim:
        return co.astensor(array)
    formats = ["coo", "csf", "dense"] + ["csr", "csr", "csc"] * (array.ndim == 2)
    format = formats[rng.integers(len(formats))]
    if choice < 0.1:
        return co.astensor(array[::-1].T, format).T[::-1]
    return co.astensor(array, format)


def dense_of(result):
    return result.toarray() if hasattr(result, "toarray") else np.asarray(result)


def assert_same(found, expected):
    found, expected = dense_of(found), dense_of(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = 8 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
    else:
        np.testing.assert_array_equal(found, expected)

"""Random chains of NumPy's functions give a Tensor what they give its dense twin."""

import random
import warnings

import numpy as np
import pytest
from array_samples import dense_of
from random_views import draw_item, draw_view
from storage_samples import RANKED_FORMATS, SHAPES, random_entries, sample

import coiterate as co

DTYPES = [bool, np.int8, np.uint16, np.int64, np.float32, float, float, complex]
MOST_CELLS = 3000


def axis_of(rng, x):
    return rng.randrange(-x.ndim, x.ndim)


def axes_of(rng, x):
    some = tuple(rng.sample(range(x.ndim), rng.randint(0, x.ndim)))
    return rng.choice([None, axis_of(rng, x), axis_of(rng, x), some])


def coordinates(rng, size, shape):
    count = int(np.prod(shape)) if size else 0
    chosen = np.array([rng.randrange(-size, size) for _ in range(count)], int)
    return chosen.reshape(shape) if size else chosen


def mask_of(rng, shape):
    return np.random.default_rng(rng.randrange(99)).random(shape) < 0.5


def reshaping(rng, x):
    sizes = [1] * rng.randint(1, 4)
    for size in x.shape:
        for factor in [2, size // 2] if size % 2 == 0 else [size]:
            sizes[rng.randrange(len(sizes))] *= factor
    if x.size and rng.random() < 0.3:
        sizes[rng.randrange(len(sizes))] = -1
    return np.reshape, (sizes, rng.choice("CCF"))


def moving(rng, x):
    axis, counts = axis_of(rng, x), [rng.randint(0, 2) for _ in range(rng.randint(1, 3))]
    return rng.choice(
        [
            (np.ravel, ()),
            (np.squeeze, ()),
            (np.expand_dims, (axis,)),
            (np.moveaxis, (axis, axis_of(rng, x))),
            (np.swapaxes, (axis, axis_of(rng, x))),
            (np.flip, (axes_of(rng, x),)),
            (np.roll, (rng.randint(-20, 20), rng.choice([None, axis, (axis, 0)]))),
            (np.tile, (counts,)),
            (np.repeat, (counts[0], rng.choice([None, axis]))),
            (np.repeat, ([rng.randint(0, 2) for _ in range(x.shape[axis])], axis)),
            (np.broadcast_to, ((2, *(3 if size == 1 else size for size in x.shape)),)),
            (np.pad, ((counts[0], 1),)),
        ]
    )


def joining(rng, x):
    axis = axis_of(rng, x) % x.ndim
    part = (*[slice(None)] * axis, slice(rng.randint(0, 2), None, rng.choice([1, 2])))
    other = rng.choice([lambda a: a, dense_of, lambda a: a.astype(np.result_type(a.dtype, "f"))])
    return rng.choice(
        [
            (lambda a: np.concatenate([a, other(a[part]), a], axis), ()),
            (lambda a: np.concatenate([other(a), a], None), ()),
            (lambda a: np.stack([a, other(a)], axis), ()),
            (lambda a: np.vstack([other(a), a]), ()),
            (lambda a: np.hstack([a, other(a)]), ()),
        ]
    )


def indexing(rng, x):
    shape, key = rng.choice([(3,), (3,), (0,), (2, 2), (1,)]), []
    for size in x.shape[: rng.randint(1, x.ndim)]:
        array = coordinates(rng, size, rng.choice([shape, shape, (1,)]))
        key += [None] * (rng.random() < 0.15) + [rng.choice([draw_item(rng, size), array])]
    axis = axis_of(rng, x) % x.ndim
    mask = mask_of(rng, x.shape[axis : axis + rng.randint(1, 2)])
    grid = np.ix_(*(coordinates(rng, size, (3,)) for size in x.shape))
    keys = [tuple(key), (*key, ...), (*[slice(None)] * axis, mask), grid]
    return rng.choice(
        [
            *((lambda a, key: a[key], (key,)) for key in keys),
            (lambda a: a[a != 0], ()),
            (np.take, (coordinates(rng, x.shape[axis], shape), axis)),
            (lambda a: np.compress(mask.ravel()[: a.shape[axis]], a, axis), ()),
        ]
    )


def of_matrices(rng, x):
    k, small = rng.randint(-3, 3), np.array([[1, 0, 2], [0, 3, 0]], x.dtype)
    choices = [(np.tril, (k,)), (np.triu, (k,)), (np.kron, (small,)), (np.outer, (small,))]
    choices += [(lambda a: np.kron(a, a[..., :2]), ()), (lambda a: np.vecdot(a, a), ())]
    if x.ndim > 1:
        pair = rng.sample(range(x.ndim), 2)
        choices += [(np.diagonal, (k, *pair)), (np.trace, (k, *pair))]
        choices += [(np.linalg.norm, (rng.choice(["fro", 1, -1, np.inf]), tuple(pair), k > 0))]
    choices += [(np.linalg.norm, (rng.choice([None, 0, 1, 3, np.inf]), axis_of(rng, x), k > 0))]
    return rng.choice(choices + [(np.diag, (k,))] * (x.ndim < 3))


def reducing(rng, x):
    names = "var std count_nonzero nansum nanmean nanmin nanmax nanvar nanstd".split()  # noqa: SIM905
    name = rng.choice([*names, "argmax", "argmin", "nanargmax"])
    axis = rng.choice([None, axis_of(rng, x)]) if "arg" in name else axes_of(rng, x)
    keywords = {"axis": axis, "keepdims": rng.random() < 0.3}
    if name.endswith(("var", "std")):
        keywords["ddof"] = rng.randint(0, 1)
    return lambda a: getattr(np, name)(a, **keywords), ()


def elementwise(rng, x):
    return rng.choice(
        [
            (np.clip, rng.choice([(1, 3), (None, 2), (1, None)])),
            (lambda a: np.round(a / 7, 1), ()),
            (lambda a: np.isclose(a, np.flip(a), equal_nan=True), ()),
            (lambda a: np.nan_to_num(a, nan=2), ()),
            (lambda a: np.where(a == 2, np.nan, a), ()),
            (np.diff, (rng.randint(1, 2), axis_of(rng, x))),
            (lambda a: np.diff(a, prepend=0, append=1), ()),
            (lambda a: np.full_like(a, 1), ()),
            (np.argwhere, ()),
        ]
    )


KINDS = [reshaping, moving, moving, joining, indexing, of_matrices, reducing, elementwise]


def draw_start(rng):
    ndim, format = rng.choice(RANKED_FORMATS + [(2, "csr"), (2, "csc")] * 4)
    dtype, numbers = rng.choice(DTYPES), np.random.default_rng(rng.randrange(2**32))
    fill = rng.choice([0, 0, 0, 1, np.nan if np.dtype(dtype).kind == "f" else 0])
    tensor, dense = sample(numbers, ndim, format, rng.choice([0, 4, 25, 60]), dtype, fill)
    if rng.random() < 0.15:  # unsorted, with duplicates
        coords, values = random_entries(numbers, SHAPES[ndim], 25, dtype)
        levels = [(None if n else [0, 25], column) for n, column in enumerate(coords)]
        tensor = co.from_levels("coo", SHAPES[ndim], levels, values, fill_value=fill)
        dense = tensor.toarray()
    return draw_view(rng, tensor, dense) if rng.random() < 0.3 else (tensor, dense)


def run_chain(seed):
    """Returns how many steps were compared."""
    rng, n_compared = random.Random(seed), 0
    tensor, dense = draw_start(rng)
    for _ in range(4):
        if not dense.ndim:
            break
        function, arguments = rng.choice(KINDS)(rng, dense)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = np.asarray(function(dense, *arguments))
        except (ValueError, TypeError, IndexError) as error:
            kind = next(k for k in (ValueError, TypeError, IndexError) if isinstance(error, k))
            with pytest.raises((kind, ValueError)):
                function(tensor, *arguments)
            continue
        try:
            found = function(tensor, *arguments)
        except ValueError as error:
            if tensor.fill_value == 0 or "would be dense" not in str(error):
                raise
            continue
        np.testing.assert_array_equal(tensor.toarray(), dense, "the operand has changed")
        actual = dense_of(found)
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), function
        if function in (np.kron, np.outer) or "kron" in function_names(function):
            expected = np.where(np.isnan(expected) & (actual == 0), actual, expected)
        np.testing.assert_allclose(actual, expected, 1e-3, 1e-4, err_msg=str(function))
        n_compared += 1
        if isinstance(found, co.Tensor) and actual.size <= MOST_CELLS and actual.ndim <= 5:
            if found._axes is None and found._storage.canonical:
                again = co.from_levels(found.format, found.shape, found.levels, found.values)
                assert again._storage.canonical
            tensor, dense = found, actual
    return n_compared


def function_names(function):
    return getattr(getattr(function, "__code__", None), "co_names", ())


@pytest.mark.parametrize("first", range(0, 150, 25))
def test_chains_agree_with_numpy(first):
    assert sum(run_chain(seed) for seed in range(first, first + 25)) > 50

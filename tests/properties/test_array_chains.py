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
VAST = 10**12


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


def moves_along(axis, shape):
    """Yields functions, each with the coordinates to which it takes coordinate `c` of an axis."""
    size = shape[axis]
    three = [3 if n == axis else 1 for n in range(len(shape))]
    widths = [(VAST, 1) if n == axis else (0, 0) for n in range(len(shape))]
    yield lambda t: np.tile(t, three), lambda c: [c, c + size, c + 2 * size]
    yield lambda t: np.repeat(t, 3, axis), lambda c: range(3 * c, 3 * c + 3)
    yield lambda t: np.roll(t, VAST // 3, axis), lambda c: [(c + VAST // 3) % size]
    yield lambda t: np.flip(t, axis), lambda c: [size - 1 - c]
    yield lambda t: np.pad(t, widths, constant_values=t.fill_value), lambda c: [c + VAST]
    yield lambda t: np.concatenate([t, t], axis), lambda c: [c, c + size]
    if size == 4:  # slice 1 has no entries
        for gap in (0, VAST):
            places = {0: [0, 1], 2: [], 3: range(gap + 2, gap + 5)}
            yield lambda t, gap=gap: np.repeat(t, [2, gap, 0, 3], axis), places.get


def entries_by_cell(tensor):
    coords, values = tensor.to_coords()
    return dict(zip(map(tuple, coords.T.tolist()), values.tolist(), strict=True))


def scattered(shape, format, dtype, fill=0):
    """Gives a tensor with a few entries, some of them zeros, and none at coordinate 1."""
    rng = np.random.default_rng(0)
    coords = [rng.choice([0, 2, size - 1, size // 2], 12) for size in shape]
    return co.from_coords(coords, (np.arange(12) % 3).astype(dtype), shape, format, fill_value=fill)


VAST_TENSORS = [
    ((VAST,), "compressed"),
    ((4, VAST), "csr"),
    ((VAST, 4), "csc"),
    ((VAST, 4), "dcsr"),
    ((VAST, 4), "coo"),
    ((VAST, 4, VAST), "csf"),
]


@pytest.mark.parametrize(("dtype", "fill"), [(np.int8, 0), (np.float32, np.nan)])
@pytest.mark.parametrize(("shape", "format"), VAST_TENSORS)
def test_entries_move_in_a_vast_shape_at_their_own_cost(shape, format, dtype, fill):
    tensor = scattered(shape, format, dtype, fill)
    for axis in range(len(shape)):
        for function, places in moves_along(axis, shape):
            expected = {
                (*cell[:axis], place, *cell[axis + 1 :]): value
                for cell, value in entries_by_cell(tensor).items()
                for place in places(cell[axis])
            }
            with co.config(max_bytes=10**7):
                found = function(tensor)
            assert entries_by_cell(found) == expected and found.dtype == dtype
            np.testing.assert_equal(found.fill_value, fill)


@pytest.mark.parametrize("dtype", [np.int8, float])
@pytest.mark.parametrize(("shape", "format"), VAST_TENSORS)
def test_a_kronecker_product_with_a_vast_factor_costs_its_entries(shape, format, dtype):
    vast, small = scattered(shape, format, dtype), scattered((4,) * len(shape), "coo", dtype)
    for a, b in (vast, small), (small, vast):
        expected = {
            tuple(np.multiply(outer, b.shape) + inner): x * y
            for outer, x in entries_by_cell(a).items()
            for inner, y in entries_by_cell(b).items()
        }
        with co.config(max_bytes=10**7):
            found = np.kron(a, b)
        assert entries_by_cell(found) == expected and found.dtype == dtype

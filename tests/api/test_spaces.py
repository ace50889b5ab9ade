"""Iterating by hand agrees with dense NumPy on every format and view."""

import gc
import itertools
import random

import numpy as np
import pytest
import scipy.sparse as sp
from random_operands import Operands
from random_views import draw_view
from storage_samples import DTYPES, FORMATS, RANKED_FORMATS, SHAPES, TWO_FOUR, random_entries

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.formats.names import layout_of

BLOCKS = [2, 3, 7, 2048]
FILL = -1  # never a stored value, so that it marks the absent entries


def draw_tensor(rng, ndim, format):
    numbers = np.random.default_rng(rng.randrange(2**32))
    coords, values = random_entries(numbers, SHAPES[ndim], rng.choice([0, 3, 12, 40]))
    return co.from_coords(coords, values, SHAPES[ndim], format, fill_value=FILL)


def marked(tensor):
    """Its values, and NaN wherever it has no entry."""
    coords, values = tensor.to_coords()
    dense = np.full(tensor.shape, np.nan)
    dense[tuple(coords)] = values
    return dense


def level_order(tensor):
    return list(dict.fromkeys(level.dimension for level in layout_of(tensor.format, tensor.ndim)))


def draw_views(rng, tensor):
    """A view, and its values with NaN for the absent ones and dimensions in level order."""
    dense = marked(tensor)
    for _ in range(rng.randint(0, 3)):
        numbers = np.arange(dense.size).reshape(dense.shape)
        view, places = draw_view(rng, tensor, numbers)
        if view.ndim:
            tensor, dense = view, np.append(dense, np.nan)[places]  # padding has place -1
    return tensor, dense.transpose(level_order(tensor))


def entries(dense):
    return [(tuple(at), dense[tuple(at)]) for at in np.argwhere(~np.isnan(dense)).tolist()]


def as_tuple(coord):
    return coord if isinstance(coord, tuple) else (coord,)


def descend(rng, tensor, cursor, prefix=()):
    """Every entry under a cursor, by spaces of any number of levels."""
    if len(prefix) == tensor.ndim:
        return [(prefix, cursor.value)]
    space = tensor.space(cursor, rng.randint(1, tensor.ndim - len(prefix)))
    return [e for c in space for e in descend(rng, tensor, c, prefix + as_tuple(c.coord))]


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_spaces_list_the_entries_of_any_view_in_order(ndim, format):
    for seed in range(40):
        rng = random.Random(seed)
        view, dense = draw_views(rng, draw_tensor(rng, ndim, format))
        with override(block=rng.choice(BLOCKS)):
            assert descend(rng, view, None) == entries(dense), seed


def expected_steps(denses, cases):
    for at in np.ndindex(denses[0].shape):
        present = {n for n, dense in enumerate(denses) if not np.isnan(dense[at])}
        if matches := [case for case in cases if case <= present]:
            case = max(matches, key=len)
            yield at, case, [dense[at] if n in case else None for n, dense in enumerate(denses)]


def draw_cases(rng, n_spaces):
    members = range(n_spaces)
    return [set(rng.sample(members, rng.randint(0, n_spaces))) for _ in range(rng.randint(0, 4))]


def fitted(view, dense, shape):
    """Padded or cropped to a shape, given in level order."""
    order = np.argsort(level_order(view))
    widths = [(max(size - own, 0), 0) for size, own in zip(shape, dense.shape, strict=True)]
    key = [slice(size) for size in shape]
    view = co.pad(view, [widths[n] for n in order])[tuple(key[n] for n in order)]
    return view, np.pad(dense, widths, constant_values=np.nan)[tuple(key)]


def draw_operands(rng, shape):
    pairs, count = [], rng.randint(1, 4)
    while len(pairs) < count:
        ndim = rng.randint(len(shape), 3)
        view, dense = draw_views(rng, draw_tensor(rng, ndim, rng.choice(FORMATS[ndim])))
        if view.ndim == len(shape):
            pairs.append(fitted(view, dense, shape))
    return zip(*pairs, strict=True)


def listed(steps):
    return [
        (as_tuple(coord), case, [cursor and cursor.value for cursor in cursors])
        for coord, case, cursors in steps
    ]


@pytest.mark.parametrize("shape", [(1,), (11,), (5, 7), (3, 5, 4)], ids=str)
def test_coiterate_picks_the_largest_case_that_is_present(shape):
    for seed in range(150):
        rng = random.Random(seed)
        views, denses = draw_operands(rng, shape)
        cases = draw_cases(rng, len(views))
        with override(block=rng.choice(BLOCKS)):
            found = listed(co.coiterate([view.space(levels=len(shape)) for view in views], cases))
        assert found == list(expected_steps(denses, cases)), seed


def test_the_cursors_of_coiterate_are_parents():
    for seed in range(100):
        rng, found = random.Random(seed), []
        views, denses = draw_operands(rng, (4, 6))
        everyone = [set(range(len(views)))]
        with override(block=rng.choice(BLOCKS)):
            for i, _, rows in co.coiterate([view.space() for view in views], everyone):
                spaces = [view.space(row) for view, row in zip(views, rows, strict=True)]
                found += [((i, *j), *rest) for j, *rest in listed(co.coiterate(spaces, everyone))]
        assert found == list(expected_steps(denses, everyone)), seed


def check_windows(rng, space, dense, depth):
    size, stride = rng.randint(1, 6), rng.choice([1, 1, 2, 3, 7])
    parts = [dense[start : start + size] for start in range(0, len(dense) - size + 1, stride)]
    found = list(co.windows(space, size, stride))
    assert [n for n, _ in found] == [n for n, part in enumerate(parts) if entries(part)]
    for n, window in found:
        assert [((c.coord,), c.value) for c in window] == entries(parts[n])
        if depth:
            check_windows(rng, window, parts[n], depth - 1)
    for (m, first), (n, second) in itertools.pairwise(found):
        cases = draw_cases(rng, 2)
        expected = list(expected_steps([parts[m], parts[n]], cases))
        assert listed(co.coiterate([first, second], cases)) == expected


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_windows_of_the_last_level(ndim, format):
    for seed in range(15):
        rng = random.Random(seed)
        view, dense = draw_views(rng, draw_tensor(rng, ndim, format))
        parents = list(view.space(levels=view.ndim - 1))[:3] if view.ndim > 1 else [None]
        with override(block=rng.choice(BLOCKS)):
            for parent in parents:
                fiber = dense if parent is None else dense[parent.coord]
                check_windows(rng, view.space(parent), fiber, 1)


@pytest.mark.parametrize("format", ["csr", "dcsr", "coo", "bsr(2,2)", "dense"])
def test_a_convolution_by_nested_windows(format):
    rng = np.random.default_rng(0)
    image = rng.integers(1, 9, (12, 14)) * (rng.random((12, 14)) < 0.1)
    kernel = rng.integers(1, 9, (3, 3))
    padded, result = co.pad(co.astensor(image, format), 1), np.zeros((6, 7), int)
    for i, rows in co.windows(padded.space(), 3, 2):
        for row in rows:
            for j, columns in co.windows(padded.space(row), 3, 2):
                result[i, j] += sum(c.value * kernel[row.coord, c.coord] for c in columns)
    patches = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 3))[::2, ::2]
    np.testing.assert_array_equal(result, np.einsum("ijpq,pq->ij", patches, kernel))


@pytest.mark.parametrize(
    ("format", "rows"), [("csr", [0, 1, 2, 3]), ("bsr(2,2)", [0, 1, 2, 3]), ("coo", [1, 3])]
)
def test_a_dense_level_has_every_coordinate_but_the_padding(format, rows):
    tensor = co.from_coords([[1, 1, 3], [0, 2, 1]], [1, 2, 3], (4, 4), format)
    assert [c.coord for c in tensor.space()] == rows
    assert [c.coord - 2 for c in co.pad(tensor, 2).space()] == rows


def test_unsorted_duplicates_add_up_and_the_operand_is_unchanged():
    matrix = sp.coo_array(([1, 2, 3, 4], ([2, 0, 2, 2], [1, 1, 0, 1])), (3, 3))
    found = [(c.coord, c.value) for c in co.astensor(matrix).space(levels=2)]
    assert found == [((0, 1), 2), ((2, 0), 3), ((2, 1), 5)]
    assert matrix.data.tolist() == [1, 2, 3, 4]


def test_a_structured_level():
    tensor = co.astensor(np.array([[0, 1.0, 0, 2, 3, 4, 0, 0]]), TWO_FOUR)
    assert descend(random.Random(0), tensor, None) == entries(marked(tensor))


def test_arrays_of_any_strides():
    array = np.arange(60.0).reshape(3, 4, 5)
    for view in array.T, array[::-1, 1:, ::-2], np.broadcast_to(array[0], (2, 4, 5)):
        tensor = co.astensor(view)
        expected = entries(view.transpose(level_order(tensor)))
        assert descend(random.Random(1), tensor, None) == expected


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_values_keep_their_dtype(dtype):
    (cursor,) = co.astensor(np.array([0, 1], dtype), "compressed").space()
    assert (cursor.coord, cursor.value, cursor.value.dtype) == (1, 1, dtype)
    assert type(cursor.coord) is int


def test_huge_spaces_are_walked_lazily_and_empty_windows_are_skipped():
    size = 2**63 - 1
    a = co.from_coords([[1, size - 1]], [5, 6], (size,), "compressed")
    b = co.from_coords([[size - 1]], [7], (size,), "compressed")
    steps = co.coiterate([a.space(), b.space()], [set(), {0}])
    assert [(i, case) for i, case, _ in itertools.islice(steps, 3)] == [
        (0, set()),
        (1, {0}),
        (2, set()),
    ]
    both = listed(co.coiterate([a.space(), b.space()], [{0}, {1}, {0, 1}]))
    assert both == [((1,), {0}, [5, None]), ((size - 1,), {0, 1}, [6, 7])]
    assert [n for n, _ in co.windows(a.space(), 3)] == [0, 1, size - 3]
    assert [n for n, _ in co.windows(a.space(), 2, 10**30)] == [0]
    assert list(co.windows(a.space(), 10**30)) == []
    assert next(co.windows(b.space(), 2**62))[0] == size - 2**62


def test_hundreds_of_spaces():
    spaces = [co.from_coords([[n]], [n], (500,), "compressed").space() for n in range(500)]
    steps = co.coiterate(spaces, [{n} for n in range(500)])
    assert [(i, cursors[i].value) for i, _, cursors in steps] == [(n, n) for n in range(500)]


def test_spaces_and_cursors_outlive_their_tensor_and_see_changed_values():
    tensor = co.astensor(np.diag([1.0, 2]), "csr")
    space = tensor.space(levels=2)
    first, second = iter(space), iter(space)
    cursor = next(first)
    tensor.values[:] = 8, 9
    del tensor, space
    gc.collect()
    assert [c.value for c in (cursor, *first, *second)] == [8, 9, 8, 9]
    assert repr(cursor) == "Cursor(coord=(0, 0), value=8.0)"


@pytest.mark.parametrize("format", ["csr", "dense", "bsr(1,2)"])
def test_a_view_that_is_made_again_takes_the_same_cursors(format):
    tensor = co.astensor(np.array([[1, 2], [3, 4]]), format)
    found = [c.value for row in tensor[::-1].T.space() for c in tensor[::-1].T.space(row)]
    assert found == [3, 4, 1, 2]


def first_of(tensor, levels=1):
    return next(iter(tensor.space(levels=levels)))


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (lambda t: t.space(0), TypeError, "must be a cursor"),
        (lambda t: t.space(first_of(t.copy())), ValueError, "another tensor"),
        (lambda t: t.T.space(first_of(t)), ValueError, "another view"),
        (lambda t: t[1:].space(first_of(t)), ValueError, "another view"),
        (lambda t: t.space(first_of(t, 2)), co.ShapeError, "there are 0"),
        (lambda t: t.space(levels=3), co.ShapeError, "has 2"),
        (lambda t: t[0, 0, ...].space(), co.ShapeError, "has 0"),
        (lambda t: co.astensor(1.0).space(), co.ShapeError, "has 0"),
        (lambda t: t.space(levels=0), ValueError, "at least 1"),
        (lambda t: t.space(levels=1.0), TypeError, "integer"),
        (lambda t: first_of(t).value, AttributeError, "last level"),
        (lambda t: co.coiterate([], [set()]), ValueError, "at least one"),
        (lambda t: co.coiterate(t.space(), [{0}]), TypeError, "list of spaces"),
        (lambda t: co.coiterate([t], [{0}]), TypeError, r"spaces\[0\] must be a space"),
        (lambda t: co.coiterate([t.space(), t[1:].space()], [{0}]), co.ShapeError, r"spaces\[1\]"),
        (lambda t: co.coiterate([t.space(), t.space(levels=2)], [{0}]), co.ShapeError, "shape"),
        (lambda t: co.coiterate([t.space()], {0}), TypeError, "sets of positions"),
        (lambda t: co.coiterate([t.space()], [{1}]), ValueError, "0 to 0"),
        (lambda t: co.coiterate([t.space()], [{-1}]), ValueError, "0 to 0"),
        (lambda t: co.coiterate([t.space()], [{"A"}]), TypeError, "integer"),
        (lambda t: co.windows(t, 2), TypeError, "must be a space"),
        (lambda t: co.windows(t.space(levels=2), 2), co.ShapeError, "one level"),
        (lambda t: co.windows(t.space(), 0), ValueError, "size must be at least 1"),
        (lambda t: co.windows(t.space(), 2, -1), ValueError, "stride must be at least 1"),
        (lambda t: co.windows(t.space(), (2, 2)), TypeError, "integer"),
    ],
)
def test_misuse_is_refused_at_the_call(use, error, message):
    with pytest.raises(error, match=message):
        use(co.astensor(np.eye(3), "csr"))


def test_random_operands():
    """These have every level type, with unsorted fibers, duplicates and unused slots."""
    for seed in range(300):
        rng = random.Random(seed)
        shape = tuple(rng.choice([0, 1, 4, 6, 8, 8]) for _ in range(rng.randint(1, 3)))
        operand = Operands(rng, "b").tensor("A", shape)
        tensor = co.astensor(eval(operand.code, {"co": co, "np": np, "sp": sp, **operand.arrays}))
        order = level_order(tensor)
        with override(block=rng.choice(BLOCKS)):
            found = descend(rng, tensor, None)
        dense = np.full(shape, tensor.fill_value).transpose(order)
        for at, value in found:
            dense[at] = value
        assert all(a[0] < b[0] for a, b in itertools.pairwise(found)), seed
        assert np.array_equal(dense, operand.dense.transpose(order)), seed
        assert len(found) == len(tensor.to_coords()[1]), seed

import numpy as np
import pytest
from storage_samples import (
    DTYPES,
    FORMATS,
    RANKED_FORMATS,
    TWO_FOUR,
    assert_holds,
    buffers,
    dense_of,
    random_entries,
    sample,
)

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.formats.names import layout_of
from coiterate.storage.convert import repack


@pytest.mark.parametrize(("ndim", "source"), RANKED_FORMATS)
@pytest.mark.parametrize(("n", "limit", "fill"), [(0, 0, 0), (1, 99, 7), (25, 2, 7), (400, 999, 0)])
def test_every_format_converts_to_every_other(ndim, source, n, limit, fill):
    with override(narrow_limit=limit):
        tensor, dense = sample(np.random.default_rng(n), ndim, source, n, fill=fill)
    assert_holds(tensor, dense)
    for target in FORMATS[ndim]:
        result = tensor.asformat(target)
        assert result.format == co.Format(target)
        assert_holds(result, dense)
        assert all(part.dtype == np.int32 for part in buffers(result)[1:])
        assert not any(np.shares_memory(a, b) for a in buffers(result) for b in buffers(tensor))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("n", [30, 5000])
def test_duplicates_add_up_in_every_dtype(dtype, n):
    coords, values = random_entries(np.random.default_rng(1), (30, 20), n, dtype)
    dense = dense_of(coords, values, (30, 20))
    for format in ("csr", "coo", "bsr(2,2)", "dense"):
        tensor = co.from_coords(coords, values, (30, 20), format)
        assert_holds(tensor, dense)
        assert_holds(tensor.asformat("csc"), dense)


def test_sums_wrap_and_overflow_quietly():
    wrapped = co.from_coords([[1, 1]], np.array([200, 100], np.uint8), (2,))
    assert wrapped.toarray().tolist() == [0, 44]
    assert co.from_coords([[0, 0]], [1e308, 1e308], (1,)).values.tolist() == [np.inf]


@pytest.mark.parametrize("layout", ["coo", "csr", "dcsr"])
def test_pruning_nothing_still_copies(layout):
    tensor = co.astensor(np.eye(3), layout)
    assert not np.shares_memory(tensor.prune().values, tensor.values)


def test_zeros_are_kept_until_pruned():
    tensor = co.from_coords([[0, 1, 1, 1], [0, 1, 1, 0]], [0, 2, -2, 5], (2, 2), "csr")
    assert (tensor.nnz, tensor.asformat("dcsc").nnz, tensor.prune().nnz) == (3, 3, 1)


@pytest.mark.parametrize(
    "shape", [(2**63 - 1,), (10**9, 10**9), (2**62, 3, 2**40, 2**62), (5,) * 32]
)
@pytest.mark.parametrize("format", ["coo", "csf"])
def test_huge_shapes_cost_only_their_entries(shape, format):
    rng = np.random.default_rng(2)
    choices = [rng.integers(0, size, 12) for size in shape]
    coords = np.array([rng.choice(row, 2000) for row in choices])[:, rng.integers(0, 2000, 3000)]
    expected, counts = np.unique(coords, axis=1, return_counts=True)
    tensor = co.from_coords(coords, np.ones(3000, int), shape, format)
    for result in (tensor, tensor.T.asformat(format).T.asformat(format)):
        found, values = result.to_coords()
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(values, counts)


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_sizes_of_zero(ndim, format):
    for empty in range(ndim):
        shape = tuple(0 if n == empty else 12 for n in range(ndim))
        assert_holds(co.astensor(np.zeros(shape), format).copy(), np.zeros(shape))


def test_rank_zero():
    assert co.from_coords(np.empty((0, 3), int), [1, 2, 4], ()).toarray() == 7
    assert co.from_coords([], np.empty(0), (), fill_value=3).toarray() == 3
    coords, values = co.astensor(2.5, "dense").copy().to_coords()
    assert (coords.shape, values.tolist()) == ((0, 1), [2.5])


def test_indices_widen_with_the_count():
    with override(narrow_limit=10):
        assert co.astensor(np.eye(4), "csr").levels[1][0].dtype == np.int32
        assert co.astensor(np.ones((4, 4)), "csr").levels[1][0].dtype == np.int64


def test_short_structured_groups_are_filled_up():
    dense = np.array([[9, 9, 9, 9, 1, 9, 9, 9], [9, 9, 9, 2, 9, 3, 4, 9]])
    tensor = co.astensor(dense, TWO_FOUR, fill_value=9)
    assert_holds(tensor, dense)
    assert tensor.levels[2][1].tolist() == [0, 1, 0, 1, 0, 3, 1, 2]
    assert_holds(tensor.asformat("csr"), dense)
    assert_holds(tensor.asformat("csc"), dense)


@pytest.mark.parametrize("format", ["dense,singleton", "compressed,singleton"])
def test_singletons_under_a_unique_level(format):
    permutation = np.eye(4)[[2, 0, 3, 1]]
    assert_holds(co.astensor(permutation, format), permutation)


@pytest.mark.parametrize(
    ("dense", "format", "message"),
    [
        ([[0, 0, 0, 0, 1, 1, 0, 1]], TWO_FOUR, r"\(0, 1\) has 3"),
        (np.ones((3, 4)), "bsr(2,2)", "blocks of 2 along dimension 0"),
        ([[1, 0], [0, 0]], "dense,singleton", "fiber 1 would have 0"),
        ([[1, 1], [0, 0]], "dense,singleton", "fiber 0 would have 2"),
        ([[1, 0], [1, 1]], "compressed,singleton", "fiber 1 would have 2"),
        (np.ones((1, 1, 2)), "compressed(nonunique),singleton,singleton", "level 2"),
    ],
)
def test_broken_rules_are_refused(dense, format, message):
    with pytest.raises(co.FormatError, match=message):
        co.astensor(dense, format)


@pytest.mark.parametrize("format", ["dense", "csr", "compressed,dense", "bsr(2,2)", TWO_FOUR])
def test_dense_levels_of_huge_dimensions_are_a_memory_error(format):
    with pytest.raises(MemoryError, match="max_bytes"):
        co.from_coords([[5], [7]], [1.0], (2**62, 2**62), format)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dense"])
def test_max_bytes_covers_conversions(format):
    tensor = co.astensor(np.ones((100, 100)), "csr")
    with co.config(max_bytes=50_000), pytest.raises(MemoryError, match="max_bytes"):
        tensor.asformat(format)


@pytest.mark.parametrize("format", ["coo", "dense,loose_compressed", "dcsr", "csr"])
def test_repack_in_the_same_order_reuses_buffers(format):
    storage = sample(np.random.default_rng(3), 2, "csr")[0]._storage
    result = repack(storage, layout_of(format, 2), np.float64(0))
    assert np.shares_memory(result.values, storage.values)
    assert np.shares_memory(result.levels[1][1], storage.levels[1][1])


def test_repack_of_full_fibers_to_dense_copies_nothing():
    storage = co.astensor([[1, 2], [0, 0], [3, 4]], "dcsr")._storage
    result = repack(storage, layout_of("compressed,dense", 2), np.int64(0))
    assert result.values is storage.values
    assert result.levels[1] == (None, None)

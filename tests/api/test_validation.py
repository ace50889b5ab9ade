"""Bad buffers are refused by level and position, and odd ones are read right."""

import numpy as np
import pytest
from storage_samples import RANKED_FORMATS, TWO_FOUR, assert_holds, buffers, sample

import coiterate as co

NONE = (None, None)
LOOSE = "dense,loose_compressed"


@pytest.mark.parametrize(
    ("format", "levels", "n_values", "message"),
    [
        ("csr", [NONE, ([0, 1, 2], [0, 4])], 2, r"level 1 \(compressed.* 4 at position 1 .*size 4"),
        ("csr", [NONE, ([0, 1, 2], [-1, 0])], 2, "level 1 .*-1 at position 0"),
        ("csr", [NONE, ([0, 1, 2], [0, 2**32])], 2, "level 1 .*4294967296 at position 1"),
        ("csr", [NONE, ([0, 3, 2], [0, 1])], 2, "level 1 .*fall from 3 to 2 at fiber 1"),
        ("csr", [NONE, ([1, 1, 2], [0, 1])], 2, "level 1 .*start at 0, not 1"),
        ("csr", [NONE, ([0, 1, 3], [0, 1])], 2, "level 1 .*end at 3, but there are 2"),
        ("csr", [NONE, ([0, 2], [0, 1])], 2, "level 1 .*2 fibers need 3 positions, not 2"),
        ("csr", [NONE, ([0, 1, 2], [0, 1])], 3, "2 positions, but there are 3 values"),
        ("csr", [NONE, ([0, 1, 2], [0.0, 1])], 2, "level 1 .*must be integers"),
        ("csr", [NONE, ([0, 1, 2], [False, True])], 2, "level 1 .*must be integers"),
        ("csr", [NONE, ([0, 1, 2], [0, 2**70])], 2, "level 1 .*at most 64 bits"),
        ("csr", [NONE, ([0, 1, 2], np.uint64([0, 2**63]))], 2, "level 1 .*at position 1"),
        ("csr", [NONE, ([0, 1, 2], [[0, 1]])], 2, "level 1 .*one-dimensional"),
        ("csr", [NONE, (None, [0, 1])], 2, "level 1 .*positions are missing"),
        ("csr", [([0], None), ([0, 1, 2], [0, 1])], 2, "level 0 .*must be None"),
        ("csr", [NONE, [0, 1, 2]], 2, "level 1 .*pair"),
        ("csr", [NONE], 2, "a list of 2"),
        ("csc", [NONE, ([0, 1, 1, 1, 2], [0, 2])], 2, r"dimension 0\): coordinate 2 .*size 2"),
        ("coo", [([0, 2], [0, 1]), (None, [0, 4])], 2, r"level 1 \(singleton.* 4 at position 1"),
        ("coo", [([0, 2], [0, 1]), (None, [0])], 2, "level 1 .*1 coordinates, but .* has 2"),
        ("dense,singleton", [NONE, (None, [0])], 1, "level 1 .*2 fibers need 2 coordinates"),
        ("batch,compressed", [NONE, ([0, 0, 1], [9])], 1, "level 1 .*9 at position 0"),
        (LOOSE, [NONE, ([0, 1, 2], [0, 1])], 2, "level 1 .*need 4 positions"),
        (LOOSE, [NONE, ([0, 1, 2, 1], [0, 1])], 2, "level 1 .*fiber 1 runs from position 2 to 1"),
        (LOOSE, [NONE, ([0, 1, 1, 3], [0, 1])], 2, "level 1 .*fiber 1 runs from position 1 to 3"),
        (LOOSE, [NONE, ([1, 2, 0, 2], [0, 1])], 2, "level 1 .*fibers 1 and 0 overlap"),
        (LOOSE, [NONE, ([0, 1, 2, 3], [0, 9, 4])], 3, "level 1 .*4 at position 2"),
        (TWO_FOUR, [NONE, NONE, (None, [0, 1, 2])], 3, "level 2 .*need 4 coordinates, not 3"),
        (TWO_FOUR, [NONE, NONE, (None, [0, 1, 2, 4])], 4, "level 2 .*4 at position 3"),
        ("bsr(2,2)", [NONE, ([0, 1], [2]), NONE, NONE], 4, "level 1 .*2 at position 0.*size 2"),
        ("bsr(2,2)", [NONE, ([0, 1], [1]), NONE, NONE], 3, "4 positions, but there are 3"),
        ("bsr(2,3)", [NONE, ([0, 0], []), NONE, NONE], 0, "do not divide its size, 4"),
        ("dense", [NONE, NONE], 7, "do not fill the dense shape"),
    ],
)
def test_faults_are_named(format, levels, n_values, message):
    with pytest.raises(co.FormatError, match=message):
        co.from_levels(format, (2, 4), levels, np.ones(n_values))


@pytest.mark.parametrize(
    ("coords", "message"),
    [
        ([[0, 1], [0, 4]], r"dimension 1\): coordinate 4 at position 1"),
        ([[0, -1], [0, 1]], r"dimension 0\): coordinate -1 at position 1"),
        ([[0, 1], [0.5, 1]], r"coords\[1\] must be integers"),
        ([[0, 1], [0]], "row 1 has 1"),
        (np.zeros((3, 2), int), r"\(2, 2\), not \(3, 2\)"),
    ],
)
@pytest.mark.parametrize("format", ["csr", "csc"])
def test_from_coords_names_the_dimension(coords, message, format):
    with pytest.raises(co.FormatError, match=message):
        co.from_coords(coords, [1, 2], (2, 4), format)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("format", ["csr", "coo"])
def test_one_fault_or_swap_is_seen_at_any_place_in_a_tile(format, dtype):
    whole = co.astensor(np.ones((60, 100)), format)
    for at in (0, 1, 7, 2047, 2048, 2049, 4097, 5998):
        levels = [[None if a is None else a.astype(dtype) for a in pair] for pair in whole.levels]
        column = levels[1][1]
        column[at] = column[at + 1]
        assert not co.from_levels(format, (60, 100), levels, whole.values)._storage.canonical
        for wrong in (100, -1, np.iinfo(dtype).min, np.iinfo(dtype).max):
            column[at] = wrong
            with pytest.raises(co.FormatError, match=f"coordinate {wrong} at position {at} "):
                co.from_levels(format, (60, 100), levels, whole.values)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


DISGUISES = {
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "unaligned": unaligned,
    "strided": lambda array: array.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "field": lambda array: np.rec.fromarrays([array, array.astype("u1")]).f0,
    "bytes": lambda array: array.astype(np.uint8) if array.dtype.kind == "i" else array,
}


@pytest.mark.parametrize("disguise", DISGUISES)
@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_odd_buffers_become_native_ones(ndim, format, disguise):
    tensor, dense = sample(np.random.default_rng(0), ndim, format)
    change = DISGUISES[disguise]
    levels = [[None if part is None else change(part) for part in pair] for pair in tensor.levels]
    found = co.from_levels(format, tensor.shape, levels, change(tensor.values))
    assert_holds(found, dense)
    assert all(part.flags.aligned and part.dtype.isnative for part in buffers(found))
    assert all(part.flags.c_contiguous for part in buffers(found) if part.ndim == 1 < ndim)


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_memory_mapped_buffers_are_used_in_place(tmp_path, ndim, format):
    tensor, dense = sample(np.random.default_rng(1), ndim, format)
    held = []

    def mapped(array):
        np.save(path := tmp_path / f"{len(held)}.npy", array)
        held.append(np.load(path, mmap_mode="r"))
        return held[-1]

    values = mapped(tensor.values)
    levels = [[None if part is None else mapped(part) for part in pair] for pair in tensor.levels]
    found = co.from_levels(format, tensor.shape, levels, values)
    assert all(map(np.shares_memory, buffers(found), held))
    assert_holds(found.T.asformat("coo"), dense.T)
    assert_holds(found.prune(), dense)
    assert found.copy().values.flags.writeable


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: co.from_coords([[0]], [1], (-1,)), co.ShapeError),
        (lambda: co.from_coords([[0]], [1], (2**63,)), co.ShapeError),
        (lambda: co.from_coords([[0]], [1], (2.0,)), TypeError),
        (lambda: co.from_coords([[0]] * 33, [1], (1,) * 33), co.FormatError),
        (lambda: co.from_coords([[0]], ["1"], (2,)), TypeError),
        (lambda: co.from_coords([[0]], [[1]], (2,)), co.FormatError),
        (lambda: co.from_coords([[0]], [1], (2,), fill_value=0.5), TypeError),
        (lambda: co.astensor([[1], [2, 3]]), co.FormatError),
        (lambda: co.astensor({1: 2}), TypeError),
        (lambda: co.astensor(None), TypeError),
        (lambda: co.astensor(np.zeros(2, "m8[s]")), TypeError),
        (lambda: co.astensor(np.ma.array([1], mask=True)), TypeError),
        (lambda: co.astensor([1.0], fill_value=1), TypeError),
        (lambda: co.astensor([1.0], "csr"), co.FormatError),
        (lambda: co.Tensor(), TypeError),
    ],
)
def test_bad_arguments_are_refused(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("slot", [1, 2**19, 2**19 + 1, 2**20, 3 * 2**19 - 1])
def test_threads_that_share_a_long_level_miss_no_slot(slot, threads):
    positions = np.arange(0, 3 * 2**19 + 1, 2**17)
    columns = np.arange(positions[-1]) % 2**17 + 1

    def tensor():
        levels = [NONE, (positions, columns)]
        return co.from_levels("csr", (12, 2**18), levels, np.ones(len(columns), bool))

    with co.config(threads=threads):
        assert tensor()._storage.canonical
        columns[slot] = 0  # which is a descent unless it starts a fiber
        assert tensor()._storage.canonical == (slot in positions)
        columns[slot] = 2**18
        with pytest.raises(co.FormatError, match=f"at position {slot}"):
            tensor()

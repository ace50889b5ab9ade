"""A Tensor's attributes, copies and pickles."""

import copy
import pickle

import numpy as np
import pytest
from storage_samples import RANKED_FORMATS, assert_holds, buffers, sample

import coiterate as co
from coiterate.tensor import restore

DENSE = np.array([[0, 1.5, 0], [-2, 0, 0.25]])


def test_attributes():
    tensor = co.astensor(DENSE, "CSC", dtype=np.float32)
    assert (tensor.shape, tensor.ndim, tensor.nnz, tensor.dtype) == ((2, 3), 2, 3, np.float32)
    assert (tensor.format, tensor.T.format) == (co.Format("csc"), co.Format("csr"))
    assert type(tensor.fill_value) is np.float32
    assert tensor.levels[0] == (None, None)
    assert [part.tolist() for part in buffers(tensor)] == [[-2, 1.5, 0.25], [0, 1, 2, 3], [1, 0, 1]]


def test_values_may_change_and_structure_may_not():
    tensor = co.astensor(DENSE, "csr")
    view = tensor[1]
    tensor.values[:] *= 2
    np.testing.assert_array_equal(view.toarray(), 2 * DENSE[1])
    for part in tensor.levels[1]:
        with pytest.raises(ValueError, match="read-only"):
            part[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            part.flags.writeable = True
    tensor.values.shape = (3, 1)
    assert tensor.values.shape == (3,)


@pytest.mark.parametrize("use", [bool, iter, list, np.asarray])
def test_nothing_densifies_unasked(use):
    with pytest.raises(TypeError, match="Tensor"):
        use(co.astensor(DENSE, "csr"))


def test_astensor_copies_only_what_it_must():
    tensor = co.astensor(DENSE, "csr")
    assert co.astensor(tensor) is tensor
    assert np.shares_memory(co.astensor(tensor, "csr", fill_value=7).values, tensor.values)
    assert np.shares_memory(co.astensor(DENSE[::-1, ::2], "dense").values, DENSE)
    assert not np.shares_memory(co.astensor(DENSE).toarray(), DENSE)


@pytest.mark.parametrize("fill", [7, np.inf, np.nan])
def test_a_fill_leaves_out_dense_elements_and_relabels_sparse_ones(fill):
    dense = np.where(DENSE, DENSE, fill)
    relabelled = co.astensor(co.astensor(DENSE, "csr"), fill_value=fill)
    for tensor in (co.astensor(dense, "csr", fill_value=fill), relabelled):
        assert tensor.nnz == 3
        assert_holds(tensor, dense)
        assert tensor.asformat("compressed,dense").asformat("coo").prune().nnz == 3


def test_astype_adds_duplicates_before_it_casts():
    tensor = co.from_levels("compressed", (2,), [([0, 2], [1, 1])], [0.5, 0.5], fill_value=2.5)
    assert_holds(tensor.astype(int), np.array([2, 1]))
    with pytest.raises(TypeError, match="fill value inf"):
        co.astensor(tensor, fill_value=np.inf).astype(int)


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_coordinates_rebuild_the_tensor(ndim, format):
    tensor, dense = sample(np.random.default_rng(0), ndim, format, fill=9)
    coords, values = tensor.to_coords()
    assert (coords.shape, coords.dtype) == ((ndim, tensor.nnz), np.int64)
    assert_holds(co.from_coords(coords, values, dense.shape, format, fill_value=9), dense)


@pytest.mark.parametrize(("ndim", "format"), RANKED_FORMATS)
def test_pickles_and_deep_copies(ndim, format):
    tensor, dense = sample(np.random.default_rng(1), ndim, format, dtype=np.int16, fill=9)
    view = co.pad(tensor, 1).T[::-2], np.pad(dense, 1, constant_values=9).T[::-2]
    for original, expected in ((tensor, dense), view):
        pickles = [pickle.loads(pickle.dumps(original, protocol)) for protocol in (2, 4, 5)]
        for found in (*pickles, copy.deepcopy(original)):
            assert (found.format, found.fill_value) == (original.format, 9)
            assert not np.shares_memory(found._storage.values, tensor.values)
            np.testing.assert_array_equal(found.toarray(), expected, strict=True)


def test_buffers_pickle_out_of_band():
    tensor, held = co.astensor(DENSE, "csr"), []
    text = pickle.dumps(tensor, 5, buffer_callback=held.append)
    assert all(map(np.shares_memory, buffers(pickle.loads(text, buffers=held)), buffers(tensor)))


def test_the_first_pickled_state_is_read_and_validated():
    def state(column=(2,), axes=None, version=1):
        levels = [(None, None), ([0, 0, 1], column)]
        return restore(version, "dense,compressed", (2, 3), levels, np.array([5.0]), 1.0, axes)

    assert state().toarray().tolist() == [[1, 1, 1], [1, 1, 5]]
    assert state(axes=[(1, 1, 1, 0, 0, True), (2, -2, 2, 1, 0, False)]).toarray().tolist() == [
        1,
        5,
        1,
    ]
    for change in ({"column": [3]}, {"axes": [(1, 1, 3, 0, 0, False)] * 2}, {"version": 2}):
        with pytest.raises(co.FormatError):
            state(**change)

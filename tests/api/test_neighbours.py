"""Arrays of pydata/sparse, torch and pandas. A library that is not installed is skipped."""

import subprocess
import sys

import numpy as np
import pytest
from storage_samples import assert_holds

import coiterate as co

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # torch calls its layouts beta

MATRIX = np.array([[0, 1.5, 0, 2, 0, 0], [0] * 6, [-2, 0, 3, 0, 0, 5], [0, 0, 4, 0, 0, 0]])
CUBE = np.stack([MATRIX, -MATRIX, MATRIX[:, ::-1]])


@pytest.fixture
def sparse():
    return pytest.importorskip("sparse")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_no_neighbour_is_imported():
    code = "import coiterate, sys; coiterate.astensor([1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "coiterate" in loaded and not {"sparse", "torch", "scipy"} & set(loaded)


@pytest.mark.parametrize("dense", [MATRIX[0, 1, ...], MATRIX[2], MATRIX, CUBE, 0 * MATRIX])
@pytest.mark.parametrize("format", ["coo", "gcxs", "dok"])
def test_pydata_formats(sparse, dense, format):
    assert_holds(co.astensor(sparse.COO.from_numpy(dense).asformat(format)).copy(), dense)


def test_pydata_buffers_and_fill_are_kept(sparse):
    dense = np.where(MATRIX, MATRIX, np.inf)
    listed = sparse.COO.from_numpy(dense, fill_value=np.inf)
    arrays = {"csr": listed.asformat("gcxs", compressed_axes=[0]), "coo": listed}
    arrays["csc"] = listed.asformat("gcxs", compressed_axes=[1])
    for format, array in arrays.items():
        tensor = co.astensor(array)
        assert (tensor.format, tensor.fill_value) == (co.Format(format), np.inf)
        assert np.shares_memory(tensor.values, array.data)
        assert_holds(tensor, dense)


@pytest.mark.parametrize("dense", [MATRIX, 0 * MATRIX, CUBE, np.stack([CUBE, CUBE])])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_torch_layouts_and_batches(torch, dense, layout):
    block = (2, 3) if layout[0] == "b" else None
    array = torch.tensor(dense).to_sparse(
        layout=getattr(torch, f"sparse_{layout}"), blocksize=block
    )
    tensor = co.astensor(array)
    assert_holds(tensor, dense)
    assert not dense.any() or np.shares_memory(tensor.values, array.values().numpy())
    assert_holds(co.astensor(array.transpose(-1, -2)).copy(), dense.swapaxes(-1, -2))


def test_torch_dense_dimensions(torch):
    dense = CUBE.transpose(1, 2, 0).copy()
    array = torch.tensor(dense)
    for held in (
        array,
        array.to_sparse(1),
        array.to_sparse(2),
        array.to_sparse_csr(dense_dim=1),
        array.to_sparse_bsr((2, 2), dense_dim=1),
    ):
        assert_holds(co.astensor(held), dense)


def test_torch_duplicates_and_lazy_conjugates(torch):
    listed = torch.sparse_coo_tensor([[2, 0, 2]], [1, 2, 4], (3,))
    assert_holds(co.astensor(listed).copy(), np.array([2, 0, 5]))
    assert co.astensor(torch.tensor([1 + 2j]).conj()).toarray().tolist() == [1 - 2j]


def test_torch_refusals(torch):
    for array, message in [
        (torch.ones(2, requires_grad=True), "detach"),
        (torch.ones(2, device="meta"), "cpu"),
        (torch.ones(2, dtype=torch.bfloat16), "(?i)bfloat16"),
    ]:
        with pytest.raises(TypeError, match=message):
            co.astensor(array)
    with pytest.raises(co.FormatError, match="coordinate 5 at position 0"):
        co.astensor(torch.sparse_coo_tensor([[5]], [1], (3,), check_invariants=False))


@pytest.mark.parametrize("layout", ["strided", "sparse_coo", "sparse_csr"])
def test_a_torch_tensor_can_grow_after_any_use_that_keeps_nothing(torch, tmp_path, layout):
    ones = torch.ones(4, 4)
    for use in (
        lambda array: co.compute("y[i] = A[i,j]", A=array),
        lambda array: co.plan("y[i] = A[i,j]", A=array),
        lambda array: co.einsum("ij->i", array),
        lambda array: co.astensor(np.eye(4), "csr") + array,
        lambda array: co.astensor(array, "dcsc"),
        lambda array: co.save(tmp_path / "a.npz", array),
    ):
        if layout == "strided":
            use(array := torch.eye(4))
            assert array.resize_(40, 40).shape == (40, 40)
        else:
            use(array := torch.eye(4).to_sparse(layout=getattr(torch, layout)))
            assert array.add_(ones.to_sparse(layout=array.layout)).to_dense().sum() == 20


def test_from_coords_leaves_torch_tensors_free(torch):
    coords, values = torch.tensor([[0, 2]]), torch.tensor([1.0, 2.0])
    made = [co.from_coords(given, values, (3,)) for given in (coords, list(coords))]
    coords.resize_(1000), values.resize_(1000)
    assert [tensor.toarray().tolist() for tensor in made] == [[1, 0, 2]] * 2


def test_torch_cannot_free_memory_that_a_tensor_shares(torch):
    tensor = co.astensor(array := torch.ones(4))
    with pytest.raises(RuntimeError, match="not resizable"):
        array.resize_(10**6)
    assert tensor.sum() == 4


@pytest.mark.parametrize("fill", [0.0, np.nan])
def test_pandas_sparse_columns_stay_sparse(fill):
    pandas, dense = pytest.importorskip("pandas"), np.where(MATRIX, MATRIX, fill)
    frame = pandas.DataFrame(dense).astype(pandas.SparseDtype(float, fill))
    blocks = pandas.arrays.SparseArray(dense[:, 2], fill_value=fill, kind="block")
    for held, expected in (frame, dense), (frame[2], dense[:, 2]), (blocks, dense[:, 2]):
        tensor = co.astensor(held)
        assert tensor.nnz == np.count_nonzero(np.nan_to_num(expected))
        np.testing.assert_array_equal(tensor.toarray(), expected, strict=True)
    assert "on each call: copy A" in co.plan("y[i] = A[i,j]", A=frame).explain()
    assert fill != 0 or (co.astensor(MATRIX.T, "csr") @ frame).nnz < 36
    assert co.astensor(pandas.DataFrame(MATRIX)).format == "dense"
    with pytest.raises(TypeError, match="column 'dense' of this frame is dense"):
        co.astensor(frame.assign(dense=1.0))
    with pytest.raises(TypeError, match="fills"):
        co.astensor(frame.assign(other=pandas.arrays.SparseArray([1.0] * 4, fill_value=1.0)))

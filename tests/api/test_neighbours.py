"""Arrays of pydata/sparse and torch. A library that is not installed is skipped."""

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

"""A Tensor inside xarray and Dask, and beside SciPy, pandas and pydata/sparse."""

import subprocess
import sys

import numpy as np
import pytest
from array_samples import assert_same, dense_of
from scipy.sparse.linalg import LinearOperator, aslinearoperator

import coiterate as co

RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 9, (6, 8)) * (RNG.random((6, 8)) < 0.4) / 2


def lines(text):
    return [code.strip() for code in text.strip().replace("\n", ";").split(";")]


XARRAY = lines("""
    x.sum('a'); x.mean('b'); x.max('a'); x.min(); x.prod('b'); x.std('a'); x.var('b', ddof=1)
    x.count('a'); x.argmax('b'); x.fillna(3); x.where(x > 1); x.clip(1, 2); x.round(); x.diff('a')
    x.isel(a=[4, 0, 0]); x.isel(a=[1, 2], b=[7, 0]); x.sel(a=[2, 3], b=1); x.isel(a=0, b=1)
    x.isel(a=xr.DataArray([0, 1], dims='p'), b=xr.DataArray([2, 3], dims='p'))
    x * x.rename(b='c'); x - x.mean('a'); x.expand_dims(c=2); x.broadcast_like(x.rename(a='c'))
    xr.concat([x, x], 'a'); xr.concat([x, x], 'c'); x.stack(c=('a', 'b')); x.roll(a=2)
    x.groupby('g').sum(); x.groupby('g').mean(); x.groupby('g') - x.groupby('g').max()
    x.fillna(0).dot(x.fillna(0).rename(a='c')); x.coarsen(b=2).sum(); x.T.astype('f')
""")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, of the dense twin's NaN
@pytest.mark.parametrize("code", XARRAY)
@pytest.mark.parametrize("fill", [0, np.nan])
def test_xarray_computes_on_a_tensor(code, fill):
    xr = pytest.importorskip("xarray")
    dense = np.where(DENSE == 0, fill, DENSE)
    coords = {"a": range(6), "b": range(8), "g": ("a", [0, 1, 0, 2, 1, 0])}
    found, expected = (
        eval(code, {"xr": xr, "x": xr.DataArray(data, coords, ("a", "b"))})
        for data in (co.astensor(dense, "csr", fill_value=fill), dense)
    )
    assert found.dims == expected.dims
    assert_same(found.data, expected.data)


DASK = lines("""
    x.sum(0); x.mean(); x.max(1); x.min(); x.prod(0); x.var(0); x.std(); (x > 1).any(1)
    x.argmax(0); da.nansum(x, 1); da.nanmean(x, 0); da.nanmax(x); da.count_nonzero(x, 0)
    x @ x.T; x @ np.ones(8); x.dot(x.T); da.tensordot(x, x, (0, 0)); da.einsum('ij,kj->ik', x, x)
    x.map_blocks(np.sqrt); x[x > 1]; x[np.arange(6) % 2 == 0]; x[:, [5, 0]]; da.where(x > 1, x, 0)
    da.stack([x, x]); da.concatenate([x, x], 1); x.reshape(3, 2, 8); x.ravel(); x.rechunk((2, 8))
    x + t; t * x; np.maximum(t, x); t @ x.T
""")
WITH_DASK = """
import dask, dask.array as da, numpy as np, coiterate as co
dask.config.set(scheduler="synchronous")
dense = np.array({dense})

def check(code):
    found, expected = (
        eval(code, dict(da=da, np=np, t=t, x=da.from_array(t, (3, 4)))).compute()
        for t in (co.astensor(dense, "csr"), dense)
    )
    found = found.toarray() if isinstance(found, co.Tensor) else found
    np.testing.assert_allclose(found, expected, err_msg=code, strict=True)
"""


@pytest.mark.parametrize("code", DASK)
def test_dask_computes_on_tensor_chunks(code):
    dask = pytest.importorskip("dask")
    pytest.importorskip("coiterate.dask")
    with dask.config.set(scheduler="synchronous"):
        names = {}
        exec(WITH_DASK.format(dense=DENSE.tolist()), names)
        names["check"](code)


def test_dask_needs_no_import_of_the_plugin():
    pytest.importorskip("dask.array")
    script = WITH_DASK.format(dense=DENSE.tolist()) + f"for code in {DASK[::-3]}: check(code)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_dask_stores_tensor_chunks_in_an_array():
    da = pytest.importorskip("dask.array")
    target = np.ones(DENSE.shape)
    da.store(da.from_array(co.astensor(DENSE, "csr"), (4, 3)), target, scheduler="synchronous")
    assert_same(target, DENSE)


@pytest.mark.parametrize("call", [co.astensor, lambda x: co.pad(x, 1)])
def test_a_dask_array_is_never_gathered_unasked(call):
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="map_blocks"):
        call(da.ones((4, 4), chunks=2))


def test_a_linear_operator_takes_blocks():
    t = co.astensor(DENSE * 1j, "csr")
    block = LinearOperator(t.shape, t.matvec, t.rmatvec, t.matmat, t.dtype, t.rmatmat)
    for operator in (aslinearoperator(t), block):
        assert_same(operator @ DENSE.T, DENSE @ DENSE.T * 1j)
        assert_same(operator.H @ DENSE, DENSE.T @ DENSE * -1j)


def test_pandas_objects_are_multiplied_as_arrays():
    pd = pytest.importorskip("pandas")
    t = co.astensor(DENSE, "csr")
    assert_same(t @ pd.Series(DENSE[0]), DENSE @ DENSE[0])
    assert_same(np.matmul(t, pd.DataFrame(DENSE.T)), DENSE @ DENSE.T)


@pytest.mark.parametrize("kind", ["COO", "GCXS"])
def test_a_pydata_array_on_the_left_gives_way(kind):
    theirs = getattr(pytest.importorskip("sparse"), kind).from_numpy(DENSE)
    found = theirs @ co.astensor(DENSE.T, "csr")
    assert type(found) is co.Tensor
    assert_same(found, DENSE @ DENSE.T)


def test_scikit_learn_splits_a_tensor():
    split = pytest.importorskip("sklearn.model_selection").train_test_split
    found, expected = (split(x, random_state=0) for x in (co.astensor(DENSE, "csr"), DENSE))
    assert_same(np.vstack(found), dense_of(np.vstack(expected)))

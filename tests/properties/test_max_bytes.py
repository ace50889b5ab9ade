"""Every call that allocates in proportion to its input stays near max_bytes, or refuses first."""

import pickle
import re
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import coiterate as co
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import override
from coiterate.io import text_reader
from coiterate.storage import parallel_passes

SIZE, ENTRIES = 20_000, 200_000
LEAST_LIMIT = 3_000_000  # beside which the buffers of a short block or chunk are small
FIRST_CALL_BYTES = 1 << 20  # for the plan and each thread's block buffers, which are not counted


@pytest.fixture(scope="module")
def given(tmp_path_factory):
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("files")
    coords, values = rng.integers(0, SIZE, (2, ENTRIES)), rng.random(ENTRIES)
    listed = sp.coo_array((values, tuple(coords)), (SIZE, SIZE))
    csr, dense = listed.tocsr(), rng.random((800, 500))
    for name in ("a.mtx", "a.tns", "a.npz"):
        co.save(folder / name, csr[:4000] if name == "a.tns" else csr)
    co.save(folder / "dense.mtx", dense)
    sp.save_npz(folder / "coo.npz", listed)
    scipy.io.mmwrite(folder / "symmetric.mtx", csr + csr.T, symmetry="symmetric")
    (folder / "one_line.tns").write_text("1 1 1 " * 2_000_000)
    (folder / "one_comment.tns").write_text("1 1 1\n" * 4 + "#" * 12_000_000)
    return SimpleNamespace(
        folder=folder,
        coords=coords,
        values=values,
        dense=dense,
        t=co.astensor(csr),
        coo=co.astensor(listed),
        blocks=co.astensor(csr[:5000], "bsr(2,2)"),
        cube=co.from_coords([*coords, coords[0] % 7], values, (SIZE, SIZE, 7), "csf"),
        lil=csr[:8000].tolil(),
        dok=csr[:2000].todok(),
        dia=sp.dia_array((rng.random((20, SIZE)), range(20)), (SIZE, SIZE)),
        x=np.ones(SIZE),
        pickled=pickle.dumps(co.astensor(csr[:5000], "dense,loose_compressed")),
    )


def loaded(g, name, *args, **options):
    try:
        co.load(g.folder / name, *args, **options)
    except co.FormatError:
        assert name == "one_line.tns"


CALLS = {
    "dense to csr": lambda g: co.astensor(g.dense, "csr"),
    "dense to coo with a cast": lambda g: co.astensor(g.dense.T, "coo", dtype=complex),
    "astensor of lil": lambda g: co.astensor(g.lil, "csc"),
    "astensor of dok": lambda g: co.astensor(g.dok),
    "astensor of dia": lambda g: co.astensor(g.dia, "csr"),
    "from_coords": lambda g: co.from_coords(g.coords, g.values, (SIZE, SIZE), "csf"),
    "from_levels": lambda g: co.from_levels(
        "coo",
        (SIZE, SIZE),
        [([0, ENTRIES], g.coords[0, ::-1]), (None, g.coords[1, ::-1])],
        g.values[::-1],
    ),
    "unpickling": lambda g: pickle.loads(g.pickled),
    "prune": lambda g: g.t.prune(),
    "prune of blocks": lambda g: g.blocks.prune(),
    "copy": lambda g: g.coo.copy(),
    "copy of a slice": lambda g: g.t[::-1, 5::2].copy(),
    "copy of a padded view": lambda g: co.pad(g.cube, 1).copy(),
    "nnz of a view": lambda g: g.t[::-1, 1:].nnz,
    "transposition": lambda g: g.t.asformat("csc"),
    "to blocks": lambda g: g.t.asformat("bsr(2,2)"),
    "reordering": lambda g: g.cube.transpose((2, 0, 1)).asformat("csf"),
    "astype": lambda g: g.t.astype(complex),
    "toarray": lambda g: g.t[:40].toarray(),
    "to_coords": lambda g: g.t.to_coords(),
    "to_scipy": lambda g: g.t[::-1].to_scipy(),
    "repr": lambda g: (str(g.coo), repr(g.t[::-1, 1:]), str(g.t[1:, 1:])),
    "space": lambda g: next(iter(g.coo.space())),
    "sum of two": lambda g: g.t + g.t.T,
    "product": lambda g: g.t[:4000] @ g.t,
    "ufunc": lambda g: np.sin(g.coo),
    "reduction": lambda g: g.cube.max(axis=1),
    "einsum": lambda g: co.einsum("ijk,j->ki", g.cube, g.x),
    "operands to convert": lambda g: co.compute("C[i,j] = A[i,j] + B[i,j]", A=g.lil, B=g.t[:8000]),
    "a dia operand": lambda g: co.compute("y[i] = A[i,j] * x[j]", A=g.dia, x=g.x),
    "planning": lambda g: co.plan("C[i,j] = B[i,k] * A[k,j]", A=g.coo, B=g.lil),
    "eye": lambda g: co.eye(ENTRIES, format="coo"),
    "reshape": lambda g: g.t.reshape(SIZE // 2, -1),
    "concatenate": lambda g: np.concatenate([g.t, g.coo], axis=1),
    "roll": lambda g: np.roll(g.t, 5),
    "tile": lambda g: np.tile(g.t, 2),
    "kron": lambda g: np.kron(g.t, co.eye(2)),
    "rows by an array": lambda g: g.t[g.coords[0, :SIZE]],
    "cells by arrays": lambda g: g.t[g.coords[0], g.coords[1]],
    "nonzero": lambda g: g.t.nonzero(),
    "triu": lambda g: np.triu(g.t),
    "diff": lambda g: np.diff(g.t),
    "var": lambda g: g.t.var(axis=0),
    "load mtx": lambda g: loaded(g, "a.mtx", "csc", dtype=np.float32),
    "load symmetric": lambda g: loaded(g, "symmetric.mtx"),
    "load an array": lambda g: loaded(g, "dense.mtx", "csr"),
    "load tns": lambda g: loaded(g, "a.tns"),
    "load npz": lambda g: loaded(g, "a.npz", "csc"),
    "load coo npz": lambda g: loaded(g, "coo.npz"),
    "load one line": lambda g: loaded(g, "one_line.tns"),
    "load one comment": lambda g: loaded(g, "one_comment.tns"),
    "save mtx": lambda g: co.save(g.folder / "out.mtx", g.t),
    "save an array": lambda g: co.save(g.folder / "out.mtx", g.dense),
    "save tns": lambda g: co.save(g.folder / "out.tns", g.t[:3000]),
    "save npz": lambda g: co.save(g.folder / "out.npz", g.t),
    "save our own npz": lambda g: co.save(g.folder / "out.npz", g.cube),
}


def peak_under(limit, call):
    """Give the most bytes that the call holds, and whether it is refused."""
    tracemalloc.start()
    try:
        with co.config(max_bytes=limit, threads=2), override(block=128):
            call()
    except MemoryError as error:
        assert "max_bytes" in str(error)
        peak = tracemalloc.get_traced_memory()[1]
        if asked := re.search(r"needs at least ([\d,]+).* leaves ([\d,]+)", str(error)):
            wanted, left = (int(number.replace(",", "")) for number in asked.groups())
            peak -= wanted - left  # tracemalloc also counts the array that NumPy was refused
        return peak, True
    else:
        return tracemalloc.get_traced_memory()[1], False
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", CALLS)
def test_a_call_stays_within_the_limit_or_refuses_first(given, monkeypatch, name):
    monkeypatch.setattr(parallel_passes, "LEAST_SHARE", 1 << 15)
    monkeypatch.setattr(text_reader, "CHUNK_CHARACTERS", 1 << 14)
    limit, refused = LEAST_LIMIT, True
    while refused:
        assert limit < 10**8, "it never runs"
        peak, refused = peak_under(limit, lambda: CALLS[name](given))
        assert peak <= max(1.2 * limit, limit + FIRST_CALL_BYTES)
        limit = limit * 3 // 2
    assert not list(given.folder.glob(".*partial"))


@pytest.mark.parametrize("make", [np.empty, np.zeros, lambda n: np.fromiter(range(n), float)])
def test_arrays_count_while_they_are_held(make):
    held = []

    @within_max_bytes
    def allocate(keep):
        for _ in range(12):
            held[len(held) if keep else 0 :] = [make(30_000)]

    with co.config(max_bytes=1_000_000):
        allocate(keep=False)
        held.clear()
        with pytest.raises(MemoryError, match="max_bytes leaves 1,000,000"):
            allocate(keep=True)
    assert 3 <= len(held) <= 4


def test_the_limit_ends_with_the_call():
    with co.config(max_bytes=10_000):
        coords = co.astensor(np.eye(3), "csr").to_coords()[1]
        assert np.ones(10**6).sum() == 10**6
        coords.resize(10**6, refcheck=False)
    assert coords.sum() == 3

"""Two fibers that a loop intersects are seldom both long, even in a graph with hubs."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from forced_paths import REALS, check_path, sample

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited

TOTAL = "R = A[i,j] * A[i,k] * A[j,k]"
BY_EDGE = "R[i,j] = A[i,j] * sum(k, A[i,k] * A[j,k])"


def wheel(n, n_hubs):
    """Gives a ring whose nodes are all joined to each of a few hubs, and counts its triangles."""
    rim = np.arange(n_hubs, n)
    sources = np.concatenate([rim, np.repeat(np.arange(n_hubs), len(rim))])
    targets = np.concatenate([np.roll(rim, 1), np.tile(rim, n_hubs)])
    edges = sp.csr_array((np.ones(len(sources)), (sources, targets)), (n, n))
    return co.astensor(edges + edges.T), n_hubs * len(rim)


@pytest.mark.parametrize("text", [TOTAL, BY_EDGE])
@pytest.mark.parametrize("n_hubs", [1, 3])
def test_triangles_around_hubs_run_with_no_warning(text, n_hubs):
    A, n_triangles = wheel(150_000, n_hubs)
    with warnings.catch_warnings():
        warnings.simplefilter("error", co.DenseCostWarning)
        before = lanes_visited()
        result = co.compute(text, A=A)
    assert result.sum() == 6 * n_triangles
    assert lanes_visited() - before < 10 * A.nnz


@pytest.mark.parametrize("text", [TOTAL, BY_EDGE])
def test_the_estimate_grows_about_as_the_edges_do(text):
    small, large = (co.plan(text, A=wheel(n, 1)[0]) for n in (2**12, 2**16))
    assert "lookup(" in large.explain() and "workspace" not in large.explain()
    assert large._program.steps[-1].cost < 4 * 16 * small._program.steps[-1].cost


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
def test_common_neighbours_are_looked_up(dtypes):
    o = sample(*dtypes)
    common = o.S[:, None] & o.S
    sums = np.where(common, o.D[:, None] * o.D, 0).sum(2)
    expected = np.where(o.S & common.any(2), o.D * sums, 0)
    check_path(BY_EDGE, {"A": o.A}, expected, "lookup(", order="ijk")

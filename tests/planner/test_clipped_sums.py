"""A sum leaves out a default that a check shows to be 0, and is right where it is not."""

import numpy as np
import pytest
from forced_paths import (
    FLOATS,
    MODES,
    REALS,
    N,
    assert_equal,
    check_path,
    count_lanes,
    planned,
    sample,
)

from coiterate.base.settings import override

CHECKED = "every term between the entries is 0"

# Each has a default of 0 where no limit in `c` is negative.
CLIPPED = {
    "R[j] = sum(i, minimum(A[i,j], c[j]))": lambda D, c: np.minimum(D, c).sum(0),
    "R[i] = sum(j, minimum(A[i,j], c[j])**2)": lambda D, c: (np.minimum(D, c) ** 2).sum(1),
    "R[i] = sum(j, clip(A[i,j], -c[j], c[j]))": lambda D, c: np.clip(D, -c, c).sum(1),
    "R[j] = sum(i, fmax(A[i,j], -c[j]))": lambda D, c: np.fmax(D, -c).sum(0),
    "R[i] = sum(j, A[i,j] > c[j])": lambda D, c: (c < D).sum(1),
    "R[i] = any(j, A[i,j] > c[j])": lambda D, c: (c < D).any(1),
}


def limits(dtype):
    return np.random.default_rng(1).integers(0, 5, N).astype(dtype)


@pytest.mark.parametrize("dtypes", REALS, ids="-".join)
@pytest.mark.parametrize("text", CLIPPED)
def test_limits_that_leave_zero_alone_cost_the_entries(text, dtypes):
    o, c = sample(*dtypes), limits(dtypes[0])
    check_path(text, {"A": o.A, "c": c}, CLIPPED[text](o.D, c), CHECKED)
    assert count_lanes(text, {"A": o.A, "c": c}) <= o.A.nnz + 4 * N


@pytest.mark.parametrize("dtypes", FLOATS, ids="-".join)
@pytest.mark.parametrize("text", CLIPPED)
def test_one_negative_or_nan_limit_counts_in_every_absent_entry(text, dtypes):
    o = sample(*dtypes)
    # Column 30 is empty, and column 9 is a hub.
    for place, limit in (N - 1, -2), (9, -1), (30, np.nan), (0, np.inf):
        c = limits(dtypes[0])
        c[place] = limit
        check_path(text, {"A": o.A, "c": c}, CLIPPED[text](o.D, c), CHECKED)


def test_a_failed_check_adds_nothing_to_the_result():
    o, c = sample("int32", "int64"), limits("int32")
    c[-1] = -3
    text, out = "R[j] += sum(i, minimum(A[i,j], c[j]))", np.ones(N, int)
    plan = planned(text, {"A": o.A, "c": c, "R": out})
    assert CHECKED in plan.explain()
    for mode in MODES:
        out[:] = 1
        with override(**mode):
            plan(A=o.A, c=c, R=out)
        assert_equal(out, 1 + np.minimum(o.D, c).sum(0), mode)

"""Runs an expression by a path that its plan must show, in tiny blocks and on several threads."""

import re
from functools import cache
from types import SimpleNamespace

import numpy as np
import scipy.sparse as sp

import coiterate as co
from coiterate._runtime.base.memory import lanes_visited
from coiterate.base.settings import override

N, N_LABELS = 150, 12
OVERHEAD = 10.0  # so that small operands get the plans of large ones

# A step is cut into tasks the sooner the shorter its blocks are, so all but the last two are.
# Past `narrow_limit`, the loops' own coordinates are int64.
MODES = [
    {"block": 1, "threads": 1},
    {"block": 1, "threads": 3},
    {"block": 3, "threads": 2, "narrow_limit": 1},
    {"block": 7, "threads": 1, "narrow_limit": 1},
    {"block": 7, "threads": 3},
    {"block": 40, "threads": 2},
    {"threads": 1},
    {"threads": 3, "narrow_limit": 1},
]
MODES = [{"overhead": OVERHEAD, **mode} for mode in MODES]
# The dtypes of values and of indices.
FLOATS = [("float64", "int32"), ("float32", "int64")]
REALS = [*FLOATS, ("int32", "int64")]
NUMBERS = [*REALS, ("complex128", "int32")]


def numbers(rng, shape, dtype, n_nans=1):
    """Draws small whole numbers other than 0, whose sums are exact, and among floats some NaNs."""
    array = (rng.integers(1, 5, shape) * rng.choice([-1, 1], shape)).astype(dtype)
    if array.dtype.kind == "c":
        array += 1j * rng.integers(-2, 3, shape)
    if array.dtype.kind in "fc":
        array.flat[rng.integers(0, array.size, n_nans)] = np.nan
    return array


def csr(dense, index_dtype, **options):
    """Gives the entries that are not 0 as a Tensor, with indices of this dtype."""
    matrix = sp.csr_array(dense)
    matrix.indices = matrix.indices.astype(index_dtype)
    matrix.indptr = matrix.indptr.astype(index_dtype)
    return co.astensor(matrix, **options)


@cache
def sample(dtype, index_dtype):
    """Gives a graph `A`, as the array `D` and the pattern `S` too, and arrays to go with it.

    The graph has a hub in each direction, and empty rows first, last and in a run. Of the labels
    `g`, one is very common and one is never used.
    """
    rng = np.random.default_rng(0)
    S = rng.random((N, N)) < 0.06
    S[[20, 21]], S[:, 9] = rng.random((2, N)) < 0.9, True
    S[[0, *range(60, 70), N - 1]] = S[:, 30] = False
    D = np.where(S, numbers(rng, S.shape, dtype), 0)
    if D.dtype.kind in "fc":
        D[[5, 21], 9] = np.nan
    g = np.where(rng.random(N) < 0.4, 3, rng.integers(0, N_LABELS, N))
    g[g == 5], g[-1] = 6, N_LABELS - 1
    shapes = {"x": N, "t": N_LABELS, "V": (N, 3), "U": (N, 12), "W": (N, 12)}
    return SimpleNamespace(
        A=csr(D, index_dtype),
        D=D,
        S=S,
        g=g.astype(index_dtype),
        h=rng.integers(0, N_LABELS, N).astype(index_dtype),
        m=np.isin(np.arange(N), [0, 3, 4, 40, 41, 42, 65, 100, N - 2]),
        **{name: numbers(rng, shape, dtype) for name, shape in shapes.items()},
    )


def operands_in(text, operands):
    """Picks the operands that an expression names."""
    named = set(re.findall(r"(\w+)\[", text))
    return {name: operand for name, operand in vars(operands).items() if name in named}


def as_array(result):
    return result.toarray() if isinstance(result, co.Tensor) else np.asarray(result)


def planned(text, names, order=None):
    with override(overhead=OVERHEAD):
        plan = co.plan(text, **names)
        return plan.with_order(*order) if order else plan


def assert_equal(found, expected, mode, rtol=0):
    found, expected = as_array(found), np.asarray(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found, expected, rtol=rtol, err_msg=str(mode))


def check_path(text, names, expected, *signs, order=None, rtol=0):
    """Compares a result with NumPy's in every mode. Gives the explanation, which has the signs."""
    plan = planned(text, names, order)
    explanation = plan.explain()
    for sign in ("tasks divide", *signs):
        assert sign in explanation, explanation
    for mode in MODES:
        with override(**mode):
            assert_equal(plan(**names), expected, mode, rtol)
    return explanation


def count_lanes(text, names, order=None, **settings):
    """Counts the lanes of all the loops of one call."""
    plan = planned(text, names, order)
    with override(overhead=OVERHEAD, threads=1, **settings):
        before = lanes_visited()
        plan(**names)
    return lanes_visited() - before

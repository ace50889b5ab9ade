"""A run ends, within its buffers, even if shared indices have lost their order since validation.

SciPy can leave them unsorted or repeated, though in range. `make sanitize` gives this its force.
"""

import contextlib
import random

import numpy as np
import pytest
import random_cases
import scipy.sparse as sp

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.formats.levels import LevelType

EXPRESSIONS = [
    "R[i,j] = A[i,j] + B[i,j]",
    "R[i,j] = A[i,j] * B[i,j]",
    "R[i,j] = (A[i,j] + B[i,j]) * X[i,j]",
    "R[i,j] = A[i,j] * B[i,j] + A[j,i]",
    "R[i,j] = A[i,j] + X[i,j]",
    "R[i,j] = where(stored(A[i,j]), 0, B[i,j])",
    "R[i,j] = A[i,k] * B[k,j]",
    "R[i,j] = A[i,j] * B[i,k] * A[k,j]",
    "R[i,j] = A[i,j] * B[i,k] * A[j,k]",
    "R[i,j] = A[i,j] * X[i,k] * X[j,k]",
    "R[i,j] = A[i,k] * X[k,j]",
    "R[i,j] = A[k,i] * X[k,j]",
    "R[i,j] = A[i+1,j+2] * X[i+1,j+2]",
    "R[i,j] = A[2*i,3*j+1] + B[2*i,3*j]",
    "R[i,j] = A[i+p,j+q] * K[p,q]",
    "R[i,j] = max(p, q, A[2*i+p,2*j+q] * K[p,q])",
    "R[i,j,k] = A[i,j] * B[j,k]",
    "R[i] = A[i,j] * B[i,j] * X[0,j]",
    "R[i] = prod(j, A[i,j] + 2)",
    "R[i] = min(j, A[j,i])",
    "R[i] = A[i,i]",
    "R[j] = A[3,j] + B[5,j]",
    "R[j,k] = A[3,j] * B[j,k]",
]
FORMATS = {
    1: ["dense", "compressed"],
    2: ["dense", "csr", "csc", "dcsr", "compressed,dense"],
    3: ["csf", "dense,dense,compressed"],
}


def disorder(tensor, rng):
    storage = tensor._storage
    for level, (positions, coordinates) in zip(storage.layout, storage.levels, strict=True):
        if level.type is LevelType.LOOSE_COMPRESSED:
            return  # from here down, unused slots may hold anything
        if coordinates is None or not len(coordinates):
            continue
        chosen = rng.random(len(coordinates)) < rng.choice([0.02, 0.3, 1])
        pool = coordinates if rng.random() < 0.6 else rng.choice(coordinates, 2)
        coordinates[chosen] = rng.choice(pool, chosen.sum())
        if positions is not None and level is storage.layout[-1] and rng.random() < 0.4:
            positions[1:] = np.sort(rng.integers(0, len(coordinates) + 1, len(positions) - 1))


def assert_valid(result):
    if isinstance(result, co.Tensor):
        again = co.from_levels(result.format, result.shape, result.levels, result.values)
        assert again.nnz == result.nnz


def run_random_case(seed):
    case, names = random_cases.draw(seed), {}
    exec(case.script().removesuffix(case.call_code), names)
    for operand in case.operands:
        if operand.stored is not None and operand.name != case.into:
            names[operand.name] = co.astensor(names[operand.name])
            disorder(names[operand.name], np.random.default_rng(seed))
    with contextlib.suppress(co.FormatError):
        exec(case.call_code, names)
        assert_valid(names["result"])


def run_on_long_fibers(seed):
    rng, pick = np.random.default_rng(seed), random.Random(seed).choice
    text, n = EXPRESSIONS[seed % len(EXPRESSIONS)], pick([9, 37, 90])
    names = {"X": rng.random((n, n)), "K": rng.random((3, 3))}
    for name in "AB":
        dense = rng.random((n, n)) * (rng.random((n, n)) < pick([0.03, 0.2, 0.9]))
        names[name] = co.astensor(dense, pick(["csr"] * 5 + ["csc", "dcsr", "coo"]))
        if name == "A" or pick([False, True]):
            disorder(names[name], rng)
    names = {name: operand for name, operand in names.items() if f"{name}[" in text}
    format = pick(FORMATS[text.partition("=")[0].count(",") + 1])
    settings = override(
        block=pick([4, 40, 2048]), threads=pick([1, 3]), narrow_limit=pick([5, 2**31 - 1])
    )
    with settings, contextlib.suppress(co.FormatError):
        assert_valid(co.compute(text, R=format, **names))


def test_random_expressions():
    for seed in range(200):
        run_random_case(seed)


def test_long_fibers():
    for seed in range(400):
        run_on_long_fibers(seed)


def test_a_slice_names_the_cause_when_it_meets_a_coordinate_out_of_order():
    matrix = sp.csr_array(np.ones((2, 8)))
    tensor = co.astensor(matrix)
    matrix.indices[5] = 0
    with pytest.raises(co.FormatError, match="no longer sorted"):
        co.compute("y[i] = A[i,j] * x[j]", A=tensor[:, 2:], x=np.ones(6))

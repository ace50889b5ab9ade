"""Random selections, means, clips and definitions against dense NumPy, locally and through Dask."""

import os
from typing import NamedTuple

import numpy as np
import pytest

import coiterate as co
from coiterate.base.settings import override

N_CASES = int(os.environ.get("SELECTION_CASES", 600))
FORMATS = ["csr", "csc", "coo", "dcsr", "(i, j) -> (i : dense, j : loose_compressed)"]
DTYPES = [np.float64, np.float32, np.int64, np.int8, np.uint8]


class Values(NamedTuple):
    """A matrix's dense values, and where it is present."""

    values: np.ndarray
    present: np.ndarray


def product(A, B):
    terms = np.where(A.present[..., None] & B.present, A.values[..., None] * B.values, 0)
    return Values(terms.astype(A.values.dtype).sum(1), A.present @ B.present)


def masked(values, present):
    return Values(np.where(present, values, values.dtype.type(0)), present)


BODIES = {
    "A[i,j]": lambda A, B, x: A,
    "A[j,i]": lambda A, B, x: Values(A.values.T, A.present.T),
    "A[i,j] + B[i,j]": lambda A, B, x: Values(A.values + B.values, A.present | B.present),
    "A[i,j] * x[j]": lambda A, B, x: masked(A.values * x, A.present),
    "A[i,j] * B[j,i]": lambda A, B, x: masked(A.values * B.values.T, A.present & B.present.T),
    "A[i,j] - x[j]": lambda A, B, x: Values(A.values - x, np.ones_like(A.present)),
    "A[i,j] + 1": lambda A, B, x: Values(A.values + 1, A.present),
    "sum(k, A[i,k] * B[k,j])": lambda A, B, x: product(A, B),
    "clip(A[i,j], 0, 2)": lambda A, B, x: Values(np.clip(A.values, 0, 2), A.present),
    "round(A[i,j] / 2)": lambda A, B, x: Values(np.round(A.values / 2), A.present),
}


def best(body, count, greatest, fill):
    """Keeps each row's best present entries; of equals the first, with NaN as the greatest."""
    kept = np.full_like(body.values, fill)
    for i, (row, present) in enumerate(zip(*body, strict=True)):
        columns = np.flatnonzero(present)
        ranks = np.unique(row[columns], return_inverse=True)[1]
        chosen = columns[np.argsort(-ranks if greatest else ranks, stable=True)[:count]]
        kept[i, chosen] = row[chosen]
    return kept


def random_operand(rng, n, dtype):
    present = rng.random((n, n)) < rng.choice([0.1, 0.5, 0.9])
    values = (rng.integers(-2, 4, (n, n)) * present).astype(dtype)
    if values.dtype.kind == "f" and rng.random() < 0.2:
        values[present & (rng.random((n, n)) < 0.1)] = np.nan
    tensor = co.from_coords(present.nonzero(), values[present], (n, n), str(rng.choice(FORMATS)))
    if rng.random() < 0.25:
        return tensor[::-1, ::-1], Values(values[::-1, ::-1], present[::-1, ::-1])
    return tensor, Values(values, present)


def random_case(seed):
    """Gives an expression, its operands and its dense result."""
    rng = np.random.default_rng(seed)
    n, dtype, text = int(rng.integers(1, 12)), rng.choice(DTYPES), str(rng.choice(list(BODIES)))
    (A, dense_A), (B, dense_B) = random_operand(rng, n, dtype), random_operand(rng, n, dtype)
    x, count = rng.integers(0, 3, n).astype(dtype), int(rng.integers(4))
    body, prefix = BODIES[text](dense_A, dense_B, x), ""
    operands = {name: value for name, value in {"A": A, "B": B, "x": x}.items() if name in text}
    fill = text.endswith("+ 1")
    if rng.random() < 0.3:
        prefix, text = f"d[i,j] = {text}; ", "d[i,j]"
    name = str(rng.choice(["topk", "bottomk", "topk", "argmax", "argmin", "mean"]))
    if not name.endswith("k"):
        axis = int(rng.integers(2))
        text = f"R[{'ji'[axis]}] = {name}({'ij'[axis]}, {text})"
        return prefix + text, operands, getattr(np, name)(body.values, axis)
    kept, text = best(body, count, name == "topk", fill), f"{name}(j, {count}, {text})"
    left, right, expected = [
        ("R[i,j]", text, kept),
        ("R[j,i]", text, kept.T),
        ("R[j]", f"sum(i, {text})", kept.sum(0)),
    ][rng.integers(3)]
    return f"{prefix}{left} = {right}", operands, expected


def check(found, expected, text):
    found = found.toarray() if isinstance(found, co.Tensor) else found
    np.testing.assert_allclose(found, expected, rtol=1e-6, err_msg=text, strict=True)


@pytest.mark.parametrize("first", range(0, N_CASES, 50))
def test_locally(first):
    for seed in range(first, first + 50):
        text, operands, expected = random_case(seed)
        block, threads = [2048, 3, 8][seed % 3], 1 + seed % 2
        with override(block=block, threads=threads, overhead=2000.0 * (seed % 5 > 0)):
            check(co.compute(text, **operands), expected, f"{seed}: {text}")


@pytest.mark.parametrize("seed", range(60))
def test_through_dask(seed):
    da, lazy = pytest.importorskip("dask.array"), pytest.importorskip("coiterate.dask")
    text, operands, expected = random_case(seed)
    operands["A"] = da.from_array(operands["A"].copy(), chunks=(4, 5), asarray=False)
    check(lazy.compute(text, **operands).compute(scheduler="sync"), expected, text)

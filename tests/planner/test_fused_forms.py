"""Each fused form is chosen where it should be, is off when switched off, and changes no value."""

import numpy as np
import pytest
import scipy.sparse as sp

import coiterate as co
from coiterate.base.settings import override
from coiterate.planner.program.loops import ALL_FUSIONS, Fusion

RNG = np.random.default_rng(0)
DENSE = RNG.integers(1, 5, (64, 64)) * (RNG.random((64, 64)) < 0.2) * 1.0
OPERANDS = {
    "A": sp.csr_array(DENSE),
    "B": sp.csr_array(DENSE.T),
    "T": co.astensor(DENSE, "bsr(2,2)"),
    "U": RNG.integers(-2, 3, (64, 32)) * 1.0,
    "W": RNG.integers(-2, 3, (32, 32)) * 1.0,
    "V": RNG.integers(-2, 3, (64, 3)) * 1.0,
    "x": RNG.integers(-2, 3, 64) * 1.0,
    "m": RNG.random(64) < 0.5,
}
# For each form: an expression, its loop order and result format, and what explain() then says.
EXAMPLES = {
    Fusion.GATHER_DOT: ("R[i] = A[i,j] * x[j]", "ij", "dense", "by gather-dot"),
    Fusion.POOLED_FOLD: ("R = sum(i, j, A[i,j])", "ij", None, "pooled fold"),
    Fusion.DENSE_DOT: ("R[i,j] = A[i,j] * U[i,k] * U[j,k]", "ijk", "csr", "dense dot("),
    Fusion.ROW_PANEL: ("R[i,k] = exp(sum(j, A[i,j] * U[j,k]))", "ijk", "dense", "row panel"),
    Fusion.STORED_ROWS: ("R[i,k] = A[i,j] * U[j,k]", "ijk", "dense", "store the rows"),
    Fusion.SCATTERED_ROWS: ("R[j,k] = A[i,j] * U[i,k]", "ijk", "dense", "scatter the rows"),
    Fusion.ASSEMBLED_ROWS: ("R[i,k] = A[i,0] * U[i,k]", "ik", "compressed,dense", "rows of"),
    Fusion.MATRIX_ROWS: ("R[i,f] = U[i,k] * W[k,f]", "ikf", "dense", "matrix rows"),
    Fusion.OUTER_PRODUCTS: ("R[k,l] = U[i,k] * U[i,l]", "ikl", "dense", "outer products"),
    Fusion.PATCHED_LOAD: ("R[i,j] = A[i,j] - x[j]", "ij", "dense", "patched("),
    Fusion.MASKED_LOOP: ("R[i] = where(m[i], sum(j, A[i,j]), 0)", "ij", "dense", "only where m[i]"),
    Fusion.EARLY_STOP: ("R[i] = any(j, A[i,j] > 2)", "ij", "dense", "early stop"),
    Fusion.SCALED_SCATTER: ("R[j] = A[i,j] * x[i]", "ij", "dense", "scaled scatter"),
    Fusion.LOOKUP: ("R = A[i,j] * A[i,k] * B[k,j]", "ikj", None, "lookup("),
    Fusion.SHARED_LOOP: ("R[i,j] = A[i,j] / max(k, A[i,k])", "ikj", "csr", "of A[i,j]"),
    Fusion.SHARED_PATTERN: ("R[i,j] = A[i,j] * x[j]", "ij", "csr", "in the pattern of A"),
    Fusion.UNROLLED: ("R[i,j] = A[i,j] * max(d, V[i,d] - V[j,d])", "ijd", "csr", "V[j,2]"),
    Fusion.FIBER_LENGTH: ("R[i] = sum(j, stored(A[i,j]))", "ij", "dense", "fiber length("),
    Fusion.COUNTED_FLAGS: ("R[i] = sum(j, A[i,j] > 2)", "ij", "dense", "counted flags"),
    Fusion.COPIED_ROWS: ("R[k,i] = U[i,k]", "ki", "dense", "store the rows"),
    Fusion.TILE_PANEL: ("R[i,k] = T[i,j] * U[j,k]", "ijk", "dense", "tile panel("),
    Fusion.FORMULA: ("R[i,j] = A[i,j] * (x[i] - x[j])**2", "ij", "csr", "# 1 formula"),
    Fusion.TILE_DOT: ("R[i] = T[i,j] * x[j]", "ij", "dense", "tile dot("),
}


def planned_and_run(text, order, format):
    operands = {
        name: operand
        for name, operand in OPERANDS.items()
        if f" {name}[" in text or f"({name}[" in text
    }
    plan = co.plan(text, **operands, **({"R": format} if format else {})).with_order(*order)
    result = plan(**operands)
    return plan.explain(), result.toarray() if isinstance(result, co.Tensor) else result


@pytest.mark.parametrize("form", Fusion)
def test_a_form_runs_unless_it_is_switched_off(form):
    *example, sign = EXAMPLES[form]
    fused_plan, fused = planned_and_run(*example)
    with override(fused=ALL_FUSIONS - {form}):
        general_plan, general = planned_and_run(*example)
    assert sign in fused_plan
    assert sign not in general_plan
    np.testing.assert_array_equal(fused, general)


def test_a_factor_that_may_be_absent_is_not_promised_to_the_kernel():
    A, B = OPERANDS["A"], co.astensor(DENSE[0], "compressed")
    plan = co.plan("y[i] = min(j, A[i,j] * (1 + B[j]))", A=A, B=B)
    np.testing.assert_array_equal(plan(A=A, B=B).toarray(), (DENSE * (1 + DENSE[0])).min(axis=1))
    padded = co.pad(np.ones(62), 1)
    assert "gather-dot" not in co.plan("y[i] = A[i,j] * x[j]", A=A, x=padded).explain()

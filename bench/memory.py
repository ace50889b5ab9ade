"""Shows that fused expressions and views need no temporary the size of an operand (Linux only)."""

from argparse import Namespace
from typing import Any

import numpy as np

import coiterate as co
from bench import options
from bench.inputs import Input, dense, matrix, moved
from bench.measure import Call, check, n_bytes, peak_bytes, show

GOAL_MB = 8  # a few blocks, and each of the result's buffers rounded up to a 2 MB huge page


def weigh(label: str, call: Call, expected: Any, operand: Any) -> None:
    result, peak = peak_bytes(call)
    if peak is None:
        raise SystemExit("peak memory is measured only on Linux")
    check(result, expected)
    extra = max(0, peak - n_bytes(result)) / 1e6
    show(f"{label}: beyond the result (A is {n_bytes(operand) / 1e6:.0f} MB)", extra, "MB", GOAL_MB)


def fused(arguments: Namespace) -> None:
    source = Input("uniform", "matrix", arguments.scale)
    A, B, D = matrix(source), moved(source, 1), moved(source, 2)
    x = dense(A.shape[1])
    operands = {"A": co.astensor(A), "B": co.astensor(B), "D": co.astensor(D), "x": x}
    for expression, expected in {
        "C[i,j] = A[i,j]*B[i,j] + D[i,j]": A * B + D,
        "C[i,j] = (A[i,j] + B[i,j])*D[i,j]": (A + B) * D,
        "y[i] = (A[i,j] + B[i,j])*x[j]": (A + B) @ x,
        "t = A[i,j]*B[i,j]*D[i,j]": (A * B * D).sum(),
    }.items():
        used = {name: held for name, held in operands.items() if f"{name}[" in expression}
        plan = co.plan(expression, **used)
        weigh(expression, lambda plan=plan, used=used: plan(**used), expected, A)


def padded_slice(arguments: Namespace) -> None:
    A = matrix(Input("uniform", "matrix", arguments.scale))
    tensor, sliced = co.astensor(A), A[::2, 1::3]
    x = dense(sliced.shape[1] + 10)

    def spmv() -> Any:
        return co.compute("y[i] = A[i,j]*x[j]", A=co.pad(tensor[::2, 1::3], 5), x=x)

    weigh("SpMV on pad(A[::2, 1::3], 5)", spmv, np.pad(sliced @ x[5:-5], 5), A)


if __name__ == "__main__":
    options.run_checks(__doc__, fused, padded_slice)

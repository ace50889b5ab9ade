"""Our side of each workload."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

import coiterate as co
from bench.inputs import Entries
from bench.measure import Call
from bench.workloads import Operands, Workload

CONVOLUTION_3D = "O[i,j,k] = I[i+p,j+q,k+r]*K[p,q,r]"

# Making a view is part of the timed call, as the peers' copying is of theirs.
VIEWS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "sliced_spmv": ("A", lambda A: co.astensor(A)[::2, 1::3]),
    "convolution": ("I", lambda I: co.pad(I, 1)),
}


def convert(workload: Workload, operands: Operands) -> Operands:
    def own(operand: Any) -> Any:
        if issparse(operand):
            return co.astensor(operand, fill_value=np.inf if workload.name == "min_plus" else None)
        if isinstance(operand, Entries) and workload.name != "build":
            return co.from_coords(*operand, "csf")
        return operand

    return {name: own(operand) for name, operand in operands.items()}


def _viewed(workload: Workload, operands: Operands) -> Operands:
    if workload.name not in VIEWS:
        return operands
    name, view = VIEWS[workload.name]
    return {**operands, name: view(operands[name])}


def plan(workload: Workload, tensors: Operands) -> Any:
    volume = workload.name == "convolution" and tensors["K"].ndim == 3
    result = {"C": "csr"} if workload.name == "transpose" else {}
    expression = CONVOLUTION_3D if volume else workload.expression
    return co.plan(expression, **_viewed(workload, tensors), **result)


def planned_call(workload: Workload, tensors: Operands) -> Call:
    if workload.name == "build":
        return lambda: co.from_coords(*tensors["entries"], "csr")
    planned = plan(workload, tensors)
    return lambda: planned(**_viewed(workload, tensors))


def raw_call(workload: Workload, operands: Operands) -> Call | None:
    """The planned call on SciPy's arrays, which are validated each time."""
    if not any(map(issparse, operands.values())):
        return None
    planned = plan(workload, convert(workload, operands))
    if workload.name == "min_plus":  # only a Tensor has a fill
        return lambda: planned(**convert(workload, operands))
    return lambda: planned(**_viewed(workload, operands))

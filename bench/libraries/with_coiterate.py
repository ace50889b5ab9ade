"""Our side of each workload."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

import coiterate as co
from bench.harness import Planned
from bench.inputs import Entries
from bench.measure import Call
from bench.workloads import Operands, Workload

View: TypeAlias = Callable[[co.Tensor], Any]

CONVOLUTION_3D = "O[i,j,k] = I[i+p,j+q,k+r]*K[p,q,r]"

# Making a view is part of the timed call, as the peers' copying is of theirs.
VIEWS: dict[str, tuple[str, View]] = {
    "sliced_spmv": ("A", lambda A: A[::2, 1::3]),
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


class _OnView(Planned):
    """A planned call that makes a view of one operand each time."""

    def __init__(self, expression: str, name: str, view: View, /, **names: Any) -> None:
        super().__init__(expression, **names)
        self.name, self.view = name, view

    def keywords(self) -> Operands:
        return {**self.names, self.name: self.view(self.names[self.name])}


def planned_call(workload: Workload, tensors: Operands) -> Call:
    if workload.name == "build":
        return lambda: co.from_coords(*tensors["entries"], "csr")
    volume = workload.name == "convolution" and tensors["K"].ndim == 3
    expression = CONVOLUTION_3D if volume else workload.expression
    if workload.name in VIEWS:
        return _OnView(expression, *VIEWS[workload.name], **tensors)
    result = {"C": "csr"} if workload.name == "transpose" else {}
    return Planned(expression, **tensors, **result)

"""Pins the plan of each benchmark workload: its order, iterators, kernels and copies.

After a deliberate change of plan, run this file as a script to rewrite the table; read the diff.
"""

import re
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from bench import inputs  # noqa: E402
from bench.libraries import with_coiterate  # noqa: E402
from bench.workloads import WORKLOADS  # noqa: E402

TABLE = ROOT / "tests" / "data" / "plan_shapes.txt"
SCALE = 0.125
INPUTS = {"matrix": "uniform", "tensor": "fibers", "image": "2d-1%"}
COMMENTS_AND_ESTIMATES = re.compile(r"(  #|; about ).*")


@cache
def plan_shapes():
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(inputs, "CACHE", Path(folder)):
        return {name: shape_of(workload) for name, workload in WORKLOADS.items()}


def shape_of(workload):
    if workload.name == "build":
        return "a conversion, which runs no program"
    operands = workload.operands(inputs.Input(INPUTS[workload.kind], workload.kind, SCALE))
    plan = with_coiterate.plan(workload, with_coiterate.convert(workload, operands))
    return COMMENTS_AND_ESTIMATES.sub("", plan.explain())


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_keeps_its_plan(name):
    pinned = dict(entry.split(":\n", 1) for entry in TABLE.read_text().strip().split("\n\n"))
    assert plan_shapes()[name] == pinned[name]


if __name__ == "__main__":
    TABLE.write_text("\n".join(f"{name}:\n{shape}\n" for name, shape in plan_shapes().items()))

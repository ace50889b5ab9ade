"""Pins the plans of benchmarks and rewrites: their orders, iterators, kernels and copies.

`plan_cases.toml` describes each case's operands, so no data is needed to plan it. After a
deliberate change of plan, or a merge conflict in `plan_shapes.txt`, run this file as a script and
read the diff. The script also prints each case's estimated run time and its planning time.
"""

import gc
import math
import re
import statistics
import time
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import scipy.special

import coiterate as co
from coiterate.engine.operands import rough
from coiterate.plans import restore

DATA = Path(__file__).parents[1] / "data"
CASES = tomllib.loads((DATA / "plan_cases.toml").read_text())
PINS = DATA / "plan_shapes.txt"
MAX_BYTES = 2**31  # the default depends on the machine
COMMENTS_AND_ESTIMATES = re.compile(r"(  #|; about ).*")


def operand_state(shape=None, dtype="float64", format="dense", **rest):
    """Gives an operand as a pickled Plan holds it, which is a form that every release reads."""
    if shape is None:
        return rest["value"] if dtype == "python" else np.dtype(dtype).type(rest["value"])
    sizes = tuple(map(rough, shape))
    strides = [math.prod(shape[n + 1 :]) for n in range(len(shape))]
    counts = rest.get("counts") or [math.prod(sizes[: n + 1]) for n in range(len(shape))]
    return {
        "format": format,
        "fill": np.dtype(dtype).type(rest.get("fill", 0)),
        "canonical": rest.get("sorted", True),
        "by_diagonals": rest.get("by_diagonals", False),
        "views": rest.get("views"),
        "shape": tuple(shape),
        "strides": tuple(rest.get("strides", strides))
        if format == "dense"
        else rest.get("strides"),
        "axes": rest.get("axes"),
        "hints": (sizes, tuple(counts), tuple(rest.get("skew", [0] * len(shape)))),
    }


def target_state(shape, dtype, direct, sharing=None):
    """Likewise gives the array or the tensor that a result is written into."""
    sharing = sharing and [tuple(item) if isinstance(item, list) else item for item in sharing]
    return tuple(shape), np.dtype(dtype), direct, sharing


def plan_of(case):
    operands = [operand_state(**operand) for operand in case["operand"].values()]
    target = target_state(**case["into"]) if "into" in case else None
    given = tuple(case.get("given", {}).items())
    functions = tuple((name, getattr(scipy.special, name)) for name in case.get("functions", ()))
    sample = operands, target, case["extents"]
    with co.config(max_bytes=MAX_BYTES):
        return restore(1, case["text"], case.get("format"), given, functions, (), None, sample)


def shape_of(plan):
    return COMMENTS_AND_ESTIMATES.sub("", plan.explain())


@cache
def pinned():
    return dict(entry.split(":\n", 1) for entry in PINS.read_text().strip().split("\n\n"))


@pytest.mark.parametrize("name", CASES)
def test_a_case_keeps_its_plan(name):
    assert shape_of(plan_of(CASES[name])) == pinned()[name]


def rewrite_pins():
    entries, planning = [], []
    print(f"{'run, us':>12} {'plan, ms':>9}")
    for name, case in CASES.items():
        gc.freeze()  # or each collection would go through all the earlier plans
        start = time.process_time()
        plan = plan_of(case)
        planning.append(1e3 * (time.process_time() - start))
        estimate = sum(step.cost for step in plan._program.steps) / 1e3
        print(f"{estimate:12.1f} {planning[-1]:9.1f}  {name}")
        entries.append(f"{name}:\n{shape_of(plan)}\n")
    PINS.write_text("\n".join(entries))
    print(f"planning: median {statistics.median(planning):.1f} ms, worst {max(planning):.1f} ms")


if __name__ == "__main__":
    rewrite_pins()

"""Measures regret: the time of the order that the planner chose, over that of the best order."""

import itertools
import random
import statistics
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import coiterate as co
from bench import field, options
from bench.harness import Planned
from bench.measure import least_times, show
from bench.suites import SUITES

GOALS, FIELD_GOALS = (1.2, 2.5), (1.05, 2.0)  # of the mean and the worst
HOPELESS = 12  # an order that is estimated to be so many times slower is not run
N_ENTRIES, N_RANDOM = 100_000, 24
# The result's indices, then those of each factor. A capital marks a sparse factor.
NAMED = {
    "spmm": "ic: IJ jc",
    "spgemm": "ik: IJ JK",
    "sddmm": "ij: IJ ic jc",
    "triangles": ": IJ JK IK",
    "two_hops": "i: IJ JK k",
    "four_cycles": ": IJ JK KL LI",
    "projection": "cd: ic IJ jd",
    "layer": "id: IJ jc cd",
    "mttkrp": "ic: IJK jc kc",
    "mttkrp_last": "kc: IJK ic jc",
    "tucker": "jcd: IJK ic kd",
}
WIDTHS = {"c": 16, "d": 8}  # of the indices that only dense factors have


class Contraction(NamedTuple):
    name: str
    expression: str
    operands: dict[str, Any]


def random_shape(rng: random.Random) -> str:
    """Draws a connected contraction of up to five indices."""
    long = list("ijkl"[: rng.randint(2, 4)])
    factors = ["".join(rng.sample([rng.choice(long[:n]), long[n]], 2)) for n in range(1, len(long))]
    if len(long) > 2 and rng.random() < 0.3:
        factors.append(long[0] + long[-1])
    factors = [factor.upper() for factor in factors]
    left = rng.sample(long, rng.choice([0, 1, 1, 2] if len(long) < 4 else [0, 1]))
    if len(left) < 2 and rng.random() < 0.6:
        factors += [index + "c" for index in rng.sample(long, rng.randint(1, 2))]
        left += ["c"] * rng.randint(0, 1)
    elif rng.random() < 0.7:
        factors.append(rng.choice(long))
    return f"{''.join(left)}: {' '.join(factors)}"


def contraction(name: str, shape: str, skewed: bool, scale: float) -> Contraction:
    """Makes operands for a shape. The coordinates of skewed ones follow a power law."""
    rng, n_entries = np.random.default_rng(0), int(N_ENTRIES * scale)
    left, factors = shape.split(":")[0], shape.split(":")[1].split()
    side = int(n_entries**0.55) if max(map(len, factors)) > 2 else n_entries // 5
    operands: dict[str, Any] = {}
    for factor, operand in zip(factors, "ABCDEFG", strict=False):
        sizes = tuple(WIDTHS.get(index, side) for index in factor)
        if factor.islower():
            operands[operand] = rng.random(sizes)
            continue
        places = rng.random((len(factor), n_entries)) ** (2 if skewed else 1)
        coords = rng.permutation(side)[(places * side).astype(int)]
        format = "csr" if len(factor) == 2 else "csf"
        operands[operand] = co.from_coords(coords, rng.random(n_entries), sizes, format)
    reads = [f"{n}[{','.join(f.lower())}]" for n, f in zip(operands, factors, strict=True)]
    result = f"R[{','.join(left)}]" if left else "r"
    expression = f"{result} = {' * '.join(reads)}"
    return Contraction(f"{name}.{'skewed' if skewed else 'uniform'}", expression, operands)


def contractions(patterns: list[str], scale: float) -> Iterator[Contraction]:
    drawn = {f"random{seed}": random_shape(random.Random(seed)) for seed in range(N_RANDOM)}
    shapes = NAMED | drawn
    for name in options.select(patterns, shapes):
        for skewed in (False, True):
            yield contraction(name, shapes[name], skewed, scale)


def field_cases(patterns: list[str], data: Path | None) -> Iterator[Contraction]:
    """Gives the field suite's single expressions of two to five indices."""
    tags = SUITES["field"].tags
    cases = {case.name: case for case in field.load_cases(data) if case.tag in tags}
    for name in options.select(patterns, cases):
        try:
            ours = cases[name].build().ours
        except FileNotFoundError as error:
            print(f"skipped {name}: {error}")
            continue
        if isinstance(ours, Planned) and 2 <= len(ours.plan.order) <= 5:
            yield Contraction(name, ours.expression, ours.names)


def rivals(chosen: co.Plan) -> list[co.Plan]:
    """Lists the distinct programs that other loop orders give."""
    plans = {chosen.explain(): chosen}
    for order in itertools.permutations(chosen.order):
        plan = chosen.with_order(*order)
        if plan._program.cost < HOPELESS * chosen._program.cost:
            plans.setdefault(plan.explain(), plan)
    return list(plans.values())[1:]


def fits(plan: co.Plan, names: dict[str, Any]) -> bool:
    """Runs a plan once, and tells whether there was memory enough for it."""
    try:
        plan(**names)
    except MemoryError:
        return False
    return True


def regret(plans: list[co.Plan], names: dict[str, Any], seconds: float) -> tuple[float, co.Plan]:
    """Gives the first plan's time over the fastest one's, and that one."""
    calls = {n: partial(plan, **names) for n, plan in enumerate(plans)}
    times = least_times(calls, seconds=seconds, hopeless=lambda n, t: t[n] > 1.5 * t[0])
    best = min(times, key=times.__getitem__)
    return times[0] / times[best], plans[best]


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--field", action="store_true", help="run the field suite's cases instead")
    options.add_data(parser)
    arguments, regrets = parser.parse_args(), []
    cases = contractions(arguments.names, arguments.scale)
    with co.config(threads=1):
        for case in field_cases(arguments.names, arguments.data) if arguments.field else cases:
            chosen = co.plan(case.expression, **case.operands)
            others = [plan for plan in rivals(chosen) if fits(plan, case.operands)]
            ratio, best = regret([chosen, *others], case.operands, arguments.seconds)
            orders = f"{''.join(chosen.order):5} {''.join(best.order):5}"
            print(f"{ratio:5.2f}  {case.name:20} {orders}  {case.expression}", flush=True)
            regrets.append(ratio)
    mean_goal, worst_goal = FIELD_GOALS if arguments.field else GOALS
    show("mean regret", statistics.mean(regrets), "", mean_goal)
    show("worst regret", max(regrets), "", worst_goal)


if __name__ == "__main__":
    main()

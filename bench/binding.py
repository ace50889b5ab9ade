"""Prints what binding a plan gains and costs in each case of the bound suite, as a Markdown table.

docs/performance.md explains the columns.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

import coiterate as co
from bench import field, options
from bench.fingerprints import agree, fingerprints
from bench.harness import LARGE_BLOCK, Bound
from bench.measure import geometric_mean, least_times, n_bytes

HEADS = (
    "Case",
    "Unbound, ms",
    "Bound, ms",
    "Gain",
    "Set-up, in calls",
    "Calls to break even",
    "Memory",
    "Two threads' gain",
)


class Figures(NamedTuple):
    """What was measured of one case. Times are in seconds, and on one thread unless they say so."""

    unbound: float
    bound: float
    two_threads: float  # the bound call
    setup: float  # `bind` and the first call
    memory: float  # `nbytes` ÷ the bytes of the operands and the result

    @property
    def calls_to_break_even(self) -> int | None:
        """The fewest calls that take no longer bound, with the set-up, than unbound; or None."""
        if self.bound >= self.unbound:
            return None
        return max(1, math.ceil((self.setup - self.bound) / (self.unbound - self.bound)))


def measure(call: Bound, rounds: int, seconds: float) -> Figures:
    """Times one call of a case's plan, unbound and bound, once their results are seen to agree."""
    plan, bound_plan = call.plan, call.bound_plan

    def unbound() -> Any:
        return plan(**call.operands)

    def bound() -> Any:
        return bound_plan(**call.given)

    def setup() -> Any:
        fresh = plan.bind(**call.fixed)
        return fresh, fresh(**call.given)

    with co.config(threads=1):
        result = unbound()
        if not agree(fingerprints(bound()), fingerprints(result), None):
            raise AssertionError(f"the bound and unbound results of {call.expression} differ")
        arrays = *call.operands.values(), *(result if isinstance(result, tuple) else [result])
        memory = bound_plan.nbytes / sum(map(n_bytes, arrays))

    # Groups take turns here, since setting the thread count in each call would slow a small call.
    groups = [
        (1, {"setup": setup}),
        (1, {"unbound": unbound, "bound": bound}),
        (2, {"two_threads": bound}),
    ]
    times: dict[str, float] = {}
    for _ in range(rounds):
        for threads, calls in groups:
            with co.config(threads=threads):
                turn = least_times(calls, rounds=2, seconds=seconds / (len(groups) * rounds))
            times |= {name: min(time, times.get(name, time)) for name, time in turn.items()}
    return Figures(memory=memory, **times)


def table(by_case: dict[str, Figures]) -> str:
    rows = [HEADS, ("---",) * len(HEADS)]
    for name, figures in by_case.items():
        row = (
            name,
            f"{1e3 * figures.unbound:.3g}",
            f"{1e3 * figures.bound:.3g}",
            f"{figures.unbound / figures.bound:.1f}",
            f"{figures.setup / figures.unbound:.1f}",
            str(figures.calls_to_break_even or "Never"),
            f"{figures.memory:.2f}",
            f"{figures.bound / figures.two_threads:.2f}",
        )
        rows.append(row)
    gain = geometric_mean(figures.unbound / figures.bound for figures in by_case.values())
    rows.append(("**Geometric mean**", "", "", f"**{gain:.1f}**", "", "", "", ""))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> None:
    parser = options.parser(__doc__, scalable=False)
    options.add_data(parser)
    arguments = parser.parse_args()
    cases = {case.name: case for case in field.load_cases(arguments.data) if case.tag == "bound"}
    np.empty(LARGE_BLOCK, np.uint8)  # so that glibc keeps freed memory, as the harness explains
    by_case = {}
    for name in options.select(arguments.names, cases):
        try:
            call = cases[name].build().ours
        except FileNotFoundError as error:
            print(f"skipping {name}: {error}", file=sys.stderr)
            continue
        by_case[name.partition(".")[2]] = measure(call, arguments.rounds, arguments.seconds)
    if not by_case:
        raise SystemExit("no case could run")
    print(table(by_case))


if __name__ == "__main__":
    main()

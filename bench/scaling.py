"""Times workloads on one thread and on several, and compares their results bit for bit.

A workload's serial share is the time in which a threaded call has no work on offer to its helpers,
over the time of a call on one thread. It bounds what more cores than these could gain.
"""

import time
from functools import partial
from typing import Any

import numpy as np

import coiterate as co
from bench import inputs, options
from bench.libraries import with_coiterate
from bench.measure import Call, check, least_times
from bench.workloads import WORKLOADS
from coiterate._runtime.base.helpers import seconds_shared

GOAL = 1.7  # for two threads, on these workloads and inputs
SERIAL_GOAL = 0.05
GOAL_WORKLOADS = ("spgemm", "sddmm", "mttkrp", "add", "multiply", "multiply_add", "add_four")
GOAL_INPUTS = ("uniform", "rmat", "fibers")


def on_threads(call: Call, threads: int) -> Any:
    with co.config(threads=threads):
        return call()


def serial_seconds(call: Call, threads: int, rounds: int) -> float:
    """Gives the least time that a call spends outside its threaded parts."""
    found = []
    with co.config(threads=threads):
        for _ in range(rounds):
            shared, start = seconds_shared(), time.perf_counter()
            result = call()
            found.append(time.perf_counter() - start - (seconds_shared() - shared))
            del result
    return min(found)


def bits(result: Any) -> list[bytes]:
    parts = result.to_coords() if hasattr(result, "to_coords") else [result]
    return [np.asarray(part).tobytes() for part in parts]


def reproducibility(call: Call, threads: int) -> str:
    alone, together = on_threads(call, 1), on_threads(call, threads)
    check(together, alone)
    if bits(together) != bits(on_threads(call, threads)):
        return "DIFFER FROM RUN TO RUN"
    return "same" if bits(together) == bits(alone) else "differ by thread count"


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("-i", "--inputs", action="append", help="input names, with commas")
    parser.add_argument("-t", "--threads", type=int, default=2)
    arguments = parser.parse_args()
    threads, sources = arguments.threads, inputs.available(arguments.scale, None)
    chosen = options.select(arguments.inputs or GOAL_INPUTS, [source.name for source in sources])
    heads = f"{'1 thread':>10}{f'{threads} threads':>11}{'speed-up':>10}{'serial':>8}"
    print(f"{'least ms':26}{heads}{'':28}bits")
    for name in options.select(arguments.names or GOAL_WORKLOADS, WORKLOADS):
        workload = WORKLOADS[name]
        for source in sources:
            if source.kind != workload.kind or source.name not in chosen:
                continue
            tensors = with_coiterate.convert(workload, workload.operands(source))
            call = with_coiterate.planned_call(workload, tensors)
            sameness = reproducibility(call, threads)
            calls = {count: partial(on_threads, call, count) for count in (1, threads)}
            times = least_times(calls, rounds=arguments.rounds, seconds=arguments.seconds)
            gain = times[1] / times[threads]
            serial = serial_seconds(call, threads, max(arguments.rounds, 5)) / times[1]
            has_goal = threads == 2 and name in GOAL_WORKLOADS and source.name in GOAL_INPUTS
            missed = [f"{GOAL}"] * (has_goal and gain < GOAL)
            missed += [f"{SERIAL_GOAL:.0%}"] * (serial > SERIAL_GOAL)
            remark = f"MISSED {' and '.join(missed)}" if missed else ""
            figures = f"{1e3 * times[1]:10.2f}{1e3 * times[threads]:11.2f}{gain:10.2f}{serial:8.1%}"
            print(f"{name:16}{source.name:10}{figures}  {remark:26}{sameness}", flush=True)


if __name__ == "__main__":
    main()

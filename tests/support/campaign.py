"""A long run of the property test: python tests/support/campaign.py START COUNT [TIER].

It lists the failures by kind, shortest expression first. With a COUNT of 1 it prints the case as a
program that needs only the package.
"""

import argparse
import faulthandler
import gc
import multiprocessing
import sys
import time
import traceback
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import bound_checks
import random_cases
import result_checks
from random_cases import TIERS, seeds

PATIENCE = 20  # seconds before one case counts as hung
LONGEST_SCRIPT = 5000  # characters


class Failure(NamedTuple):
    seed: int
    kind: str
    detail: str
    text: str
    size: int

    def __str__(self):
        return f"seed {self.seed} ({self.size} numbers): {self.text}\n    {self.detail}"


def failure(case, kind, detail):
    size = sum(array.size for array in case.arrays.values())
    return Failure(case.seed, kind, " ".join(detail.split())[:200], case.text, size)


def check(case, binds):
    return (bound_checks if binds else result_checks).run(case)


def attempt(seed, binds=False):
    """The case's failure, or None."""
    case = random_cases.draw(seed)
    try:
        check(case, binds)
    except result_checks.Mismatch as error:
        return failure(case, error.kind, str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}"
        return failure(case, f"{type(error).__name__} at {place}", str(error))
    return None


def reproducer(seed):
    script = random_cases.draw(seed).script()
    if len(script) <= LONGEST_SCRIPT:
        return script
    return f"# Too long to show; print it with: python tests/support/campaign.py {seed} 1\n"


def report(failures, n_examples=4):
    by_kind = defaultdict(list)
    for found in sorted(failures, key=lambda found: (len(found.text), found.size)):
        by_kind[found.kind].append(found)
    lines = []
    for kind, group in sorted(by_kind.items(), key=lambda item: -len(item[1])):
        lines += [f"{len(group)} x {kind}", *(f"  {found}" for found in group[:n_examples])]
    smallest = min(failures, key=lambda found: found.size + 4 * len(found.text))
    return "\n".join(
        [*lines, "", f"# Seed {smallest.seed}: {smallest.detail}", reproducer(smallest.seed)]
    )


def work(remaining, binds, pipe):
    faulthandler.enable()
    gc.freeze()  # planning makes many objects, and collecting them would take much of the time
    gc.set_threshold(100_000)
    for seed in remaining:
        pipe.send(attempt(seed, binds))


def attempt_in_children(remaining, binds):
    """Yields each case's outcome, so that a crash or a hang costs only its own case."""
    while remaining:
        reader, writer = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.Process(target=work, args=(remaining, binds, writer), daemon=True)
        child.start()
        writer.close()
        try:
            while remaining and reader.poll(PATIENCE):
                yield reader.recv()
                remaining = remaining[1:]
            kind = "hang"
        except EOFError:
            kind = "crash"
        child.kill()
        child.join()
        if remaining:
            yield failure(random_cases.draw(remaining[0]), kind, f"exit code {child.exitcode}")
            remaining = remaining[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("tier", nargs="?", choices=list(TIERS))
    parser.add_argument("--bound", action="store_true", help="bind some operands of each case")
    arguments = parser.parse_args()
    chosen = seeds(arguments.start, arguments.count, arguments.tier)
    if len(chosen) == 1:
        case = random_cases.draw(chosen[0])
        print(case.script(), flush=True)
        check(case, arguments.bound)
        return 0
    began = time.perf_counter()
    failures = []
    for found in filter(None, attempt_in_children(chosen, arguments.bound)):
        print(f"seed {found.seed}: {found.kind}", flush=True)
        failures.append(found)
    if failures:
        print(report(failures))
    print(f"{len(failures)} of {len(chosen)} cases failed, in {time.perf_counter() - began:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

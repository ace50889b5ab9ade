"""The suite's table, and the same figures as JSON."""

import dataclasses
import json
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from bench.contest import OURS, Method, Outcome
from bench.measure import geometric_mean, verdict
from bench.workloads import INPUT_GOAL, SUITE_GOALS, WORKLOADS

DISTRIBUTIONS = {"graphblas": "python-graphblas", "pydata": "sparse"}


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{models[0] if models else platform.machine()}, {os.cpu_count()} CPUs"


def _cell(figure: float | None, unit: float = 1.0) -> str:
    if figure is None:
        return f"{'-':>10}"
    figure /= unit
    return f"{figure:10.{3 if figure < 0.1 else 2 if figure < 10 else 1 if figure < 100 else 0}f}"


class Report:
    """Prints each row as it is measured."""

    def __init__(self, peers: Sequence[str], method: Method, scale: float) -> None:
        self.libraries = [OURS, *peers]
        self.method = method
        self.scale = scale
        self.outcomes: dict[str, list[Outcome]] = {}

    def print_header(self) -> None:
        print(f"{processor()}; threads {self.method.threads}, scale {self.scale:g}; least ms")
        columns = [*self.libraries, "÷scipy", "÷fastest"]
        if self.method.extras:
            columns += ["first", "raw", "extra MB"]
        print(f"{'workload':16}{'input':14}" + "".join(f"{column:>10}" for column in columns))

    def add(self, outcome: Outcome) -> None:
        self.outcomes.setdefault(outcome.workload, []).append(outcome)
        cells = [_cell(outcome.seconds.get(library), 1e-3) for library in self.libraries]
        cells += [_cell(outcome.to_scipy), _cell(outcome.to_fastest)]
        if self.method.extras:
            cells += [_cell(outcome.first_seconds, 1e-3), _cell(outcome.raw_seconds, 1e-3)]
            cells += [_cell(outcome.extra_bytes, 1e6)]
        limit = WORKLOADS[outcome.workload].input_goal
        if limit and self.method.threads == 1 and (outcome.to_scipy or 0) > limit:
            cells.append(f"  ÷scipy {verdict(outcome.to_scipy, limit)}")
        if (outcome.to_fastest or 0) > INPUT_GOAL:
            cells.append(f"  ÷fastest {verdict(outcome.to_fastest, INPUT_GOAL)}")
        print(f"{outcome.workload:16}{outcome.input:14.13}" + "".join(cells), flush=True)
        for library, failure in outcome.failures.items():
            print(f"  FAILED {library}: {failure}")

    def _means(self, workload: str) -> tuple[float | None, float | None]:
        outcomes = self.outcomes[workload]
        return (
            geometric_mean(outcome.to_scipy for outcome in outcomes),
            geometric_mean(outcome.to_fastest for outcome in outcomes),
        )

    def _overall(self) -> tuple[float | None, float | None]:
        to_scipy, to_fastest = zip(*map(self._means, self.outcomes), strict=True)
        return geometric_mean(to_scipy), geometric_mean(to_fastest)

    def _print_means(self, label: str, means: Sequence[float | None], remark: str) -> None:
        width = 14 + 10 * len(self.libraries)
        print(f"{label:16}{'geometric mean':{width}}{''.join(map(_cell, means))}{remark}")

    def print_workload(self, workload: str) -> None:
        means, goal = self._means(workload), WORKLOADS[workload].goal
        judged = goal and means[0] and self.method.threads == 1
        self._print_means(workload, means, f"  ÷scipy {verdict(means[0], goal)}" if judged else "")

    def print_overall(self) -> None:
        means, goal = self._overall(), SUITE_GOALS.get(self.method.threads)
        remark = f"  ÷fastest {verdict(means[1], goal)}" if goal and means[1] else ""
        timed = [row for rows in self.outcomes.values() for row in rows if row.to_fastest]
        n_workloads = len({outcome.workload for outcome in timed})
        self._print_means(f"{n_workloads} of {len(WORKLOADS)}", means, remark)
        if timed:
            worst = max(timed, key=lambda outcome: outcome.to_fastest)
            print(
                f"worst: {worst.workload} on {worst.input}, {worst.to_fastest:.2f} of "
                f"{worst.fastest_peer}; {verdict(worst.to_fastest, INPUT_GOAL)}"
            )

    def write_json(self, path: Path) -> None:
        def ratios(means: Sequence[float | None]) -> dict[str, float | None]:
            return dict(zip(("to_scipy", "to_fastest"), means, strict=True))

        def row(outcome: Outcome) -> dict[str, object]:
            derived = ratios((outcome.to_scipy, outcome.to_fastest))
            return {**dataclasses.asdict(outcome), **derived, "fastest_peer": outcome.fastest_peer}

        workloads = {
            name: {
                "expression": WORKLOADS[name].expression,
                "goal": WORKLOADS[name].goal,
                **ratios(self._means(name)),
                "inputs": [row(outcome) for outcome in outcomes],
            }
            for name, outcomes in self.outcomes.items()
        }
        names = ["numpy", *self.libraries]
        document = {
            "processor": processor(),
            "versions": {name: version(DISTRIBUTIONS.get(name, name)) for name in names},
            "scale": self.scale,
            **self.method._asdict(),
            **ratios(self._overall()),
            "workloads": workloads,
        }
        path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

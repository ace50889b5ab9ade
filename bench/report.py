"""Prints a line for each case and the means of each suite, and writes the same as JSON."""

import json
import os
import platform
from collections import Counter
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from bench.measure import show, verdict
from bench.suites import SUITES, TAGS, Record, by_workload, fastest_peer, mean_ratio, ratio
from bench.workloads import WORKLOADS

LIBRARIES = {"coiterate", "numpy", "scipy", "python-graphblas", "torch", "sparse", "numba"}
PLANNING_GOAL_MS = 50


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{models[0] if models else platform.machine()}, {os.cpu_count()} CPUs"


def print_case(record: Record) -> None:
    if record["outcome"] == "timed":
        peer = fastest_peer(record)
        rest = f"{1e3 * record['ours']:9.3f} ms; {1e3 * record['peers'][peer]:9.3f} ms {peer}"
    else:
        rest = f"{record['outcome'].upper()} {record.get('detail', '')[:120]}"
    for name, peak in record.get("peaks", {}).items():
        rest += f"; {name} {peak / 1e6:.1f} MB" if peak is not None else ""
    figure = f"{ratio(record):.2f}" if ratio(record) else ""
    line = f"{figure:>7}  {record['tag']:9}  {record['name']:44} {rest}"
    print(line, *record.get("plan", "").splitlines(), sep="\n", flush=True)


def _means(records: list[Record]) -> dict[str, float]:
    """Gives the mean against each baseline of the records' suite."""
    means = {name: mean_ratio(records, name) for name in TAGS[records[0]["tag"]].baselines}
    return {name: mean for name, mean in means.items() if mean is not None}


def _print_means(label: str, records: list[Record], remark: str = "") -> None:
    means = "  ".join(f"÷{name} {mean:.2f}" for name, mean in _means(records).items())
    ratios = [ratio(record) for record in records]
    counts = f"loses {sum(r > 1 for r in ratios):2} of {len(ratios):3}, worst {max(ratios):.2f}"
    print(f"{label:16}{means}  {counts}  {remark}".rstrip())


def _by_suite(records: list[Record]) -> dict[str, list[Record]]:
    ran = [record for record in records if record["outcome"] != "skipped"]
    suites = {name: [r for r in ran if r["tag"] in suite.tags] for name, suite in SUITES.items()}
    return {name: found for name, found in suites.items() if found}


def print_summary(records: list[Record]) -> None:
    for name, found in _by_suite(records).items():
        suite = SUITES[name]
        print()
        for workload, rows in by_workload(found).items() if name == "core" else ():
            goal = WORKLOADS[workload].goal
            remark = f"÷scipy {verdict(mean_ratio(rows, 'scipy'), goal)}" if goal else ""
            _print_means(workload, rows, remark)
        for tag in suite.tags:
            if tag != name and (rows := [record for record in found if record["tag"] == tag]):
                _print_means(tag, rows)
        _print_means(name, found, f"÷fastest {verdict(mean_ratio(found), suite.mean_goal)}")
        if suite.worst_goal:
            worst = max(found, key=ratio)
            show(f"the worst, {worst['name']}", ratio(worst), "", suite.worst_goal)
    if planned := [record for record in records if "planning" in record]:
        slowest = max(planned, key=lambda record: record["planning"])
        label = f"the longest planning, of {slowest['name']}"
        show(label, 1e3 * slowest["planning"], "ms", PLANNING_GOAL_MS)
    print(", ".join(f"{n} {kind}" for kind, n in Counter(r["outcome"] for r in records).items()))


def write_json(path: Path, records: list[Record], settings: dict[str, Any]) -> None:
    document = {
        "processor": processor(),
        "versions": {each.name: each.version for each in distributions() if each.name in LIBRARIES},
        **settings,
        "means": {name: _means(found) for name, found in _by_suite(records).items()},
        "cases": [{**record, "ratio": ratio(record)} for record in records],
    }
    path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")

"""The suites that cases belong to, and how their times become one figure."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from bench.measure import geometric_mean

Record: TypeAlias = dict[str, Any]
"""What was measured of one case. bench/README.md lists its keys."""

CAP = 100  # the greatest ratio, which a case also gets if it could not be timed

# Which peers a baseline includes. Its time is that of the fastest of them.
BASELINES: dict[str, Callable[[str], bool]] = {
    "fastest": lambda peer: True,
    "scipy": lambda peer: library_of(peer) == "scipy",
    "numba": lambda peer: library_of(peer) == "numba",
    "libraries": lambda peer: library_of(peer) != "numba",
}


class Suite(NamedTuple):
    tags: tuple[str, ...]
    baselines: tuple[str, ...]
    mean_goal: float  # of our time ÷ the fastest peer's
    worst_goal: float | None = None


SUITES = {
    "core": Suite(("core",), ("fastest", "scipy"), mean_goal=0.5, worst_goal=1.2),
    "field": Suite(
        ("operands", "planner", "kernels", "language", "gradients", "arrays"),
        ("fastest",),
        mean_goal=0.62,
    ),
    "several": Suite(("several",), ("fastest",), mean_goal=0.7, worst_goal=1.3),
    "bound": Suite(("bound",), ("fastest",), mean_goal=0.4, worst_goal=0.9),
    "training": Suite(("training",), ("fastest",), mean_goal=0.45, worst_goal=1),
    "loops": Suite(("loops",), ("fastest", "numba", "libraries"), mean_goal=0.8, worst_goal=1.5),
}
TAGS = {tag: suite for suite in SUITES.values() for tag in suite.tags}


def library_of(peer: str) -> str:
    return peer.partition(":")[0]


def baselines_of(tag: str) -> dict[str, Callable[[str], bool]]:
    return {name: BASELINES[name] for name in TAGS[tag].baselines}


def fastest_peer(record: Record) -> str:
    return min(record["peers"], key=record["peers"].get)


def ratio(record: Record, baseline: str = "fastest") -> float | None:
    """Gives our time ÷ the baseline's, or None if the case has no such peer."""
    if record["outcome"] != "timed":
        return None if record["outcome"] == "skipped" else CAP
    times = [time for peer, time in record["peers"].items() if BASELINES[baseline](peer)]
    return min(record["ours"] / min(times), CAP) if times else None


def by_workload(records: Iterable[Record]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record["workload"]].append(record)
    return groups


def mean_ratio(records: Iterable[Record], baseline: str = "fastest") -> float | None:
    """Gives the geometric mean, over the workloads, of each one's geometric mean over its cases."""
    return geometric_mean(
        geometric_mean(ratio(record, baseline) for record in group)
        for group in by_workload(records).values()
    )

"""One workload on one input: check every contender, then time them in turn."""

import json
import subprocess
import sys
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from scipy.sparse import issparse

from bench.inputs import ROOT, Entries, Input
from bench.libraries import with_coiterate
from bench.measure import Call, check, least_times, n_bytes, peak_bytes
from bench.workloads import Operands, Workload

OURS = "coiterate"
RAW = "raw"
HOPELESS = 3  # a route this many times slower than one that it must beat gets no more turns

Contender: TypeAlias = tuple[str, str]
"""A library and one of its routes."""


class Method(NamedTuple):
    threads: int
    rounds: int
    seconds: float
    extras: bool


@dataclass
class Outcome:
    workload: str
    input: str
    n_entries: int
    seconds: dict[str, float] = field(default_factory=dict)  # by library, as are the next three
    routes: dict[str, str] = field(default_factory=dict)
    peak_bytes: dict[str, int | None] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    raw_seconds: float | None = None
    first_seconds: float | None = None
    extra_bytes: int | None = None  # our peak, less the result

    @property
    def fastest_peer(self) -> str:
        return min(self.seconds.keys() - {OURS}, key=self.seconds.__getitem__)

    @property
    def to_scipy(self) -> float | None:
        return self._ratio("scipy")

    @property
    def to_fastest(self) -> float | None:
        return self._ratio(self.fastest_peer)

    def _ratio(self, peer: str) -> float | None:
        return self.seconds[OURS] / self.seconds[peer] if OURS in self.seconds else None


def _count_entries(operands: Operands) -> int:
    first = next(iter(operands.values()))
    return len(first.values) if isinstance(first, Entries) else first.nnz


def _checked_calls(
    workload: Workload,
    operands: Operands,
    peers: dict[str, ModuleType],
    extras: bool,
    outcome: Outcome,
) -> dict[Contender, Call]:
    """The routes that agree with SciPy's first. Running each once also warms it up."""
    calls: dict[Contender, Call] = {}
    expected: Any = None
    for library, peer in peers.items():
        offer = getattr(peer, workload.name, None)
        if offer is None or outcome.n_entries > getattr(peer, "MAX_ENTRIES", outcome.n_entries):
            continue
        converted = {name: peer.convert(operand) for name, operand in operands.items()}
        for route, call in offer(**converted).items():
            try:
                result = peer.read(call())
                expected = result if expected is None else expected
                check(result, expected)
                calls[library, route] = call
            except Exception as error:
                if expected is None:
                    raise
                outcome.failures[library] = f"{route}: {type(error).__name__}: {error}"
    try:
        # Copies, so that no contender finds its operands in cache from the turn before.
        own = {name: held.copy() if issparse(held) else held for name, held in operands.items()}
        ours = {
            "plan": with_coiterate.planned_call(workload, with_coiterate.convert(workload, own))
        }
        if extras and (raw := with_coiterate.raw_call(workload, own)):
            ours[RAW] = raw
        for route, call in ours.items():
            check(call(), expected)
            calls[OURS, route] = call
    except Exception as error:
        outcome.failures[OURS] = f"{type(error).__name__}: {error}"
    return calls


def _hopeless(contender: Contender, times: dict[Contender, float]) -> bool:
    """SciPy's best route always runs on, since goals are set against it."""
    library = contender[0]
    if library == OURS:
        return False
    rivals = {"scipy"} if library == "scipy" else {name for name, _ in times} - {OURS}
    return times[contender] > HOPELESS * min(times[key] for key in times if key[0] in rivals)


def _first_call(workload: Workload, source: Input, threads: int) -> float:
    job = json.dumps([workload.name, source, threads])
    return float(subprocess.check_output([sys.executable, "-m", "bench.first_call", job], cwd=ROOT))


def contest(
    workload: Workload, source: Input, peers: dict[str, ModuleType], method: Method
) -> Outcome:
    """`peers` starts with SciPy."""
    operands = workload.operands(source)
    outcome = Outcome(workload.name, source.name, _count_entries(operands))
    calls = _checked_calls(workload, operands, peers, method.extras, outcome)
    times = least_times(
        calls,
        rounds=method.rounds,
        seconds=method.seconds,
        pause=method.threads > 1,
        hopeless=_hopeless,
    )
    outcome.raw_seconds = times.pop((OURS, RAW), None)
    for library, route in sorted(times, key=times.__getitem__, reverse=True):
        outcome.seconds[library], outcome.routes[library] = times[library, route], route
    if method.extras and OURS in outcome.seconds:
        for library in {"scipy", outcome.fastest_peer}:
            outcome.peak_bytes[library] = peak_bytes(calls[library, outcome.routes[library]])[1]
        result, peak = peak_bytes(calls[OURS, outcome.routes[OURS]])
        outcome.peak_bytes[OURS] = peak
        outcome.extra_bytes = None if peak is None else max(0, peak - n_bytes(result))
        del result, calls
        outcome.first_seconds = _first_call(workload, source, method.threads)
    return outcome

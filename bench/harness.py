"""How a case is declared, and how it is checked and timed in a process of its own."""

import functools
import gc
import json
import os
import signal
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp

import coiterate as co
from bench.fingerprints import agree, fingerprints
from bench.measure import Call, least_times, peak_bytes
from bench.suites import CAP, TAGS, Record, baselines_of, library_of

OURS = "coiterate"
HOPELESS = 3  # a peer this many times slower than its rivals gets no more turns
MAX_BYTES = 2 << 30
LARGE_BLOCK = 31 << 20  # just under the most that glibc learns to keep
# CPU seconds: for the set-up or the repeats, and the least and most for our first call.
STAGE_LIMIT, SHORTEST_LIMIT, LONGEST_LIMIT = 60, 2, 15


def _waiting(call: Call) -> Call:
    """Makes a call of GraphBLAS finish its result, whose sorting it would otherwise put off."""

    def finished() -> Any:
        result = call()
        for part in result if isinstance(result, tuple) else (result,):
            if hasattr(part, "wait"):
                part.wait()
        return result

    return finished


class Race:
    """Our call and its peers. `arrange` puts a peer's result in our layout, and is not timed.

    A peer is named after its library. If a library has several routes, name each `library: route`.
    """

    def __init__(
        self,
        ours: Call,
        /,
        arrange: Callable[[Any], Any] = lambda result: result,
        tolerance: float | None = None,
        **peers: Call,
    ) -> None:
        self.ours, self.arrange, self.tolerance = ours, arrange, tolerance
        self.peers = {
            name: _waiting(call) if library_of(name) == "graphblas" else call
            for name, call in peers.items()
        }


class Planned:
    """A call that is planned once, with its SciPy operands made Tensors beforehand."""

    def __init__(self, expression: str, /, **names: Any) -> None:
        self.expression = expression
        self.names = {
            key: co.astensor(item) if sp.issparse(item) else item for key, item in names.items()
        }

    def keywords(self) -> dict[str, Any]:
        """Gives the keywords of one call. A subclass can make them anew each time."""
        return self.names

    @functools.cached_property
    def plan(self) -> co.Plan:
        return co.plan(self.expression, **self.keywords())

    def __call__(self) -> Any:
        return self.plan(**self.keywords())


class Bound(Planned):
    """A call of a plan that is bound to the operands in `fixed`.

    Each call is passed `given`: the other operands, and any new values for fixed ones. `choices`
    are the formats and extents that only planning takes.
    """

    def __init__(
        self, expression: str, /, fixed: dict[str, Any], given: dict[str, Any], **choices: Any
    ) -> None:
        super().__init__(expression, **(given | fixed), **choices)
        self.fixed, self.given = fixed, given
        self.operands = {name: self.names[name] for name in given | fixed}  # of an unbound call

    @functools.cached_property
    def bound_plan(self) -> co.Plan:
        return self.plan.bind(**self.fixed)

    def __call__(self) -> Any:
        return self.bound_plan(**self.given)


Builder: TypeAlias = Callable[..., Race]


class Case(NamedTuple):
    name: str
    tag: str
    build: Builder
    workload: str  # cases of the same workload count as one in a mean


CASES: dict[str, Case] = {}


def case(tag: str, variant: str | None = None, /, **arguments: Any) -> Callable[[Builder], Builder]:
    """Declares the case `module.function.variant`, whose function takes `arguments`."""
    assert tag in TAGS, tag

    def declare(build: Builder) -> Builder:
        module = build.__module__.rpartition(".")[2]
        name = ".".join(filter(None, (module, build.__name__, variant)))
        assert name not in CASES, name
        CASES[name] = Case(name, tag, functools.partial(build, **arguments), workload=name)
        return build

    return declare


class Method(NamedTuple):
    threads: int
    rounds: int
    seconds: float
    scale: float  # larger inputs get larger limits
    explain: bool
    memory: bool


def _cpu_time(call: Call) -> tuple[float, Any]:
    # process_time moves only in ticks while a CPU timer is armed.
    start = time.thread_time()
    result = call()
    return time.thread_time() - start, result


def _is_hopeless(tag: str, name: str, times: dict[str, float]) -> bool:
    """Tells whether a peer is far from the fastest in every baseline that it belongs to."""
    peers = times.keys() - {OURS}
    return name in peers and all(
        times[name] > HOPELESS * min(times[peer] for peer in peers if includes(peer))
        for includes in baselines_of(tag).values()
        if includes(name)
    )


def _measure(case: Case, method: Method, report: Callable[..., None]) -> None:
    """Checks and times a case. It reports as it goes, since it may be stopped at any point."""

    def allow(seconds: float) -> None:
        signal.setitimer(signal.ITIMER_PROF, seconds * max(1, method.scale))

    # Until it has freed a large block, glibc hands freed memory back to the system, and every
    # temporary then pays for page faults that it would not in a program that has run for a while.
    np.empty(LARGE_BLOCK, np.uint8)
    allow(STAGE_LIMIT)
    race = case.build()
    first_times, expected = {}, {}
    for name, peer in race.peers.items():
        first_times[name], result = _cpu_time(peer)
        expected[name] = fingerprints(race.arrange(result))
    report(peers=first_times)

    allow(min(max(CAP * min(first_times.values()), SHORTEST_LIMIT), LONGEST_LIMIT))
    if isinstance(race.ours, Planned):
        report(expression=race.ours.expression)
        planning, plan = _cpu_time(lambda: race.ours.plan)
        report(planning=planning)
        if method.explain:
            report(plan=plan.explain())
    first_time, result = _cpu_time(race.ours)
    allow(STAGE_LIMIT)
    if method.explain and isinstance(race.ours, Bound):
        report(plan=race.ours.bound_plan.explain())  # with what the first call has recorded
    found = fingerprints(result)
    del result
    if wrong := [name for name in race.peers if not agree(found, expected[name], race.tolerance)]:
        report(outcome="mismatch", detail=f"differs from {', '.join(wrong)}")
        return

    calls = {OURS: race.ours, **race.peers}
    if method.memory:
        report(peaks={name: peak_bytes(call)[1] for name, call in calls.items()})
    times = least_times(
        calls,
        rounds=1 if first_time > 1 else method.rounds,
        seconds=method.seconds,
        pause=method.threads > 1,
        hopeless=functools.partial(_is_hopeless, case.tag),
    )
    report(outcome="timed", ours=times.pop(OURS), peers=times)


def run(case: Case, method: Method) -> Record:
    """Measures a case in a forked child, so that a crash or a hang costs only that case."""
    gc.freeze()
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:

        def report(**fields: Any) -> None:
            os.write(writing, json.dumps(fields).encode() + b"\n")

        try:
            warnings.simplefilter("ignore")
            with co.config(threads=method.threads, max_bytes=int(MAX_BYTES * max(1, method.scale))):
                _measure(case, method, report)
        except FileNotFoundError as error:
            report(outcome="skipped", detail=str(error))
        except Exception as error:
            report(detail=f"{type(error).__name__}: {' '.join(str(error).split())}")
        finally:
            os._exit(0)

    os.close(writing)
    record = {"name": case.name, "tag": case.tag, "workload": case.workload, "outcome": "failed"}
    with os.fdopen(reading) as reports:
        for text in reports:
            record.update(json.loads(text))
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGPROF:
        record.update(outcome="stopped", detail="at the CPU limit")
    elif code:
        record.update(detail=f"the child ended with status {code}")
    if "peers" not in record and record["outcome"] != "skipped":
        record.update(outcome="broken", detail=f"in the set-up or a peer: {record.get('detail')}")
    return record

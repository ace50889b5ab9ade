"""Arranges the steps of one or more programs so that each operand is walked as seldom as can be.

A step that repeats an earlier one is dropped. Steps that walk the same operand in the same order,
and do not need each other's results, become one *pass*:

    step 1: for i, j in X: s[j] += X[i,j]           steps 1, 2: for i, j in X:
    step 2: for i, j in X: q[j] += X[i,j]**2   ->       s[j] += X[i,j]; q[j] += X[i,j]**2

Whether two loops are the same depends on their extents, so this follows the planning of programs,
and is done again when other extents turn out equal.
"""

import graphlib
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coiterate.planner.program.checks import IN_RANGE
from coiterate.planner.program.inspection import is_part, parts_under, tensors_under
from coiterate.planner.program.loops import (
    ConstantSlot,
    Fibers,
    Loop,
    Occupied,
    Sink,
    SizeSlot,
    StoppingReduce,
    TensorSlot,
    TiledFibers,
    Total,
)
from coiterate.planner.program.sharing import Signatures, run_together
from coiterate.planner.program.steps import RESULT, Copy, Program, Run
from coiterate.planner.records import record


class Pass(NamedTuple):
    """One run of the driver, whose sink makes the tensors of all these steps."""

    runs: tuple[Run, ...]
    sink: Sink


class Origin(NamedTuple):
    """Where a step comes from."""

    program: int
    number: int  # among the steps of all the programs, from 1


@record
class Passes:
    """The steps of some programs, as they run.

    Its sizes, constants and tensors are those of the first program, then the second's, and so on.
    """

    programs: tuple[Program, ...]
    steps: tuple[Copy | Pass, ...]
    operands: tuple[tuple[str, TensorSlot], ...]
    labels: tuple[str, ...]  # of the tensors
    results: tuple[TensorSlot, ...]  # of each program
    origins: Mapping[TensorSlot, Origin]  # by the tensor that a step makes

    def count_loops(self) -> int:
        """Counts the loops of all the passes."""
        sinks = [step.sink for step in self.steps if isinstance(step, Pass)]
        return sum(isinstance(part, Loop) for sink in sinks for part in parts_under(sink))


def one_by_one(program: Program) -> Passes:
    """Gives each of a program's steps a pass of its own."""
    return Passes(
        programs=(program,),
        steps=tuple(as_pass([step]) for step in program.steps),
        operands=program.operands,
        labels=program.labels,
        results=(RESULT,),
        origins={step.target: Origin(0, n) for n, step in enumerate(program.steps, 1)},
    )


def share_passes(
    programs: tuple[Program, ...],
    same_size: tuple[int, ...],
    same_constant: tuple[int, ...],
    may_share: bool,
) -> Passes:
    """Gives the passes that run all these programs, whose operands of one name are one tensor.

    `same_size` has, for each size of each program in turn, the place of the first that is equal
    to it. `same_constant` does likewise. Tests switch `may_share` off, and compare.
    """
    signatures, operands, labels = Signatures(), dict[str, TensorSlot](), list[str]()
    steps: list[Copy | Run] = []
    origins: dict[TensorSlot, Origin] = {}
    made_by: dict[Hashable, TensorSlot] = {}
    results, n_steps = [], 0
    for owner, program in enumerate(programs):
        tensors = list(range(len(labels), len(labels) + len(program.labels)))
        for name, slot in program.operands:
            tensors[slot] = operands.setdefault(name, TensorSlot(tensors[slot]))
        numbers = list(range(n_steps, n_steps + len(program.steps) + 1))
        renumbering = _Renumbering(same_size, same_constant, tensors, numbers)
        for n, own in enumerate(program.steps, 1):
            step, is_result = renumbering.apply(own), own.target == RESULT
            work = _work_of(step, signatures)
            if work in made_by and not is_result:  # each result needs values of its own
                tensors[own.target], numbers[n] = made_by[work], origins[made_by[work]].number
                continue
            if not (is_result and (program.accumulates or program.updates)):
                made_by[work] = step.target
            origins[step.target] = Origin(owner, numbers[n])
            steps.append(step)
        results.append(TensorSlot(tensors[RESULT]))
        labels += map(renumbering.relabel, program.labels)
        same_size = same_size[len(program.sizes) :]
        same_constant = same_constant[len(program.constants) :]
        n_steps += len(program.steps)
    groups = _group_steps(steps, signatures) if may_share else [[step] for step in steps]
    if len(programs) == 1 and len(groups) == n_steps:
        return one_by_one(programs[0])  # whose nodes may have been built already
    return Passes(
        programs=programs,
        steps=tuple(as_pass(group, signatures) for group in groups),
        operands=tuple(operands.items()),
        labels=tuple(labels),
        results=tuple(results),
        origins=origins,
    )


class _Renumbering:
    """Moves the steps of one program to the slots and step numbers of the passes."""

    def __init__(
        self,
        sizes: Sequence[int],
        constants: Sequence[int],
        tensors: Sequence[int],
        numbers: Sequence[int],
    ) -> None:
        self.slots = {SizeSlot: sizes, ConstantSlot: constants, TensorSlot: tensors}
        self.numbers = numbers
        self.moved: dict[Any, Any] = {}

    def apply(self, item: Any) -> Any:
        """Gives a step, a part or the value of a field, with its new slots."""
        kind = type(item)
        if kind in self.slots:
            return kind(self.slots[kind][item])
        if isinstance(item, tuple):
            return getattr(kind, "_make", tuple)(map(self.apply, item))
        if not is_part(item):
            return self.relabel(item) if kind is str else item
        if item not in self.moved:
            names = item.__dataclass_fields__
            values = map(self.apply, [getattr(item, name) for name in names])
            self.moved[item] = replace(item, **dict(zip(names, values, strict=True)))
        return self.moved[item]

    def relabel(self, label: str) -> str:
        """Renames a temporary or a copy, such as `#2` or `A#1`, after the step that makes it."""
        return re.sub(r"#(\d+)", lambda found: f"#{self.numbers[int(found[1])]}", label)


def _work_of(step: Copy | Run, signatures: Signatures) -> Hashable:
    """Gives a key that is equal for steps which make the same tensor."""
    if isinstance(step, Copy):
        return step.source, step.layout, step.dimensions
    result = step.layout, step.shape, step.dtype, step.initial, step.pattern
    return signatures.of(step.sink), *result, step.checks, step.most_doubts


def _group_steps(steps: Sequence[Copy | Run], signatures: Signatures) -> list[list[Copy | Run]]:
    """Puts each step in the first pass that suits it, and orders the passes by what they need."""
    groups: list[list[Copy | Run]] = []
    needs: dict[int, set[int]] = {}  # by group: the groups whose tensors it reads
    group_of: dict[TensorSlot, int] = {}
    for step in steps:
        read, written = tensors_read(step), tensors_written(step)
        own = {group_of[tensor] for tensor in read if tensor in group_of}
        earlier = list(own)
        for n in earlier:
            earlier += needs[n].difference(earlier)
        suitable = (
            n
            for n, group in enumerate(groups)
            if n not in earlier and any(_can_share(step, other, signatures) for other in group)
        )
        if (chosen := next(suitable, len(groups))) == len(groups):
            groups.append([])
        groups[chosen].append(step)
        needs.setdefault(chosen, set()).update(own)
        group_of |= dict.fromkeys(written, chosen)
    order, sorter = list[int](), graphlib.TopologicalSorter(needs)
    sorter.prepare()
    ready: list[int] = []
    while sorter.is_active():  # as early as they were listed, since a check may end the call
        ready = sorted([*ready, *sorter.get_ready()])
        order.append(ready.pop(0))
        sorter.done(order[-1])
    return [groups[n] for n in order]


def steps_of(work: Copy | Pass) -> Sequence[Copy | Run]:
    """Gives the steps that one pass runs."""
    return work.runs if isinstance(work, Pass) else [work]


def tensors_written(step: Copy | Run) -> list[TensorSlot]:
    """Gives a step's target, and its marks if it has any."""
    marks = getattr(step.sink, "marks", None) if isinstance(step, Run) else None
    return [step.target, *([marks.tensor] if marks else [])]


def tensors_read(step: Copy | Run) -> set[TensorSlot]:
    """Gives all the tensors that a step needs."""
    return {*patterns_read(step), *(tensors_under(step.sink) if isinstance(step, Run) else ())}


def patterns_read(step: Copy | Run) -> set[TensorSlot]:
    """Gives the tensors of which a step needs more than the values."""
    if isinstance(step, Copy):
        return {step.source}
    walks = [p for p in parts_under(step.sink) if isinstance(p, Fibers | TiledFibers | Occupied)]
    counted = [tensor for claim in step.short_sums for _, tensor, _ in claim.crowds]
    others = step.pattern, step.division.guide if step.division else None
    return {*(walk.operand for walk in walks), *counted, *(n for n in others if n is not None)}


def _can_share(one: Copy | Run, other: Copy | Run, signatures: Signatures) -> bool:
    """Tells whether two steps can run in one pass, with the same tasks, and would gain by it."""
    if not (isinstance(one, Run) and isinstance(other, Run)):
        return False
    if any(not run.sink.loops or _must_run_alone(run.sink) for run in (one, other)):
        return False

    def outer_loops(run: Run) -> Hashable:
        cut = run.division and (run.division.extent, run.division.grain, run.division.depth)
        loops = run.sink.loops[: run.division.depth + 1 if run.division else 1]
        # The processor's flags do not say which step raised them.
        return cut, signatures.of(loops), run.checks.intersection(IN_RANGE)

    def reads(run: Run) -> set[Hashable]:
        return {signatures.of(part) for part in parts_under(run.sink) if hasattr(part, "operand")}

    return outer_loops(one) == outer_loops(other) and not reads(one).isdisjoint(reads(other))


def _must_run_alone(sink: Sink) -> bool:
    """Tells whether a sink leaves its first loop early, or writes marks beside its result."""
    stops = isinstance(sink, Total) and isinstance(sink.values, StoppingReduce)
    return stops or getattr(sink, "marks", None) is not None


def as_pass(steps: Sequence[Copy | Run], signatures: Signatures | None = None) -> Copy | Pass:
    """Gives the pass that runs some steps, or the step itself if it is a copy."""
    if isinstance(steps[0], Copy):
        return steps[0]
    runs = tuple(step for step in steps if isinstance(step, Run))
    sinks = [run.sink for run in runs]
    return Pass(runs, run_together(sinks, signatures or Signatures()) if sinks[1:] else sinks[0])

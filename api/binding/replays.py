"""Splits a call's steps into the work that a bound plan does once, and the passes that are left.

It goes through the steps in order, during the first call that has them:

- A step that reads only fixed tensors is run, and what it makes is fixed too.
- A step whose loops have fixed lanes is recorded, and passes over the recording take its place.
- Any other is left as it is. If its pattern is fixed, its results still share the first one's.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from coiterate.binding.copies import Moves, moves_of
from coiterate.binding.recorder import Recorder, Unrecordable
from coiterate.binding.sinks import REPLAYED_LANE, StepReplay, flat_step
from coiterate.binding.slots import Slots, is_sparse, values_of
from coiterate.engine.execution import n_bytes_of, run_pass
from coiterate.engine.operands import buffers_of
from coiterate.engine.recipe import Kept, Prepared, Steps
from coiterate.engine.skew import is_short
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.lowering.positions import POSITION
from coiterate.planner.program import loops as part
from coiterate.planner.program.checks import NO_CHECKS, Check, FailedCheck
from coiterate.planner.program.estimates import memory
from coiterate.planner.program.fixed_parts import FixedParts
from coiterate.planner.program.inspection import parts_under, tensors_under
from coiterate.planner.program.loops import TensorSlot
from coiterate.planner.program.passes import (
    Pass,
    Passes,
    as_pass,
    patterns_read,
    steps_of,
    tensors_read,
    tensors_written,
)
from coiterate.planner.program.replay import SliceReduce
from coiterate.planner.program.steps import Copy, Division, Run
from coiterate.steps.outputs import CallState
from coiterate.steps.runners import Runner
from coiterate.storage.data import Array, Storage

# A recording that is much larger than the tensors of its step takes longer to read than to redo.
MOST_GROWTH = 2
SMALL_RECORDING = 4096  # bytes, which any step may keep
RECORDING_BYTES = 64  # that a lane takes while it is being recorded, at most
MOST_LANES = 1 << 30  # so that their numbers fit an int32, with padding


class Replay(NamedTuple):
    """What is left of some programs' passes, with all that those read beside the operands."""

    passes: Passes
    sizes: tuple[int, ...]
    kept: Kept
    inputs: str  # which calls it serves, in words
    notes: tuple[str, ...]  # what became of each step, as `explain` shows it


class Fixed(NamedTuple):
    """The slots of what is the same in every call."""

    patterns: set[TensorSlot]
    tensors: set[TensorSlot]
    constants: set[int]


class ReplayBuilder:
    """Makes the replay of one call's steps. It raises `FailedCheck` if every call would."""

    def __init__(
        self,
        steps: Steps,
        programs: Sequence[Prepared],
        state: CallState,
        fixed: Fixed,
        share: Callable[[Storage], Storage],
    ) -> None:
        """`share` gives the pattern to keep for a result, which may be an equal, earlier one."""
        self.steps, self.programs, self.state, self.share = steps, programs, state, share
        self.slots, self.fixed = Slots(state, steps.passes.labels, steps.sizes), fixed
        self.n_constants, self.parts = len(state.constants), FixedParts(*fixed)
        # Slots are added at the end, so the result's can no longer be counted from there.
        n_tensors = len(steps.passes.labels)
        self.results = [TensorSlot(slot % n_tensors) for slot in steps.passes.results]
        self.origins = {TensorSlot(k % n_tensors): v for k, v in steps.passes.origins.items()}
        self.original = [
            [step._replace(target=TensorSlot(step.target % n_tensors)) for step in steps_of(work)]
            for work in steps.passes.steps
        ]
        self.left: list[list[Copy | Run]] = []  # the steps of each pass
        self.patterns: dict[TensorSlot, Storage] = {}
        self.notes: list[str] = []
        self.is_read = {slot for work in self.original for s in work for slot in tensors_read(s)}

    @property
    def passes(self) -> Passes:
        """The planned passes, with the tensors and the results that there are so far."""
        labels, results = tuple(self.slots.labels), tuple(self.results)
        return replace(self.steps.passes, labels=labels, results=results, origins=self.origins)

    def build(self) -> Replay:
        for work in self.original:
            unchanged = [step for step in map(self.add_step, work) if step is not None]
            self.left += [unchanged] * bool(unchanged)
        for number in range(len(self.results)):
            self.add_result(number)
        return self.finished()

    # Steps.

    def add_step(self, step: Copy | Run) -> Copy | Run | None:
        """Does a step's work now, or adds its replay; or else gives it, to be run in each call."""
        program = self.programs[self.origins[step.target].program].program
        is_result = step.target in self.results
        if is_result and program.updates:
            return step
        accumulates = is_result and program.accumulates
        if isinstance(step, Run):
            step = self.without_fixed_counts(step)
        if self.is_fixed(step) and not accumulates:
            self.run(step)
            self.fixed.tensors.update(tensors_written(step))
            self.fixed.patterns.update(tensors_written(step))
            self.note(step, "ran once")
            return None
        try:
            if isinstance(step, Copy):
                return self.add_copy(step)
            return self.add_run(step, accumulates)
        except (Unrecordable, FailedCheck, MemoryError, RecursionError, ValueError) as error:
            # What fails for this call's values fails again when the step runs, in its own words.
            self.note(step, f"is not recorded, since {_reason_for(error)}")
            if step.target in self.patterns and isinstance(step, Run) and step.pattern is not None:
                return flat_step(step, self.slots.size(self.slots.n_items(step.target)))
            return step

    def is_fixed(self, step: Copy | Run) -> bool:
        """Tells whether a step makes the same tensor in every call, and can be run now."""
        if any(self.state.buffers[slot] is None for slot in tensors_read(step)):
            return False
        if isinstance(step, Copy):
            return step.source in self.fixed.tensors and self.fill_of(step) is not None
        has_fixed_initial = step.initial is None or step.initial in self.fixed.constants
        is_same = has_fixed_initial and not step.short_sums and self.parts.values(step.sink)
        # One that only asks where new values are present would still compute them, and may fail.
        return is_same and (not step.checks or tensors_under(step.sink) <= self.fixed.tensors)

    def without_fixed_counts(self, step: Run) -> Run:
        """Confirms now that a step's sums are short, where that depends only on what is fixed."""
        owner, left = self.origins[step.target].program, []
        for claim in step.short_sums:
            if not all(self.has_fixed_coordinates(slot) for _, slot, _ in claim.crowds):
                left.append(claim)
            elif not is_short(claim, self.state, self.programs[owner].arguments):
                raise FailedCheck(Check.SHORT_SUMS, programs=[owner])
        return step._replace(short_sums=tuple(left))

    def has_fixed_coordinates(self, slot: TensorSlot) -> bool:
        """Tells whether a sparse tensor's pattern is fixed, or an index array's values are."""
        has_levels = is_sparse(self.state.storages[slot])
        return slot in (self.fixed.patterns if has_levels else self.fixed.tensors)

    def add_run(self, step: Run, accumulates: bool) -> Run | None:
        """Adds the passes that replay a step, or gives it back if they would gain nothing."""
        is_assembled = isinstance(step.sink, part.Assemble)
        has_pattern = step.pattern in self.fixed.patterns or (
            isinstance(step.sink, part.Assemble) and self.parts.presence(step.sink.values)
        )
        is_dense = not is_assembled and step.pattern is None
        if has_pattern or (is_dense and step.target in self.is_read):
            self.run(step)  # later recordings compute with what it makes
        if has_pattern:
            self.keep_pattern(step.target, self.state.storages[step.target])
        if has_pattern and not is_assembled:
            step = flat_step(step, self.slots.size(self.slots.n_items(step.target)))
        if not (step.sink.loops and self.parts.lanes(step.sink.loops[0])):
            return step
        if step.pattern is not None or (is_assembled and not has_pattern):
            raise Unrecordable("its pattern depends on new values")
        is_replayed = self.record(step, lambda replay: replay.replay(accumulates))
        return None if is_replayed else step

    def add_copy(self, step: Copy) -> Copy | None:
        """Adds the pass that replays a conversion, or gives it back if its pattern is not fixed."""
        source = self.state.storages[step.source]
        if step.source not in self.fixed.patterns or not is_sparse(source) or is_array(step.layout):
            return step
        moves, fill = moves_of(step, self.slots), self.fill_of(step)
        if moves.is_padded and fill is None:
            raise Unrecordable("it is padded with a fill that is not fixed")
        if moves.has_duplicates and source.values.dtype == np.float16:
            raise Unrecordable("it adds duplicates of half precision")
        self.run(step)
        made = self.state.storages[step.target]
        is_last_reader = step.source in self.patterns and step.source not in self.is_read
        if is_last_reader and made.values is source.values:  # only its levels have changed
            self.results[self.results.index(step.target)] = step.source
            self.keep_pattern(step.source, made)
            return None
        self.keep_pattern(step.target, made)
        self.record_moves(step, moves, fill if moves.is_padded else None)
        return None

    def record_moves(self, step: Copy, moves: Moves, padding: np.generic | None) -> None:
        """Adds the pass that moves values as a conversion does, from a step made up to say so."""
        slots, dtype = self.slots, self.state.storages[step.source].values.dtype
        root = part.Loop(
            "", None, None, has_formulas=part.Fusion.FORMULA in self.steps.settings.fused
        )
        loop = part.Loop("", root, part.Universal(slots.size(len(moves.sources))))
        source, target = (part.Position(loop, POSITION, side) for side in range(2))
        values = part.Load(loop, dtype, slots.labels[step.source], step.source, source, fill=None)
        run = Run(
            target=step.target,
            sink=part.Store((loop,), target, values),
            layout=step.layout,
            shape=(),
            dtype=dtype,
            initial=None if padding is None else slots.constant(padding),
            division=None,
            cost=step.cost,
            n_entries=len(moves.pattern.values),
            checks=NO_CHECKS,
        )

        def replay_moves(replay: StepReplay) -> bool:
            replay.recorder.known |= {source: moves.sources, target: moves.targets}
            if moves.has_duplicates:
                zero = slots.constant(dtype.type(0))
                replay.gather(target, values, part.Folding(np.add, dtype, zero, True), False)
            else:
                replay.flatten(run.sink, loop)
            return True

        self.record(flat_step(run, slots.size(len(moves.pattern.values))), replay_moves)

    def record(self, step: Run, build: Callable[[StepReplay], bool]) -> bool:
        """Records a step, and adds the passes that `build` makes if they keep little enough."""
        state, slots = self.state, self.slots
        made = state.storages[step.target]
        n_bytes = sum(self.n_bytes(slot) for slot in tensors_under(step.sink))
        if made is None:
            n_bytes += math.prod(slots.sizes[n] for n in step.shape) * step.dtype.itemsize
        else:
            n_bytes += n_bytes_of(made)
        most_bytes = MOST_GROWTH * n_bytes + SMALL_RECORDING
        if self.steps.settings.forces_rewrites:
            most_bytes = state.bytes_left
        most_lanes = min(most_bytes // 2, state.bytes_left // RECORDING_BYTES, MOST_LANES)
        replay = StepReplay(step, self.parts, Recorder(slots, self.steps, step.checks, most_lanes))
        earlier = set(slots.recorded)
        try:
            if not build(replay):
                return False
            read = {slot for run in replay.passes for slot in tensors_read(run)}
            n_kept = sum(slots.recorded[slot].nbytes for slot in read & slots.recorded.keys())
            if n_kept > min(most_bytes, state.bytes_left // 2):
                raise Unrecordable(f"it would keep {memory(n_kept)}")
            earlier |= read
        finally:
            for slot in slots.recorded.keys() - earlier:
                del slots.recorded[slot]
                state.buffers[slot] = state.storages[slot] = None
        state.bytes_left -= n_kept
        for run in replay.passes:
            self.origins[run.target] = self.origins[step.target]
            self.left.append([run])
        parts = (item for run in replay.passes for item in parts_under(run.sink))
        how = ", with short fibers in slices" * any(isinstance(p, SliceReduce) for p in parts)
        self.note(step, f"replays a recording of {memory(n_kept)}{how}")
        return True

    # Results.

    def add_result(self, number: int) -> None:
        """Has a fixed result copied for each call, and a sparse one's conversion replayed."""
        slot, prepared = self.results[number], self.programs[number]
        made = self.state.storages[slot]
        if slot not in self.fixed.patterns or made is None:
            return
        wanted = prepared.program.layout_in_blocks or prepared.program.layout
        if is_sparse(made) and made.layout != wanted and not is_array(wanted):
            step = Copy(target=self.new_result(number), source=slot, layout=wanted)
            if self.add_step(step) is not None:
                self.results[number] = slot
        if (slot := self.results[number]) in self.fixed.tensors:
            self.add_fresh_copy(slot, self.new_result(number))

    def new_result(self, number: int) -> TensorSlot:
        """Gives a program's result a new slot, for one more step to fill."""
        old = self.results[number]
        self.results[number] = slot = self.slots.tensor(self.slots.labels[old])
        self.origins[slot] = self.origins[old]
        return slot

    def add_fresh_copy(self, source: TensorSlot, target: TensorSlot) -> None:
        """Adds the pass that gives each call values of its own, from those of a fixed result."""
        made, size = self.state.storages[source], self.slots.size
        values = values_of(made, made)
        loop = part.Loop("", part.Loop("", None, None), part.Universal(size(values.size)))
        position = part.Linear(loop, POSITION, size(0), outer=None, scale=size(1), terms=())
        load = part.Load(loop, values.dtype, self.slots.labels[source], source, position, fill=None)
        own = (step for work in self.original for step in work if step.target == source)
        step = Run(
            target=target,
            sink=part.Store((loop,), position, load),
            layout=made.layout if isinstance(made, Storage) else next(own).layout,
            shape=tuple(map(size, made.shape)),
            dtype=values.dtype,
            initial=None,
            division=Division(extent=size(values.size), guide=None, folding=None),
            cost=REPLAYED_LANE * values.size / 2,
            n_entries=values.size,
            checks=NO_CHECKS,
        )
        if is_sparse(made):
            self.keep_pattern(target, made)
            step = flat_step(step, size(values.size))
        self.left.append([step])

    def finished(self) -> Replay:
        """Drops the steps and the tensors that no result needs any longer."""
        needed, walked, left = set(self.results), set(self.results), list[list[Copy | Run]]()
        for work in reversed(self.left):
            steps = [
                step
                for step in work
                if not needed.isdisjoint(tensors_written(step)) or getattr(step, "checks", None)
            ]
            needed.update(slot for step in steps for slot in tensors_read(step))
            walked.update(slot for step in steps for slot in patterns_read(step))
            left[:0] = [steps] * bool(steps)
        state, tensors = self.state, dict[TensorSlot, tuple[Any, Any]]()
        operands = {slot for _, slot in self.passes.operands}
        for slot in needed.intersection([*self.fixed.tensors, *self.slots.recorded]) - operands:
            whole = state.buffers[slot], state.storages[slot]
            tensors[slot] = whole if slot in walked else (values_of(whole[1], whole[0]), None)
        patterns = {slot: made for slot, made in self.patterns.items() if slot in walked}
        for slot in patterns.keys() & self.results:
            patterns[slot] = self.share(patterns[slot])
        new = [name for name, slot in self.passes.operands if slot not in self.fixed.tensors]
        return Replay(
            passes=replace(self.passes, steps=tuple(map(as_pass, left))),
            sizes=tuple(self.slots.sizes),
            kept=Kept(tensors, patterns, state.constants[self.n_constants :]),
            inputs=f"from new values of {', '.join(new)}" if new else "from no new values",
            notes=tuple(self.notes),
        )

    # The state of the call that records.

    def run(self, step: Copy | Run) -> None:
        """Runs a step as it was planned, so that the later ones can read what it makes."""
        if any(self.state.buffers[slot] is None for slot in tensors_read(step)):
            raise Unrecordable("it reads a temporary that could not be made")
        steps = self.steps
        runner: Runner | Copy
        if isinstance(step, Copy):
            runner = step
        else:
            labels, sizes = tuple(self.slots.labels), tuple(self.slots.sizes)
            work = Pass((step,), step.sink)
            runner = Runner(work, labels, sizes, steps.wide, steps.block, steps.settings)
        (made,) = run_pass(runner, self.state, self.passes, self.programs)
        state = self.state
        state.storages[step.target], state.buffers[step.target] = made, buffers_of(made)
        if isinstance(made, Storage):  # an array has been counted already
            state.bytes_left = max(state.bytes_left - n_bytes_of(made), 0)

    def keep_pattern(self, slot: TensorSlot, made: Storage) -> None:
        self.fixed.patterns.add(slot)
        self.patterns[slot] = replace(made, values=np.empty(0, made.values.dtype))

    def fill_of(self, step: Copy) -> np.generic | None:
        """Gives what a copy's dense levels are padded with, or None if that is not fixed."""
        prepared = self.programs[self.origins[step.target].program]
        if step.target not in self.results:
            zero: np.generic = self.state.storages[step.source].values.dtype.type(0)
            return zero
        is_padded = step.layout[-1].dense or any(level.structure for level in step.layout)
        return prepared.fill if prepared.program.fill.known or not is_padded else None

    def n_bytes(self, slot: TensorSlot) -> int:
        """Gives the size of a tensor, or 0 if the call that records has not made it."""
        storage, buffers = self.state.storages[slot], self.state.buffers[slot]
        return 0 if buffers is None else n_bytes_of(buffers if storage is None else storage)

    def note(self, step: Copy | Run, text: str) -> None:
        number, label = self.origins[step.target].number, self.slots.labels[step.target]
        is_planned = step.target < len(self.steps.passes.labels)
        self.notes.append(f"{f'step {number}' if is_planned else 'the last copy'}, {label}, {text}")


def _reason_for(error: Exception) -> str:
    """Says why a step is left as it was planned."""
    if isinstance(error, Unrecordable):
        return str(error)
    return "it would not fit max_bytes" if isinstance(error, MemoryError) else "it failed at first"


def arrays_of(kept: Kept) -> Iterator[Array]:
    """Gives all the arrays that a replay holds."""
    tensors = [
        buffers if storage is None else storage for buffers, storage in kept.tensors.values()
    ]
    for tensor in (*tensors, *kept.patterns.values()):
        yield from buffers_in(tensor)


def buffers_in(tensor: Array | Storage) -> list[Array]:
    if not isinstance(tensor, Storage):
        return [tensor]
    return [
        tensor.values,
        *(array for pair in tensor.levels for array in pair if array is not None),
    ]

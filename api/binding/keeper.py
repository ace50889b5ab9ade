"""Keeps a bound plan's replays, and finds the one for each call."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from coiterate.base.memo import Memo
from coiterate.binding.replays import Fixed, Replay, ReplayBuilder, arrays_of, buffers_in
from coiterate.binding.slots import is_sparse, values_of
from coiterate.binding.snapshots import Snapshot, has_same_pattern, pattern_key
from coiterate.engine.execution import first_state
from coiterate.engine.operands import BoundOperand, Number
from coiterate.engine.recipe import Prepared, Steps
from coiterate.planner.program.checks import FailedCheck
from coiterate.planner.program.loops import TensorSlot
from coiterate.planner.program.steps import Copy
from coiterate.steps.runners import Runner
from coiterate.storage.data import Array, Storage

MOST_SHAPES = 4  # of one program's operands, whose replays are kept
# A call with yet another shape runs unrecorded, until so many have had it. Recording for every
# batch of a new size would cost far more than it saves.
CALLS_TO_REPLACE = 32
LEAST_BLOCK = 16  # lanes, so that a block holds whole steps of a slice


class Outcome(NamedTuple):
    """What came of recording: a replay, a check that every call fails, or neither."""

    replay: Replay | None = None
    failure: tuple[Any, ...] | None = None


class ReplayKeeper:
    """Knows the snapshots of one plan by identity, and all that has been made from them.

    Threads share it without a lock. Two that record at once do the same work, and one's is kept.
    """

    def __init__(self, snapshots: dict[str, Snapshot], scalars: dict[str, Any]) -> None:
        self.snapshots, self.scalars = snapshots, scalars
        storages = [snapshot.tensor._storage for snapshot in snapshots.values()]
        self.values = {id(storage.values) for storage in storages}
        self.bound_patterns = {pattern_key(s): s for s in storages if is_sparse(s)}
        self.result_patterns: dict[Hashable, Storage] = {}
        self.findings: Memo[Hashable, Any] = Memo(256)
        self.outcomes: Memo[Hashable, Memo[Hashable, Outcome]] = Memo(64)  # by program, by shapes
        self.n_unrecorded: Memo[Hashable, int] = Memo(256)
        self.steps: Memo[Hashable, Steps] = Memo(256)

    def has_pattern(self, storage: Storage) -> bool:
        key = pattern_key(storage)
        return key in self.bound_patterns or key in self.result_patterns

    def has_values(self, operand: BoundOperand | Number) -> bool:
        if isinstance(operand, Number) or operand.description.axes is not None:
            return False
        return id(values_of(operand.storage, operand.buffers)) in self.values

    def replay(
        self,
        steps: Steps,
        programs: Sequence[Prepared],
        operands: Sequence[BoundOperand | Number],
        max_bytes: int,
    ) -> tuple[Steps, int]:
        fixed = tuple([self.identity_of(operands[place]) for place, _ in steps.places])
        if (found := self.steps.get((steps, fixed))) is not None:
            return found, max_bytes
        if not any(fixed):
            return steps, max_bytes
        n_bytes = self.nbytes
        replay, failure = self.outcome(steps, programs, operands, fixed, max_bytes)
        if failure:
            raise FailedCheck(*failure)
        if replay is None:
            return steps, max_bytes
        found = self.steps.remember((steps, fixed), _steps_of(replay, steps))
        return found, max(max_bytes - max(self.nbytes - n_bytes, 0), 0)

    def identity_of(self, operand: BoundOperand | Number) -> Hashable:
        """Names a tensor's fixed values by an int, or else its fixed pattern by a tuple."""
        assert isinstance(operand, BoundOperand)
        storage = operand.storage
        if self.has_values(operand):
            return id(values_of(storage, operand.buffers))
        if type(storage) is not Storage or operand.description.axes is not None:
            return None
        return pattern_key(storage) if self.has_pattern(storage) else None

    def outcome(
        self,
        steps: Steps,
        programs: Sequence[Prepared],
        operands: Sequence[BoundOperand | Number],
        identities: tuple[Hashable, ...],
        max_bytes: int,
    ) -> Outcome:
        """Gives what came of recording these steps, and records them if that is yet to be tried."""
        state = first_state(steps, programs, operands, max_bytes)
        fixed = Fixed(patterns=set(), tensors=set(), constants=self.fixed_constants(programs))
        for (_, slot), identity in zip(steps.places, identities, strict=True):
            fixed.patterns.update([TensorSlot(slot)] * bool(identity))
            fixed.tensors.update([TensorSlot(slot)] * isinstance(identity, int))
        program = steps.passes.programs, identities
        constants = [state.constants[slot] for slot in sorted(fixed.constants)]
        shapes = steps.passes, steps.sizes, steps.wide, *constants
        known = self.outcomes.get(program) or self.outcomes.remember(program, Memo(MOST_SHAPES))
        if (found := known.get(shapes)) is not None:
            return found
        if len(known) == MOST_SHAPES:
            n_calls = self.n_unrecorded.pop((program, shapes), 0) + 1
            if n_calls < CALLS_TO_REPLACE:
                self.n_unrecorded.remember((program, shapes), n_calls)
                return Outcome()
            self.steps.clear()  # some of them hold the replay that is about to be forgotten
        try:
            found = Outcome(replay=ReplayBuilder(steps, programs, state, fixed, self.share).build())
        except FailedCheck as failure:
            found = Outcome(failure=(failure.check, failure.programs))
        except (MemoryError, RecursionError):
            found = Outcome()
        return known.remember(shapes, found)

    def fixed_constants(self, programs: Sequence[Prepared]) -> set[int]:
        """Numbers the constants that depend on no scalar but those that are bound."""
        are_fixed = [
            all(kind != "scalar" or name in self.scalars for kind, name, _ in constant.symbols)
            for prepared in programs
            for constant in prepared.program.constants
        ]
        return {slot for slot, is_fixed in enumerate(are_fixed) if is_fixed}

    def share(self, pattern: Storage) -> Storage:
        """Gives the one pattern that is kept for all results with these entries."""
        for known in [*self.bound_patterns.values(), *self.result_patterns.values()]:
            if known.canonical and has_same_pattern(known, pattern):
                return Storage(pattern.layout, pattern.shape, known.levels, pattern.values, True)
        return self.result_patterns.setdefault(pattern_key(pattern), pattern)

    @property
    def replays(self) -> list[Replay]:
        outcomes = [found for known in list(self.outcomes.values()) for found in [*known.values()]]
        return [found.replay for found in outcomes if found.replay]

    @property
    def nbytes(self) -> int:
        """The memory of the snapshots and the replays, in which a shared array counts once."""
        arrays = [array for snapshot in self.snapshots.values() for array in snapshot.arrays]
        arrays += [array for replay in self.replays for array in arrays_of(replay.kept)]
        arrays += [a for pattern in [*self.result_patterns.values()] for a in buffers_in(pattern)]
        return total_bytes(arrays)


def total_bytes(arrays: Iterable[Array]) -> int:
    """Adds up the memory that some arrays keep alive."""
    owners = [array.base if isinstance(array.base, np.ndarray) else array for array in arrays]
    return sum({id(owner): owner.nbytes for owner in owners}.values())


def _steps_of(replay: Replay, planned: Steps) -> Steps:
    """Gives a replay's passes a runner each, for the settings of the steps that it replaces."""
    passes, block = replay.passes, max(planned.block, LEAST_BLOCK)
    runners = [
        work
        if isinstance(work, Copy)
        else Runner(work, passes.labels, replay.sizes, planned.wide, block, planned.settings)
        for work in passes.steps
    ]
    return Steps(
        passes=passes,
        places=planned.places,
        runners=tuple(runners),
        sizes=replay.sizes,
        wide=planned.wide,
        block=block,
        settings=planned.settings,
        kept=replay.kept,
    )

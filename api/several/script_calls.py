"""Runs a script a stage at a time, and leaves its arrays as they were if it is refused."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from coiterate.base.cost_warning import LONG_SWEEP
from coiterate.base.memo import Memo
from coiterate.base.metering import DEFAULT_MAX_BYTES, within_a_chosen_limit
from coiterate.base.settings import SETTINGS
from coiterate.engine import calls
from coiterate.engine.arguments import equalities
from coiterate.engine.cache import prepare
from coiterate.engine.in_place import Operands, overlapping_operands, with_target
from coiterate.engine.keywords import recipe_of
from coiterate.engine.operands import BoundOperand, Number, bind
from coiterate.engine.recipe import Prepared, Recipe, Target
from coiterate.engine.subscripts import checked_recipe
from coiterate.interop.adopt import adopt
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.language.scripts import Script
from coiterate.planner.program.in_place import rehearsal_of
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Program, Run
from coiterate.several.lines import LineText, check_existing, written_names
from coiterate.several.stages import Arrangement, Stages, tensors_of
from coiterate.several.together import run_together
from coiterate.steps.outputs import Existing
from coiterate.storage.arrays import copy_of
from coiterate.storage.data import Array
from coiterate.storage.tensor_data import TensorData

_ARRANGEMENTS: Memo[Any, Arrangement] = Memo(1024)


class LineCall(NamedTuple):
    """One line, ready to run."""

    line: LineText
    recipe: Recipe
    operands: Operands
    target: Target | None
    prepared: Prepared

    @property
    def program(self) -> Program:
        return self.prepared.program

    @property
    def arguments(self) -> Arguments:
        return self.prepared.arguments


@within_a_chosen_limit
def call_script(
    script: Script,
    names: Mapping[str, Any],
    order: tuple[str, ...] | None = None,
    ran: list[Sequence[LineCall]] | None = None,
) -> Any:
    """Gives what a script returns. `order` is the user's, for the loops of all its lines.

    A new sparse result is a bare `TensorData`, for the caller to wrap. The lines that run together
    are appended to `ran`, a stage at a time.
    """
    results = _ScriptCall(script, names, order, ran).run()
    found = tuple([results[name] for name in script.returned])
    return found if script.is_tuple else found[0]


class _ScriptCall(Stages[LineCall]):
    """One call of a script: its operands as they are now, and its results so far."""

    def __init__(
        self,
        script: Script,
        names: Mapping[str, Any],
        order: tuple[str, ...] | None,
        ran: list[Sequence[LineCall]] | None,
    ) -> None:
        super().__init__(script, written_names(script, names))
        self.names, self.order, self.ran = dict(names), order, [] if ran is None else ran
        self.bound: list[dict[str, BoundOperand | Number]] = [{}, {}]  # without skew, and with
        self.scanned: dict[str, int] = {}  # of the index arrays, until a line may have changed one
        self.results: dict[str, Any] = {}
        self.pending: set[str] = set()  # the lines that have yet to run
        self.saved: list[tuple[Array, Array]] = []  # written arrays, with their old values
        if self.written:
            check_existing(script, names)
            self.names |= {script.old_name(k): names[k] for k in self.written if k in names}

    def run(self) -> dict[str, Any]:
        """Gives the result of each line that is stored."""
        self.plan_alone()
        if self.written and self.copy_overlapping_operands():
            self.plan_alone()
        stages, reused = self.arrangement()
        self.pending = set(reused)
        try:
            for stage in stages:
                together = [self.call_of(name, reused[name]) for name in stage.together]
                aside = self.run_together(together) if together else []
                for name in stage.in_place:
                    self.run_in_place(name, reused[name])
                for call, values in aside:
                    self.write_back(call, values)
        except BaseException:
            for array, old in self.saved:
                array[...] = old
            raise
        return self.results

    def arrangement(self) -> Arrangement:
        """Does as `arrange`, once for all the calls that it would treat alike."""
        lines = self.alone.values()
        key: tuple[object, ...] = self.script, self.written, *[c.prepared.template for c in lines]
        for call in lines:
            if not self.alone.keys().isdisjoint(call.line.definitions):
                # Whether a line fits in its definition's stage depends on which sizes are equal.
                sizes = [size for other in lines for size in other.prepared.steps.sizes]
                key += equalities([(other.program, other.arguments) for other in lines], sizes)
                break
        return _ARRANGEMENTS.get(key) or _ARRANGEMENTS.remember(key, self.arrange())

    def plan(self, line: LineText, reused: tuple[str, ...], may_overwrite: bool) -> LineCall:
        """Binds and checks a line's operands, and finds its program."""
        own = line.keywords(self.names)
        for name in self.exact & line.mentions:
            if name not in line.definitions:
                own[name] = self.results[name]
        recipe = recipe_of(line.choices, own)
        recipe = recipe.in_order(self.order).with_operands(reused)
        # A number in place of a reduction would change which entries are absent around it.
        for name in reused:
            own[name] = _at_least_a_vector(self.results[name])
        if not own.keys() >= recipe.name_set:
            raise calls.missing(recipe, own)
        operands = self.bind_all(recipe, own)
        if recipe.assignment.is_indirect:
            recipe = checked_recipe(recipe, own, operands, None if self.results else self.scanned)
        target = None
        if line.name in self.written:
            out = calls.array_to_write(recipe, own)
            recipe, operands, target = with_target(recipe, operands, out)
            if not may_overwrite:
                target = target._replace(direct=False, sharing=None)
        prepared = prepare(recipe, operands, target, SETTINGS.get())
        if target is not None:
            calls.check_cast(recipe, prepared.program.dtype, target.dtype)
        return LineCall(
            line=line, recipe=recipe, operands=operands, target=target, prepared=prepared
        )

    def bind_all(self, recipe: Recipe, values: Mapping[str, Any]) -> Operands:
        """Describes a line's operands. One that no line writes is validated only once."""
        operands, weighs_skew = [], recipe.weighs_skew
        known = self.bound[weighs_skew]
        for name in recipe.names:
            if (bound := known.get(name)) is None:
                bound = bind(name, values[name], weighs_skew)
                if name in self.script.mentions and name not in self.script.lines:
                    known[name] = bound
            operands.append(bound)
        return operands

    def call_of(self, name: str, reused: tuple[str, ...]) -> LineCall:
        """Gives a line as it is to run now."""
        is_as_planned = not reused and self.written.isdisjoint(self.results)
        return self.alone[name] if is_as_planned else self.plan_with(name, reused)

    def copy_overlapping_operands(self) -> bool:
        """Copies each operand that shares memory with another line's array, to keep its values.

        Tells whether there were any. Raises ValueError if two of the written arrays overlap.
        """
        shared: set[str] = set()
        for name in self.written:
            values = _values(self.names[name])
            for other in self.written:
                if other < name and np.shares_memory(values, _values(self.names[other])):
                    raise ValueError(f"the results {other} and {name} share memory")
            for call in self.alone.values():
                if call.line.name != name:
                    shared.update(overlapping_operands(call.recipe, call.operands, name, values))
        shared = shared.intersection(self.script.mentions).difference(self.written)
        for name in shared:
            self.names[name] = _copied(self.names[name])
            for known in self.bound:
                known.pop(name, None)
        return bool(shared)

    def run_together(self, lines: Sequence[LineCall]) -> list[tuple[LineCall, Array]]:
        """Runs some lines as one program. Gives the values of those that have yet to be written."""
        made, lines = run_together(lines, self.copy_to_update)
        self.ran.append(lines)
        for call, result in zip(lines, made, strict=True):
            if call.target is None:
                self.results[call.line.name] = result
                self.pending.remove(call.line.name)
                self.note_finished(call)
        return [(call, values) for call, values in zip(lines, made, strict=True) if call.target]

    def copy_to_update(self, call: LineCall) -> Existing | None:
        """Names the array whose copy a line's last step changes, unless that makes a new one."""
        if call.target is None or not _changes_old_values(call.program, call.target):
            return None
        array = _values(self.names[call.line.name])
        return Existing(array=array, is_folded_into=call.program.accumulates, aside=True)

    def write_back(self, call: LineCall, values: Array) -> None:
        """Moves what a line has computed aside to its array."""
        name = call.line.name
        assert call.target is not None
        array = self.prepare_to_write(name)
        if _changes_old_values(call.program, call.target):
            array[...] = values
        else:
            calls.apply_result(call.recipe, array, values)
        self.results[name] = self.names[name]

    def run_in_place(self, name: str, reused: tuple[str, ...]) -> None:
        """Runs a line that writes straight into its array, as an ordinary call does."""
        call = self.call_of(name, reused)
        assert call.target is not None
        self.prepare_to_write(name)
        calls.write_into(call.recipe, call.operands, call.target, self.names[name])
        self.results[name] = self.names[name]

    def prepare_to_write(self, name: str) -> Array:
        """Gives an array's values, and keeps a copy if a later line reads them or may fail."""
        array, old_name = _values(self.names[name]), self.script.old_name(name)
        self.pending.remove(name)
        if any(old_name in self.final_text(other).mentions for other in self.pending):
            self.names[old_name] = _copied(self.names[name])
        is_limited = SETTINGS.get().max_bytes != DEFAULT_MAX_BYTES
        if any(is_limited or self.may_be_refused(other) for other in self.pending):
            self.saved.append((array, copy_of(array, array.dtype)))
        return array

    def may_be_refused(self, name: str) -> bool:
        """Tells whether a line could still raise, though it has been planned.

        It was planned with the old value of each 0-d array. The new one may take a subscript out of
        bounds, or give another fill than that of the tensor which the line writes to.
        """
        call = self.alone[name]
        numbers = {k for k in self.read_as_written(name) if not _values(self.names[k]).ndim}
        own = tensors_of(call).get(name) if numbers else None
        writes_sparse = own is not None and own.description.strides is None
        return (
            writes_sparse or bool(numbers & call.recipe.scalars.keys()) or _may_raise(call.program)
        )


def _changes_old_values(program: Program, target: Target) -> bool:
    """Tells whether a program's last step needs the array that it writes to, as it was."""
    return program.updates or (program.accumulates and program.dtype == target.dtype)


@lru_cache(maxsize=1024)
def _may_raise(program: Program) -> bool:
    """Tells whether a program could raise once it has begun, with no limit set on its memory.

    A long one might run out of memory even so, or give a warning that the user has made an error.
    """
    if program.cost > LONG_SWEEP or not program.steps:
        return True
    last = program.steps[-1]
    is_converted = not isinstance(last, Run) or last.layout != program.layout
    if is_converted and not (program.updates or is_array(program.layout)):
        return True  # the entries may not fit the format, as when a structured group has too many
    return any(isinstance(step, Run) and rehearsal_of(step.sink, False) for step in program.steps)


def _values(out: Any) -> Array:
    """Gives the buffer that writing to an array or a tensor changes."""
    return out._storage.values if isinstance(out, TensorData) else np.asarray(out)


def _copied(operand: Any) -> Any:
    """Gives an operand with values of its own, and the same format, views and order of entries."""
    if type(operand) is np.ndarray:
        return operand.copy(order="K")
    data = adopt(operand)
    values = data._storage.values.copy(order="K")
    return data._with_values(values, data._fill)


def _at_least_a_vector(result: Any) -> Any:
    return np.reshape(result, 1) if isinstance(result, np.generic) else result

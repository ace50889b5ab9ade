"""Runs a call that is like an earlier one, without looking for its programs and replays again."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from coiterate._runtime.base.operand import ArrayKind
from coiterate._runtime.driver.team import Shortcut
from coiterate.base.cost_warning import LONG_SWEEP
from coiterate.base.metering import unspent_bytes, within_a_chosen_limit
from coiterate.base.settings import SETTINGS, Settings, thread_count
from coiterate.base.user_ufuncs import need_calling_thread
from coiterate.binding.keeper import ReplayKeeper
from coiterate.engine.cache import prepare, with_new_scalars
from coiterate.engine.calls import as_result
from coiterate.engine.execution import confirm_claims, run_passes, with_values
from coiterate.engine.in_place import Operands
from coiterate.engine.operands import BoundOperand, Description, Number, bind
from coiterate.engine.recipe import Prepared, Recipe, Steps
from coiterate.engine.shortcuts import shortcut_for
from coiterate.engine.subscripts import checked_recipe
from coiterate.planner.formats.layouts import is_array
from coiterate.planner.program.checks import FailedCheck
from coiterate.planner.program.loops import TensorSlot
from coiterate.several.script_calls import LineCall, steps_together
from coiterate.steps.runners import Runner

SMALL_SHARE = 16  # of `max_bytes`, within which the arrays of a call need no meter


class Line(NamedTuple):
    """One result of a call, as it was computed."""

    name: str
    recipe: Recipe
    operands: Operands
    prepared: Prepared


Stages: TypeAlias = Sequence[Sequence[Line]]


def stages_of_call(recipe: Recipe, names: Mapping[str, Any]) -> Stages:
    """Gives the one line of an ordinary call, or nothing if that wrote into its result."""
    result = recipe.assignment.result
    if result in names:
        return []
    operands = [bind(name, names[name], recipe.weighs_skew) for name in recipe.names]
    if recipe.assignment.is_indirect:
        recipe = checked_recipe(recipe, names, operands)
    return [[Line(result, recipe, operands, prepare(recipe, operands, None, SETTINGS.get()))]]


def stages_of_script(ran: Sequence[Sequence[LineCall]]) -> Stages:
    """Gives the lines that a script has run together."""
    return [[Line(c.line.name, c.recipe, c.operands, c.prepared) for c in stage] for stage in ran]


class Input(NamedTuple):
    """An operand that a stage takes from the call, or from an earlier stage."""

    place: int
    name: str
    weighs_skew: bool
    kind: object  # its description, or the kind of number that it is
    array_kind: ArrayKind | None  # a quicker way to check it, if it has been a plain array


class Stage(NamedTuple):
    """Lines that run together."""

    names: tuple[str, ...]  # of the operands
    operands: list[Any]  # those that are bound, and None in the places of the inputs
    inputs: tuple[Input, ...]
    results: tuple[tuple[str, TensorSlot], ...]
    recipes: tuple[Recipe, ...]
    programs: list[Prepared]
    has_new_scalars: bool
    steps: Steps
    shortcut: Shortcut | None
    constants: list[bytes]
    is_plain: bool  # its shortcut needs no new constants, and gives its results as they are


class Repeat:
    """The stages of one call of a bound plan, for any call with operands of the same shapes."""

    def __init__(self, stages: Sequence[Stage], settings: Settings) -> None:
        self.stages, self.threads = stages, settings.threads
        # A meter would slow a small call, whose shortcuts count the few arrays that they make.
        n_bytes = sum(stage.shortcut.n_bytes if stage.shortcut else math.inf for stage in stages)
        is_small = SMALL_SHARE * n_bytes < settings.max_bytes
        self.run = self.run_stages if is_small else within_a_chosen_limit(self.run_stages)
        runners = [runner for stage in stages for runner in stage.steps.runners]
        if not any(isinstance(runner, Runner) and runner.divider for runner in runners):
            self.threads = 1  # which spares asking the environment

    def run_stages(self, values: dict[str, Any]) -> bool:
        """Adds each result to the call's operands, or gives False if they need other programs."""
        for stage in self.stages:
            operands = stage.operands.copy()
            for place, name, weighs_skew, kind, array_kind in stage.inputs:
                value = values[name]
                if array_kind is not None and array_kind.describes(value):
                    operands[place] = kind, value, None, None  # quicker than a named tuple
                    continue
                operands[place] = _bound(name, value, weighs_skew, kind)
                if operands[place][0] != kind:
                    return False
            if stage.is_plain:
                assert stage.shortcut is not None
                tensors = stage.shortcut.run(
                    operands, stage.constants, self.threads or thread_count()
                )
                for name, slot in stage.results:
                    values[name] = tensors[slot]
            elif not self.run_stage(stage, operands, values):
                return False
        return True

    def run_stage(self, stage: Stage, given: list[Any], values: dict[str, Any]) -> bool:
        """Runs any stage, or gives False if its scalars or its values need other programs."""
        operands = [BoundOperand(*item) if type(item) is tuple else item for item in given]
        programs, steps = stage.programs, stage.steps
        if stage.has_new_scalars and not (programs := _with_new_scalars(stage, operands)):
            return False
        if stage.shortcut is not None:
            constants, n_threads = _constants_of(programs, steps), self.threads or thread_count()
            tensors, patterns = (
                stage.shortcut.run(operands, constants, n_threads),
                steps.kept.patterns,
            )
            made = [
                with_values(patterns[slot], tensors[slot]) if slot in patterns else tensors[slot]
                for _, slot in stage.results
            ]
        else:
            try:
                confirm_claims(steps, programs, operands)
                made = run_passes(
                    steps, programs, operands, [None] * len(programs), unspent_bytes()
                )
            except FailedCheck:
                return False
        for (name, _), result, prepared in zip(stage.results, made, programs, strict=True):
            values[name] = as_result(result, prepared, ())
        return True


def _with_new_scalars(stage: Stage, operands: Operands) -> list[Prepared]:
    """Gives a stage's programs with new constants, or none if those need other programs."""
    named = dict(zip(stage.names, operands, strict=True))
    programs = [
        with_new_scalars(prepared, recipe, [named[name] for name in recipe.names])
        for prepared, recipe in zip(stage.programs, stage.recipes, strict=True)
    ]
    return [*filter(None, programs)] if all(programs) else []


def repeat_of(
    stages: Stages,
    given: Collection[str],
    settings: Settings,
    keeper: ReplayKeeper,
) -> Repeat | None:
    """Gives the way to repeat a call that has run these stages, on the operands named in `given`.

    It is None for a call that needs more than running them: one that checks new subscripts, takes
    an extent or a format, or may warn.
    """
    lines = [line for stage in stages for line in stage]
    operands = {name for line in lines for name in line.recipe.names}
    varying = {*given, *(line.name for line in lines)}
    if not operands.issuperset(given):
        return None
    for _, recipe, own, prepared in lines:
        if not varying.isdisjoint([*recipe.scalars, *recipe.assignment.index_arrays]):
            return None
        if prepared.program.cost > LONG_SWEEP:
            return None
        if settings.threads != 1 and need_calling_thread(recipe.functions.values()):
            return None
        if prepare(recipe, own, None, settings).steps is not prepared.steps:
            return None  # the first choice of a program has failed a check
        # A replay may rely on a pattern that this call's operand has, and the next one's lacks.
        for other, operand in zip(recipe.names, own, strict=True):
            is_free = other in given and other not in keeper.snapshots
            if is_free and isinstance(operand, BoundOperand) and keeper.identity_of(operand):
                return None
    found = [_stage_of(stage, varying, keeper) for stage in stages]
    return Repeat([*filter(None, found)], settings) if all(found) else None


def _stage_of(lines: Sequence[Line], varying: set[str], keeper: ReplayKeeper) -> Stage | None:
    """Gives a stage with its replay, or None if it has no one replay for all calls like this."""
    uses = [
        (name, line.recipe.weighs_skew, operand)
        for line in lines
        for name, operand in zip(line.recipe.names, line.operands, strict=True)
    ]
    tensors = {name: operand for name, _, operand in uses if isinstance(operand, BoundOperand)}
    numbers = {name: operand for name, _, operand in uses if isinstance(operand, Number)}
    names = *tensors, *numbers
    operands: Operands = [*tensors.values(), *numbers.values()]
    programs = [line.prepared for line in lines]
    planned = steps_together(programs, tuple(tensors))
    try:
        steps, _ = keeper.replay(planned, programs, operands, unspent_bytes())
    except FailedCheck:
        return None
    runs = [run for runner in steps.runners if isinstance(runner, Runner) for run in runner.runs]
    if steps is planned or any(run.pattern is not None for run in runs):
        return None  # it may yet be recorded, or else a result borrows a pattern from the call
    inputs = {
        (name, operand[0]): Input(
            place=names.index(name),
            name=name,
            weighs_skew=weighs_skew,
            kind=operand[0],
            array_kind=_array_kind(operand),
        )
        for name, weighs_skew, operand in uses
        if name in varying
    }
    shortcut, has_new_scalars = shortcut_for(steps, programs), not varying.isdisjoint(numbers)
    are_arrays = all(p.shape and is_array(p.program.layout) for p in programs)
    return Stage(
        names=names,
        operands=[None if k in varying else own for k, own in zip(names, operands, strict=True)],
        inputs=tuple(inputs.values()),
        results=tuple(zip([line.name for line in lines], steps.passes.results, strict=True)),
        recipes=tuple(line.recipe for line in lines),
        programs=programs,
        has_new_scalars=has_new_scalars,
        steps=steps,
        shortcut=shortcut,
        constants=_constants_of(programs, steps),
        is_plain=shortcut is not None and are_arrays and not has_new_scalars,
    )


def _array_kind(operand: BoundOperand | Number) -> ArrayKind | None:
    is_plain = isinstance(operand, BoundOperand) and operand.storage is None
    return ArrayKind(array) if is_plain and isinstance(array := operand[1], np.ndarray) else None


def _bound(name: str, value: Any, weighs_skew: bool, kind: object) -> BoundOperand | Number:
    """Describes an input. A line that reuses an earlier one's number reads it as a vector."""
    if isinstance(value, np.generic) and isinstance(kind, Description) and kind.shape == (1,):
        value = np.reshape(value, 1)
    return bind(name, value, weighs_skew)


def _constants_of(programs: Sequence[Prepared], steps: Steps) -> list[bytes]:
    return [*[item for prepared in programs for item in prepared.constants], *steps.kept.constants]

"""Finds the program for a call among those that a recipe has made, or makes it."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from coiterate._runtime.driver.coiterate import Shortcut
from coiterate._runtime.registry import CLASSES
from coiterate.base.settings import Settings
from coiterate.engine.arguments import (
    arguments_for,
    constants_of,
    extents_for,
    guards_hold,
    guessed_extents,  # noqa: F401
    scalar_arguments,
    with_arguments,
)
from coiterate.engine.operands import BoundOperand, Number, rough
from coiterate.engine.recipe import Prepared, Recipe, Target
from coiterate.engine.task_cuts import is_short
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.formats.names import layout_of
from coiterate.planner.pipeline import Request, build
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Program, Run
from coiterate.planner.schedule.step import Options

MAX_REMEMBERED = 64
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def remember(memory: dict[_Key, _Value], key: _Key, value: _Value) -> _Value:
    if len(memory) >= MAX_REMEMBERED:
        memory.clear()  # unlike dropping the oldest, this is safe among threads
    memory[key] = value
    return value


def prepare(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    exact: bool = False,
) -> Prepared:
    """Gives the program for a call, with its arguments."""
    parts: list[object] = [target, settings, exact]
    scalars = []
    for operand in operands:
        parts.append(operand[0])
        if type(operand) is Number:
            scalars.append(operand[1])
    key = tuple(parts)
    prepared = recipe.prepared.get(key)
    if prepared and (not scalars or all(map(operator.is_, scalars, prepared.scalars))):
        return prepared
    with np.errstate(all="ignore"):
        prepared = prepared and _with_new_scalars(prepared, recipe, operands)
        if prepared is None:
            extents = extents_for(recipe, operands, target)
            arguments = arguments_for(recipe, operands, extents)
            program, _ = program_for(recipe, operands, target, settings, extents, arguments, exact)
            shape = tuple(extents[index] for index in recipe.assignment.indices)
            prepared = with_arguments(program, arguments, operands, extents, shape, settings)
            prepared = prepared._replace(shortcut=_shortcut(prepared, recipe.names, settings))
    return remember(recipe.prepared, key, prepared)


def _with_new_scalars(
    prepared: Prepared, recipe: Recipe, operands: Sequence[BoundOperand | Number]
) -> Prepared | None:
    """Works the constants out again, or gives None if these scalars need another program."""
    program, scalars = prepared.program, scalar_arguments(recipe, operands)
    arguments = {**prepared.arguments, **scalars}
    if not guards_hold(program, arguments):
        return None
    return prepared._replace(
        scalars=list(scalars.values()),
        constants=constants_of(program, arguments),
        fill=program.fill.at(arguments),
    )


def _shortcut(prepared: Prepared, names: tuple[str, ...], settings: Settings) -> Shortcut | None:
    """Gives a quicker way to run one short step into a plain array, which needs no tasks."""
    program, _, sizes, shape, wide, block, *_ = prepared
    step = program.steps[0]
    if len(program.steps) > 1 or not isinstance(step, Run) or step.checks_nan:
        return None
    room = settings.max_bytes - math.prod(shape) * step.dtype.itemsize
    if step.layout != layout_of("dense", len(shape)) or room < 0 or not is_short(step, settings):
        return None
    places = [names.index(name) for name, _ in sorted(program.operands, key=lambda pair: pair[1])]
    arguments = CLASSES, block, wide, sizes
    return Shortcut(arguments, step.sink, places, shape, step.dtype, step.initial, room)


def program_for(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    extents: Mapping[str, int],
    arguments: Arguments,
    exact: bool = False,
) -> tuple[Program, Typed]:
    """Gives the program for operands of these kinds and rough sizes, planning it if need be."""
    assignment, named = recipe.assignment, list(zip(recipe.names, operands, strict=True))
    kinds = {n: o.description.kind if isinstance(o, BoundOperand) else o.kind for n, o in named}
    hints = {n: o.description.hints for n, o in named if isinstance(o, BoundOperand)}
    sizes = {index: rough(extent) for index, extent in extents.items()}
    layout = recipe.layout if target is None else layout_of("dense", len(target.shape))
    into = target and target.dtype
    may_add = bool(target and target.direct and assignment.accumulates)
    options = Options(
        settings.fused,
        settings.overhead,
        exact,
        recipe.order,
        settings.max_bytes,
        settings.forces_rewrites,
    )
    key = *kinds.values(), *hints.values(), *sizes.items(), layout, str(into), may_add, options
    known = recipe.programs.get(key, ())
    for found in known:
        if guards_hold(found[0], arguments):
            return found
    given = frozenset(recipe.extents)
    request = Request(
        assignment, recipe.functions, given, kinds, hints, sizes, layout, into, may_add, options
    )
    found = build(request, arguments)
    remember(recipe.programs, key, (found, *known[:15]))
    return found

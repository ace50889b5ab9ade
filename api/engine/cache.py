"""Finds the program for a call among those that a recipe has made, or makes it."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coiterate._runtime.driver.team import Shortcut
from coiterate.base.cost_warning import LONG_SWEEP
from coiterate.base.memo import Memo
from coiterate.base.metering import DEFAULT_MAX_BYTES, unspent_bytes
from coiterate.base.settings import Settings
from coiterate.engine.arguments import (
    arguments_for,
    constants_of,
    extents_for,
    guards_hold,
    scalar_arguments,
    with_arguments,
)
from coiterate.engine.operands import BoundOperand, Number, rough
from coiterate.engine.recipe import Prepared, Recipe, Target
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.reused_indices import as_sized
from coiterate.planner.pipeline import Request, build
from coiterate.planner.program.checks import NO_CHECKS, Checks
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Program
from coiterate.planner.schedule.step import Options
from coiterate.steps.outputs import DenseOutput
from coiterate.steps.runners import Runner

MOST_VARIANTS = 16  # of one program, for scalars that answer its guards differently

# Programs and their nodes serve any shape of the same rough size. This only spares a repeated
# call the arithmetic of its extents and sizes.
_PREPARED: Memo[Any, Prepared] = Memo(4096)


def prepare(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    distrusted: Checks = NO_CHECKS,
) -> Prepared:
    """Gives the program for a call, with its arguments."""
    parts: list[object] = [recipe, target, settings, distrusted]
    scalars = []
    for operand in operands:
        parts.append(operand[0])
        if type(operand) is Number:
            scalars.append(operand[1])
    key = tuple(parts)
    prepared = _PREPARED.get(key)
    if prepared and (not scalars or all(map(operator.is_, scalars, prepared.scalars))):
        return prepared
    with np.errstate(all="ignore"):
        prepared = prepared and _with_new_scalars(prepared, recipe, operands)
        if prepared is None:
            extents = extents_for(recipe, operands, target)
            arguments = arguments_for(recipe, operands, extents)
            program, _ = program_for(
                recipe, operands, target, settings, extents, arguments, distrusted
            )
            prepared = with_arguments(recipe, program, arguments, operands, extents, settings)
            prepared = prepared._replace(shortcut=_shortcut(prepared, settings))
    return _PREPARED.remember(key, prepared)


def _with_new_scalars(
    prepared: Prepared, recipe: Recipe, operands: Sequence[BoundOperand | Number]
) -> Prepared | None:
    """Works the constants out again, or gives None if these scalars need another program."""
    program, scalars = prepared.program, scalar_arguments(recipe, operands)
    arguments = {**prepared.arguments, **scalars}
    if not guards_hold(program, arguments):
        return None
    return prepared._replace(
        arguments=arguments,
        scalars=list(scalars.values()),
        constants=constants_of(program, arguments),
        fill=program.fill.at(arguments),
    )


def _shortcut(prepared: Prepared, settings: Settings) -> Shortcut | None:
    """Gives a quicker way to run a program that is one short step into one plain array."""
    program, (runner, *others) = prepared.program, prepared.steps.runners or [None]
    if others or program.updates or program.layout_in_blocks or settings.progress:
        return None
    if not isinstance(runner, Runner) or runner.divider:
        return None
    if not isinstance(output := runner.outputs[0], DenseOutput) or output.axes:
        return None
    step, room = output.step, settings.max_bytes - output.n_bytes
    if program.relies_on_checks or program.cost > LONG_SWEEP or room < 0:
        return None
    places = [place for place, _ in sorted(prepared.steps.places, key=lambda pair: pair[1])]
    unspent = None if settings.max_bytes == DEFAULT_MAX_BYTES else unspent_bytes
    return Shortcut(
        runner.team, runner.sizes, places, prepared.shape, step.dtype, step.initial, room, unspent
    )


def program_for(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    extents: Mapping[str, int],
    arguments: Arguments,
    distrusted: Checks = NO_CHECKS,
) -> tuple[Program, Typed]:
    """Gives the program for operands of these kinds and rough sizes, planning it if need be."""
    assignment, named = recipe.assignment, list(zip(recipe.names, operands, strict=True))
    kinds = {n: o.description.kind if isinstance(o, BoundOperand) else o.kind for n, o in named}
    hints = {n: o.description.hints for n, o in named if isinstance(o, BoundOperand)}
    sizes = {index: rough(extent) for index, extent in extents.items()}
    layout = recipe.layout if target is None else layout_of("dense", len(target.shape))
    into = target and target.dtype
    may_fold = bool(target and target.direct and assignment.update)
    options = Options(
        settings.fused,
        settings.overhead,
        distrusted,
        recipe.order,
        settings.max_bytes,
        settings.forces_rewrites,
    )
    wishes = may_fold, options, target and target.sharing
    given = frozenset(recipe.extents)
    key = *kinds.items(), *hints.values(), *sizes.items(), given, layout, str(into), wishes
    known = recipe.programs.get(key, ())
    for found in known:
        if guards_hold(found[0], arguments):
            return found
    assignment = as_sized(assignment, extents)
    request = Request(
        assignment, recipe.functions, given, kinds, hints, sizes, layout, into, *wishes
    )
    found = build(request, arguments)
    recipe.programs.remember(key, (found, *known)[:MOST_VARIANTS])
    return found

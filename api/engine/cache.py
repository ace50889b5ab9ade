"""Finds the program for a call among those that a recipe has made, or makes it."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coiterate.base.memo import Memo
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
from coiterate.engine.shortcuts import shortcut_for
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.reused_indices import as_sized
from coiterate.planner.pipeline import Request, build
from coiterate.planner.program.checks import NO_CHECKS, Checks
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Program
from coiterate.planner.schedule.step import Options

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
    if (prepared := prepared and with_new_scalars(prepared, recipe, operands)) is None:
        with np.errstate(all="ignore"):
            extents = extents_for(recipe, operands, target)
            arguments = arguments_for(recipe, operands, extents)
            program, _ = program_for(
                recipe, operands, target, settings, extents, arguments, distrusted
            )
            prepared = with_arguments(recipe, program, arguments, operands, extents, settings)
            shortcut = shortcut_for(prepared.steps, [prepared])
            prepared = prepared._replace(shortcut=shortcut, result=prepared.steps.passes.results[0])
    return _PREPARED.remember(key, prepared)


def with_new_scalars(
    prepared: Prepared, recipe: Recipe, operands: Sequence[BoundOperand | Number]
) -> Prepared | None:
    """Works the constants out again, or gives None if these scalars need another program."""
    program, scalars = prepared.program, scalar_arguments(recipe, operands)
    if all(map(operator.is_, scalars.values(), prepared.scalars)):
        return prepared
    arguments = {**prepared.arguments, **scalars}
    with np.errstate(all="ignore"):
        if not guards_hold(program, arguments):
            return None
        return prepared._replace(
            arguments=arguments,
            scalars=list(scalars.values()),
            constants=constants_of(program, arguments),
            fill=program.fill.at(arguments),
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

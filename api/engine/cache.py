"""Finds or makes the program for a call, and works out its arguments."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from coiterate._runtime.driver.coiterate import Shortcut
from coiterate._runtime.registry import CLASSES
from coiterate.base.settings import Settings
from coiterate.engine.operands import STAND_IN_SIZE, BoundOperand, Number, rough
from coiterate.engine.task_cuts import is_short
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.formats.layouts import is_array, level_sizes
from coiterate.planner.formats.levels import Layout
from coiterate.planner.formats.names import layout_of
from coiterate.planner.language.extents import infer_extents, known_extents
from coiterate.planner.language.syntax import Assignment
from coiterate.planner.pipeline import Request, build
from coiterate.planner.program.sizes import Arguments, Symbol, extent_symbol
from coiterate.planner.program.steps import Program, Run
from coiterate.planner.schedule.step import Options

MAX_REMEMBERED = 64
SMALL_SIZE, SMALL_BLOCK = 32, 64  # a small call would else be spent on allocating buffers
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def remember(memory: dict[_Key, _Value], key: _Key, value: _Value) -> _Value:
    if len(memory) >= MAX_REMEMBERED:
        memory.clear()  # unlike dropping the oldest, this is safe among threads
    memory[key] = value
    return value


class Target(NamedTuple):
    """An array that the result goes into."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    direct: bool  # contiguous, and apart from every operand


class Prepared(NamedTuple):
    program: Program
    arguments: Arguments
    sizes: tuple[int, ...]
    shape: tuple[int, ...]
    wide: bool  # whether coordinates need 64 bits
    block: int
    shortcut: Shortcut | None
    scalars: list[Any]  # the operands from which the last two were worked out
    constants: list[bytes]
    fill: np.generic


@dataclass(frozen=True, eq=False)
class Recipe:
    """What a plan fixes, and the programs that have been made from it."""

    assignment: Assignment
    names: tuple[str, ...]  # of the operands
    layout: Layout | None
    extents: Mapping[str, int]
    functions: Mapping[str, np.ufunc]
    order: tuple[str, ...] | None
    weighs_skew: bool
    programs: dict[Any, tuple[tuple[Program, Typed], ...]] = field(default_factory=dict)
    prepared: dict[Any, Prepared] = field(default_factory=dict)

    @cached_property
    def name_set(self) -> frozenset[str]:
        return frozenset(self.names)


def prepare(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    exact: bool = False,
) -> Prepared:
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
        if prepared is not None:
            arguments = {**prepared.arguments, **_scalar_arguments(recipe, operands)}
        if prepared is None or not _holds(prepared.program, arguments):
            prepared = _laid_out(recipe, operands, target, settings, exact)
            arguments = dict(prepared.arguments)
        program = prepared.program
        constants = [constant.at(arguments).tobytes() for constant in program.constants]
        prepared = Prepared(*prepared[:-3], scalars, constants, program.fill.at(arguments))
    return remember(recipe.prepared, key, prepared)


def _holds(program: Program, arguments: Arguments) -> bool:
    return all(question.at(arguments) == answer for question, answer in program.guards)


def _laid_out(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    exact: bool,
) -> Prepared:
    """All but the values of the constants."""
    extents = extents_for(recipe, operands, target)
    arguments = arguments_for(recipe, operands, extents)
    program, _ = program_for(recipe, operands, target, settings, extents, arguments, exact)
    # Positions wrap around in the runtime, so their coefficients may too.
    sizes = tuple((size.at(arguments) + 2**63) % 2**64 - 2**63 for size in program.sizes)
    tensors = [operand.description for operand in operands if isinstance(operand, BoundOperand)]
    dimensions = [size for tensor in tensors for size in (*tensor.stored, *tensor.shape)]
    shape = tuple(extents[index] for index in recipe.assignment.indices)
    level_sizes(program.layout, shape)  # refuses blocks that do not divide it
    largest = max([*extents.values(), *dimensions], default=0)
    # One operand's wide coordinates are best read as they are; merges and results gain from narrow.
    widths = [tensor.wide for tensor in tensors if tensor.strides is None]
    wide = largest > settings.narrow_limit or (widths == [True] and is_array(program.layout))
    block = min(settings.block, SMALL_BLOCK) if largest < SMALL_SIZE else settings.block
    prepared = Prepared(program, arguments, sizes, shape, wide, block, None, [], [], np.False_)
    return prepared._replace(shortcut=_shortcut(prepared, recipe.names, settings))


def _shortcut(prepared: Prepared, names: tuple[str, ...], settings: Settings) -> Shortcut | None:
    """For one short step into a plain array, which needs no tasks, threads or conversions."""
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


def extents_for(
    recipe: Recipe, operands: Sequence[BoundOperand | Number], target: Target | None
) -> dict[str, int]:
    shapes = {
        name: operand.description.shape
        for name, operand in zip(recipe.names, operands, strict=True)
        if isinstance(operand, BoundOperand)
    }
    if target is not None:
        shapes[recipe.assignment.result] = target.shape
    return infer_extents(recipe.assignment, shapes, recipe.extents)


def guessed_extents(
    recipe: Recipe, operands: Mapping[str, BoundOperand | Number]
) -> dict[str, int]:
    """For a plan in which formats stand for some operands; `operands` has the others."""
    assignment = recipe.assignment
    indices = assignment.indices + assignment.reduced + assignment.summed
    shapes = {n: o.description.shape for n, o in operands.items() if isinstance(o, BoundOperand)}
    known = known_extents(assignment, shapes, operands.keys(), recipe.extents)
    return dict.fromkeys(indices, STAND_IN_SIZE) | known


def arguments_for(
    recipe: Recipe, operands: Sequence[BoundOperand | Number], extents: Mapping[str, int]
) -> Arguments:
    arguments: dict[Symbol, Any] = {extent_symbol(k): extent for k, extent in extents.items()}
    for name, operand in zip(recipe.names, operands, strict=True):
        if isinstance(operand, BoundOperand):
            arguments.update(operand.description.symbols(name))
    return arguments | _scalar_arguments(recipe, operands)


def _scalar_arguments(
    recipe: Recipe, operands: Sequence[BoundOperand | Number]
) -> dict[Symbol, Any]:
    pairs = zip(recipe.names, operands, strict=True)
    return {("scalar", name, 0): o.value for name, o in pairs if isinstance(o, Number)}


def program_for(
    recipe: Recipe,
    operands: Sequence[BoundOperand | Number],
    target: Target | None,
    settings: Settings,
    extents: Mapping[str, int],
    arguments: Arguments,
    exact: bool = False,
) -> tuple[Program, Typed]:
    assignment, named = recipe.assignment, list(zip(recipe.names, operands, strict=True))
    kinds = {n: o.description.kind if isinstance(o, BoundOperand) else o.kind for n, o in named}
    hints = {n: o.description.hints for n, o in named if isinstance(o, BoundOperand)}
    sizes = {index: rough(extent) for index, extent in extents.items()}
    layout = recipe.layout if target is None else layout_of("dense", len(target.shape))
    into, may_add = (
        target and target.dtype,
        bool(target and target.direct and assignment.accumulates),
    )
    options = Options(settings.fused, settings.block, exact, recipe.order)
    key = *kinds.values(), *hints.values(), *sizes.items(), layout, str(into), may_add, options
    known = recipe.programs.get(key, ())
    for found in known:
        if _holds(found[0], arguments):
            return found
    given = frozenset(recipe.extents)
    request = Request(
        assignment, recipe.functions, given, kinds, hints, sizes, layout, into, may_add, options
    )
    found = build(request, arguments)
    remember(recipe.programs, key, (found, *known[:15]))
    return found

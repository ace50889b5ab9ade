"""Works out the extents, sizes and constants that a program takes from a call's operands."""

from collections.abc import Mapping, Sequence
from typing import Any

from coiterate.base.settings import Settings
from coiterate.engine.operands import STAND_IN_SIZE, BoundOperand, Number
from coiterate.engine.recipe import Prepared, Recipe, Target
from coiterate.engine.runners import DenseRunner, PatternRunner, Runner, SparseRunner
from coiterate.planner.formats.layouts import is_array, level_sizes
from coiterate.planner.language.extents import infer_extents, known_extents
from coiterate.planner.program.loops import Assemble
from coiterate.planner.program.sizes import (
    SAMPLED,
    Arguments,
    Symbol,
    block_symbols,
    extent_symbol,
    joined_index,
    sample_of,
)
from coiterate.planner.program.steps import Program, Run

# Under this extent, blocks are short: a small call would else be spent on allocating buffers.
SMALL_SIZE, SMALL_BLOCK = 32, 64


def extents_for(
    recipe: Recipe, operands: Sequence[BoundOperand | Number], target: Target | None
) -> dict[str, int]:
    """Gives each index's extent, and refuses shapes that disagree."""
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
    """Gives extents for a plan in which formats stand for all operands but `operands`."""
    assignment = recipe.assignment
    indices = (*assignment.all_indices, *assignment.gathered)
    shapes = {n: o.description.shape for n, o in operands.items() if isinstance(o, BoundOperand)}
    known = known_extents(assignment, shapes, operands.keys(), recipe.extents)
    return dict.fromkeys(indices, STAND_IN_SIZE) | known


def arguments_for(
    recipe: Recipe, operands: Sequence[BoundOperand | Number], extents: Mapping[str, int]
) -> Arguments:
    """Gives the value of every symbol that a program's sizes and constants may name."""
    arguments: dict[Symbol, Any] = {extent_symbol(k): extent for k, extent in extents.items()}
    arguments |= {extent_symbol(sample_of(k)): n // SAMPLED for k, n in extents.items()}
    arguments |= {
        extent_symbol(joined_index(*pair)): extents[pair[0]] * extents[pair[1]]
        for pair in recipe.assignment.adjacent_indices
        if pair[0] in extents and pair[1] in extents
    }
    layouts = [recipe.layout or ()]
    for name, operand in zip(recipe.names, operands, strict=True):
        if isinstance(operand, BoundOperand):
            arguments.update(operand.description.symbols(name))
            layouts.append(operand.description.kind.layout)
    for layout in layouts:
        if block := [level.mod for level in layout if level.mod]:
            arguments.update(block_symbols(extents, block))
    return arguments | scalar_arguments(recipe, operands)


def scalar_arguments(
    recipe: Recipe, operands: Sequence[BoundOperand | Number]
) -> dict[Symbol, Any]:
    """Gives the symbols of the operands that are numbers."""
    pairs = zip(recipe.names, operands, strict=True)
    return {("scalar", name, 0): o.value for name, o in pairs if isinstance(o, Number)}


def guards_hold(program: Program, arguments: Arguments) -> bool:
    """Says whether all that the planner learned from its own arguments is true of these."""
    return all(question.at(arguments) == answer for question, answer in program.guards)


def constants_of(program: Program, arguments: Arguments) -> list[bytes]:
    """Gives each of the program's scalars as the runtime reads it."""
    return [constant.at(arguments).tobytes() for constant in program.constants]


def with_arguments(
    recipe: Recipe,
    program: Program,
    arguments: Arguments,
    operands: Sequence[BoundOperand | Number],
    extents: Mapping[str, int],
    settings: Settings,
) -> Prepared:
    """Evaluates a program's sizes and constants, and chooses its index width and block size."""
    shape = tuple(extents[index] for index in recipe.assignment.indices)
    level_sizes(program.layout, shape)  # refuses blocks that do not divide it
    tensors = [operand.description for operand in operands if isinstance(operand, BoundOperand)]
    dimensions = [size for tensor in tensors for size in (*tensor.stored, *tensor.shape)]
    largest = max([*extents.values(), *dimensions], default=0)
    # One operand's wide coordinates are best read as they are; merges and results gain from narrow.
    widths = [tensor.wide for tensor in tensors if tensor.strides is None]
    wide = largest > settings.narrow_limit or (widths == [True] and is_array(program.layout))
    block = min(settings.block, SMALL_BLOCK) if largest < SMALL_SIZE else settings.block
    sizes = tuple([_wrapped(size.at(arguments)) for size in program.sizes])

    def runner(step: Run) -> Runner:
        _check_walks(step, sizes)
        kind: type[Runner] = SparseRunner if isinstance(step.sink, Assemble) else DenseRunner
        if step.pattern is not None:
            kind = PatternRunner
        return kind(step, program.labels[step.target], sizes, wide, block, settings)

    return Prepared(
        program,
        arguments,
        shape,
        places=tuple([(recipe.names.index(name), slot) for name, slot in program.operands]),
        runners=tuple([runner(step) if isinstance(step, Run) else step for step in program.steps]),
        scalars=[operand.value for operand in operands if isinstance(operand, Number)],
        constants=constants_of(program, arguments),
        fill=program.fill.at(arguments),
    )


def _check_walks(step: Run, sizes: tuple[int, ...]) -> None:
    """Refuses a step in which a loop could pass its index's extent.

    Dense results and workspaces are sized by extents, and their kernels write without a check.
    """
    for walk in step.walks:
        if (reach := sum(sizes[slot] for slot in walk.reach)) > sizes[walk.extent]:
            raise RuntimeError(
                f"a fault in coiterate's planner: a loop over {walk.label} could reach coordinate "
                f"{reach - 1}, but its index has extent {sizes[walk.extent]}; please report it"
            )


def _wrapped(size: int) -> int:
    """Reduces to 64 bits: positions wrap around in the runtime, so their coefficients may too."""
    return (size + 2**63) % 2**64 - 2**63

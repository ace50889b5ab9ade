"""Works out the extents, sizes and constants that a program takes from a call's operands."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from coiterate.base.settings import Settings
from coiterate.engine.operands import STAND_IN_SIZE, BoundOperand, Number
from coiterate.engine.recipe import Prepared, Recipe, Steps, Target
from coiterate.planner.formats.layouts import is_array, level_sizes
from coiterate.planner.language.extents import infer_extents, known_extents
from coiterate.planner.language.reused_indices import as_sized
from coiterate.planner.program.loops import Fusion
from coiterate.planner.program.passes import Passes, one_by_one, share_passes
from coiterate.planner.program.sizes import (
    SAMPLED,
    Arguments,
    Symbol,
    block_symbols,
    extent_symbol,
    joined_index,
    sample_of,
)
from coiterate.planner.program.steps import Copy, Program, Run
from coiterate.steps.runners import Runner

# Under this extent, blocks are short: a small call would else be spent on allocating buffers.
SMALL_SIZE, SMALL_BLOCK = 32, 64

Programs = Sequence[tuple[Program, Arguments]]
# These keep the same sinks, and so their nodes, for operands of other shapes.
_one_by_one = lru_cache(maxsize=1024)(one_by_one)
_share_passes = lru_cache(maxsize=1024)(share_passes)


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
    shapes = {n: o.description.shape for n, o in operands.items() if isinstance(o, BoundOperand)}
    known = known_extents(assignment, shapes, operands.keys(), recipe.extents)
    return dict.fromkeys(as_sized(assignment, known).sized_indices, STAND_IN_SIZE) | known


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
    return Prepared(
        program=program,
        arguments=arguments,
        shape=shape,
        steps=_steps_of([(program, arguments)], recipe.names, wide, block, settings),
        scalars=[operand.value for operand in operands if isinstance(operand, Number)],
        constants=constants_of(program, arguments),
        fill=program.fill.at(arguments),
    )


def steps_of_several(several: Sequence[Prepared], names: tuple[str, ...]) -> Steps:
    """Gives the steps that run several programs together, on the operands with these names."""
    own = [prepared.steps for prepared in several]
    wide, block = any(steps.wide for steps in own), max(steps.block for steps in own)
    programs = [(prepared.program, prepared.arguments) for prepared in several]
    return _steps_of(programs, names, wide, block, own[0].settings)


def _steps_of(
    programs: Programs, names: tuple[str, ...], wide: bool, block: int, settings: Settings
) -> Steps:
    """Gives some programs' passes a runner each."""
    passes, sizes = passes_of(programs, settings), _sizes_of(programs)
    runners = [
        step
        if isinstance(step, Copy)
        else Runner(step, passes.labels, sizes, wide, block, settings)
        for step in passes.steps
    ]
    for run in (run for runner in runners if isinstance(runner, Runner) for run in runner.runs):
        _check_walks(run, sizes)
    return Steps(
        passes=passes,
        places=tuple([(names.index(name), slot) for name, slot in passes.operands]),
        runners=tuple(runners),
        sizes=sizes,
        wide=wide,
        block=block,
        settings=settings,
    )


def passes_of(programs: Programs, settings: Settings) -> Passes:
    """Arranges some programs' steps in passes, by which of their sizes are equal in this call."""
    shares = Fusion.SHARED_LOOP in settings.fused
    # A program's last step needs all the others, so it takes three for two to share a pass.
    if len(programs) == 1 and not (shares and len(programs[0][0].steps) > 2):
        return _one_by_one(programs[0][0])
    constants = [
        (constant, *[arguments[name] for name in constant.symbols if name[0] != "scalar"])
        for program, arguments in programs
        for constant in program.constants
    ]
    return _share_passes(
        tuple(program for program, _ in programs),
        _first_equal(_sizes_of(programs)),
        _first_equal(constants),
        shares,
    )


def _first_equal(items: Sequence[Hashable]) -> tuple[int, ...]:
    """Gives, for each item, the place of the first that equals it."""
    places: dict[Hashable, int] = {}
    return tuple([places.setdefault(item, n) for n, item in enumerate(items)])


def _sizes_of(programs: Programs) -> tuple[int, ...]:
    """Evaluates the sizes of each program in turn."""
    return tuple(
        [_wrapped(size.at(known)) for program, known in programs for size in program.sizes]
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

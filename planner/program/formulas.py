"""Groups a loop's plain arithmetic into formulas, each of which one kernel computes in one pass.

    t1 = a - b; t2 = t1 * t1; t3 = c / t2   ->   load a; subtract b; square; divide, swapped, c

The program keeps its columns. The runtime asks for the formulas of a finished pass, and builds
each in place of the column that is its result.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from coiterate.planner.program.inspection import inputs_of, is_part, parts_under
from coiterate.planner.program.loops import (
    Apply,
    Broadcast,
    Choose,
    Column,
    Convert,
    Everywhere,
    Expand,
    Reduce,
    Sink,
    Store,
)
from coiterate.planner.records import record


class Operation(NamedTuple):
    """How the kernel computes a ufunc."""

    name: str  # as `kernels/formula.h` lists it
    is_swapped: bool = False
    is_negated: bool = False


_ARITHMETIC = np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum
_UNARY = np.square, np.sqrt, np.absolute, np.negative, np.isnan
# By the kind of the arguments' dtype.
_OPERATIONS: dict[str, dict[np.ufunc, Operation]] = {
    "f": {
        **{ufunc: Operation(ufunc.__name__) for ufunc in (*_ARITHMETIC, *_UNARY)},
        np.equal: Operation("equal"),
        np.not_equal: Operation("equal", is_negated=True),
        np.less: Operation("less"),
        np.greater: Operation("less", is_swapped=True),
        np.less_equal: Operation("less_equal"),
        np.greater_equal: Operation("less_equal", is_swapped=True),
    },
    "i": {
        np.equal: Operation("integer_equal"),
        np.not_equal: Operation("integer_equal", is_negated=True),
        np.less: Operation("integer_less"),
        np.greater: Operation("integer_less", is_swapped=True),
        np.less_equal: Operation("integer_less", is_swapped=True, is_negated=True),
        np.greater_equal: Operation("integer_less", is_negated=True),
    },
    "b": {
        np.logical_and: Operation("logical_and"),
        np.logical_or: Operation("logical_or"),
        np.logical_not: Operation("logical_not"),
        np.invert: Operation("logical_not"),
    },
}


class Input(NamedTuple):
    """A column that a formula reads."""

    column: Column
    is_private: bool  # nothing else reads it, so it need not be listed
    must_be_present: bool


class Instruction(NamedTuple):
    """One step of the kernel's accumulator. Operands number the inputs, and then the spills."""

    operation: str
    operand: int = 0
    is_swapped: bool = False  # the accumulator is the second argument
    if_false: int = 0  # the other operand of `choose`


@record
class Formula(Column):
    """Has the values of `by_columns`, and is present in every lane.

    That is so of `by_columns` too, unless no reader asks where it is present.

    In a block where an input that must be present is not, it is `by_columns` itself.
    """

    by_columns: Column
    size: int  # in bytes, of each of its numbers
    inputs: tuple[Input, ...]
    instructions: tuple[Instruction, ...]
    n_spills: int  # the partial results that it stores


@lru_cache(maxsize=1024)
def formulas_of(sink: Sink) -> Mapping[Column, Formula]:
    """Gives a pass's formulas, by the column that each one replaces."""
    if not is_part(sink):  # a user's own sink does not say which columns it reads
        return {}
    readers: dict[Any, list[Any]] = defaultdict(list)
    for part in parts_under(sink):
        for item in inputs_of(part):
            if not (isinstance(part, Reduce) and part.gather_dot and item is part.body):
                readers[item].append(part)
    sizes: dict[Column, int] = {}
    for column in _arguments_first([part for part in readers if _arguments(part)]):
        if (
            column.loop.parent
            and column.loop.has_formulas
            and (size := _size_of_numbers(column, sizes))
        ):
            sizes[column] = size

    # A column joins the formula that has all its readers. Otherwise it starts one.
    results: dict[Column, Column] = {}
    members: dict[Column, set[Column]] = defaultdict(set)
    needed: set[Column] = set()  # the columns whose presence bears on some formula
    for column in reversed(sizes):
        result, *others = {results.get(reader) for reader in readers[column]} or {None}
        if result is None or others or sizes[result] != sizes[column]:
            result = column
            if not all(isinstance(reader, Store) for reader in readers[column]):
                needed.add(column)
        carriers = _carriers(column, column in needed)
        if not any(isinstance(c, Broadcast) and not c.present for c in carriers):
            results[column] = result
            members[result].add(column)
            needed.update(carriers)
    return {
        result: _formula(result, own, sizes, readers, needed)
        for result, own in members.items()
        if _gains(own)
    }


def _gains(members: set[Column]) -> bool:
    """Tells whether a formula is worth making. A lone cast or comparison is quicker by itself."""
    working = [column for column in members if not isinstance(column, Everywhere)]
    return len(working) > 1 or any(
        column.dtype.kind != "b" and not isinstance(column, Convert) for column in working
    )


def _arguments(part: Any) -> tuple[Column, ...]:
    """Gives the arguments of a column that works lane by lane; a choice's condition comes last."""
    match part:
        case Apply():
            return part.arguments
        case Choose():
            return part.if_true, part.if_false, part.condition
        case Convert() | Everywhere():
            return (part.argument,)
    return ()


def _arguments_first(roots: Sequence[Column], within: set[Column] | None = None) -> list[Column]:
    """Lists some columns and those under them, or only those `within` a set, depth first."""
    done: dict[Column, None] = {}
    pending = [(column, False) for column in roots]
    while pending:
        column, is_ready = pending.pop()
        if is_ready:
            done[column] = None
        elif column not in done and (within is None or column in within):
            pending.append((column, True))
            pending += [(argument, False) for argument in reversed(_arguments(column))]
    return list(done)


def _size_of_numbers(column: Column, sizes: Mapping[Column, int]) -> int | None:
    """Gives the item size of a formula that could compute a column, from its arguments' `sizes`."""
    dtype = column.dtype
    match column:
        case Apply(arguments=(first, *others)):
            dtype = first.dtype
            is_mixed = any(other.dtype != dtype for other in others)
            if is_mixed or column.ufunc not in _OPERATIONS.get(dtype.kind, ()):
                return None
            if dtype.kind == "b":  # bytes are quicker to combine, unless they come as masks
                return next(filter(None, map(sizes.get, column.arguments)), None)
        case Choose(condition=Broadcast() | Expand()):
            return None  # where its condition is uniform, the column computes only one branch
        case Choose():
            pass
        case Convert(argument=argument) if argument.dtype.char + dtype.char in ("?f", "?d", "fd"):
            pass
        case Everywhere(argument=argument):
            return sizes.get(argument)
        case _:
            return None
    return dtype.itemsize if dtype.kind in "fi" and dtype.itemsize in (4, 8) else None


def _carriers(column: Column, is_needed: bool) -> list[Column]:
    """Gives the arguments whose absence would change a column's values, or a needed presence."""
    match column:
        case Apply() if is_needed or (column.deciders and column.fill is not None):
            return [column.arguments[n] for n in column.deciders or column.counted]
        case Choose() if is_needed:
            return [column.if_true, column.if_false]
        case Convert() if is_needed:
            return [column.argument]
    return []


def _formula(
    result: Column,
    members: set[Column],
    sizes: Mapping[Column, int],
    readers: Mapping[Any, Sequence[Any]],
    needed: set[Column],
) -> Formula:
    """Builds the formula that computes `result` by way of the other members."""
    steps = _arguments_first([result], members)
    inputs = [*dict.fromkeys(c for step in steps for c in _arguments(step) if c not in members)]
    carriers = {c for step in steps for c in _carriers(step, step in needed)}
    instructions, n_spills = _instructions(steps, inputs)
    return Formula(
        result.loop,
        result.dtype,
        by_columns=replace(result),
        size=sizes[result],
        inputs=tuple(
            Input(c, is_private=members.issuperset(readers[c]), must_be_present=c in carriers)
            for c in inputs
        ),
        instructions=tuple(instructions),
        n_spills=n_spills,
    )


def _instructions(steps: list[Column], inputs: list[Column]) -> tuple[list[Instruction], int]:
    """Gives the instructions that leave the last step in the accumulator, and counts the spills."""
    numbers = {column: n for n, column in enumerate(inputs + steps)}
    written: list[Instruction] = []
    held = None  # the number of the value in the accumulator
    for step in steps:
        arguments = [numbers[argument] for argument in _arguments(step)]
        if (operation := _operation_of(step)) is None:
            numbers[step] = arguments[0]
            continue
        if isinstance(step, Choose):
            *operands, taken = arguments
            own = Instruction("choose", operand=operands[0], if_false=operands[1])
        else:
            first, second = arguments[0], arguments[-1]
            takes_second = first != held == second
            taken, operand = (second, first) if takes_second else (first, second)
            is_swapped = takes_second != operation.is_swapped
            own = Instruction(operation.name, operand * (len(arguments) > 1), is_swapped)
        written += [Instruction("load", taken)] * (taken != held) + [own]
        written += [Instruction("logical_not")] * operation.is_negated
        held = numbers[step]
        written.append(Instruction("store", held))
    if held != numbers[steps[-1]]:
        written.append(Instruction("load", numbers[steps[-1]]))
    return _without_unread_spills(written, len(inputs))


def _operation_of(step: Column) -> Operation | None:
    """Gives a member's operation, or None if its values are its argument's as they are fetched."""
    match step:
        case Apply():
            return _OPERATIONS[step.arguments[0].dtype.kind][step.ufunc]
        case Choose():
            return Operation("choose")
        case Convert() if step.argument.dtype.kind == "b":
            return Operation("one_if_true")
    return None


def _without_unread_spills(
    instructions: list[Instruction], n_inputs: int
) -> tuple[list[Instruction], int]:
    """Drops each store that no instruction reads, and numbers the others without gaps."""
    read = {n for i in instructions if i.operation != "store" for n in (i.operand, i.if_false)}
    numbers = {old: new for new, old in enumerate(sorted(read.union(range(n_inputs))))}
    kept = [
        i._replace(operand=numbers[i.operand], if_false=numbers[i.if_false])
        for i in instructions
        if i.operand in numbers
    ]
    return kept, len(numbers) - n_inputs

"""Finds the parts of a step that are the same in every call of a bound plan.

With `A` bound in `C[i,j] = (A[i,j] + A[j,i]) * x[j]`, the union's lanes are fixed, and so are the
sum's values. The product's values vary with `x`, but where it is present is still fixed.
"""

from collections.abc import Container
from typing import Any

from coiterate.planner.program import loops as part
from coiterate.planner.program.inspection import inputs_of, is_always_present, without_gates
from coiterate.planner.program.loops import Column, ConstantSlot, Loop, TensorSlot
from coiterate.planner.program.selection import Best

_ROWS = (
    part.OperandRows,
    part.ComputedRows,
    part.InterleavedRows,
    part.ProductRows,
    part.Panel,
    part.TilePanel,
    part.MatrixRows,
)
# These have an operand's fibers among their inputs, and read its values too.
_LOADING_FIBERS = part.Patched, part.TileDot, part.TilePanel


def holds_rows(column: Column) -> bool:
    """Tells whether a column's values are the addresses of rows, which last only for a block."""
    if isinstance(column, part.Expand | part.Choose | part.Everywhere | part.Spread):
        return any(isinstance(item, Column) and holds_rows(item) for item in inputs_of(column))
    return isinstance(column, _ROWS)


def carried_by(payload: part.Payload) -> part.Values | part.Workspace | None:
    """Gives the side of a join, or the workspace, whose values a loop's lanes carry."""
    source = without_gates(payload.loop.source)
    if isinstance(source, part.DrainedColumns) and payload.loop.parent:
        source = without_gates(payload.loop.parent.source)
    if isinstance(source, part.Join):
        side = source.right if payload.side else source.left
        return side if isinstance(side, part.Values) else None
    return source.workspace if isinstance(source, part.Drained) else None


class FixedParts:
    """Answers for parts, from which tensors' patterns and values, and which constants, are fixed.

    An array's pattern is its shape, which is always fixed. Fixed values imply a fixed presence.
    """

    def __init__(
        self,
        patterns: Container[TensorSlot],
        tensors: Container[TensorSlot],
        constants: Container[int],
    ) -> None:
        self.patterns, self.tensors, self.constants = patterns, tensors, constants
        self._values: dict[Any, bool] = {}
        self._presence: dict[Any, bool] = {}
        self._lanes: dict[Loop, bool] = {}

    def lanes(self, loop: Loop) -> bool:
        """Tells whether a loop, and those around it, always have the same lanes."""
        if loop not in self._lanes:
            self._lanes[loop] = loop.parent is None or (
                self.lanes(loop.parent) and self._stream_lanes(loop.source)
            )
        return self._lanes[loop]

    def values(self, item: Any) -> bool:
        """Tells whether a column, a sink or any other part always gives the same values."""
        if item not in self._values:
            self._values[item] = self._has_fixed_values(item)
        return self._values[item]

    def presence(self, item: Any) -> bool:
        """Tells whether a column, a term or a workspace is always present in the same lanes."""
        if item not in self._presence:
            has_lanes = not isinstance(item, Column) or self.lanes(item.loop)
            self._presence[item] = has_lanes and self._has_fixed_presence(item)
        return self._presence[item]

    def _stream_lanes(self, stream: Any) -> bool:
        """Tells whether a stream has fixed lanes, whatever values they carry."""
        match stream:
            case part.Values():
                return self.presence(stream.column)
            case part.Drained():
                return self.presence(stream.workspace)
            case Best():
                return self.values(stream)
        return all(
            self._stream_lanes(item) if isinstance(item, part.Stream) else self.values(item)
            for item in inputs_of(stream)
        ) and (not isinstance(stream, part.Occupied) or stream.operand in self.patterns)

    def _has_fixed_values(self, item: Any) -> bool:
        match item:
            case Loop():
                return self.lanes(item)
            case part.IsPresent():
                return self.presence(item.argument)
            case part.Fibers() | part.TiledFibers() | part.Occupied():
                is_fixed = item.operand in self.patterns
            case part.Payload() | part.MergedPosition():
                is_fixed = self.lanes(item.loop) and self._carries_fixed_values(item)
            case _:
                is_fixed = not hasattr(item, "operand") or item.operand in self.tensors
        if isinstance(item, _LOADING_FIBERS) and item.fibers.operand not in self.tensors:
            return False
        slots = [field for field in vars(item).values() if type(field) is ConstantSlot]
        is_fixed = is_fixed and all(slot in self.constants for slot in slots)
        return is_fixed and all(map(self.values, inputs_of(item)))

    def _carries_fixed_values(self, column: part.Payload | part.MergedPosition) -> bool:
        if isinstance(column, part.MergedPosition):
            return True
        source, carried = without_gates(column.loop.source), carried_by(column)
        if isinstance(source, part.Join) and source.fills:
            return source.fills[column.side] in self.constants and self.values(carried)
        return self.values(carried or source)

    def _has_fixed_presence(self, item: Any) -> bool:
        match item:
            case part.Broadcast() | part.Payload() | part.Everywhere():
                return True
            case part.Apply():
                return all(self.presence(item.arguments[n]) for n in item.deciders or item.counted)
            case part.Choose():
                branches = item.if_true, item.if_false
                return all(map(is_always_present, branches)) or (
                    self.values(item.condition) and all(map(self.presence, branches))
                )
            case part.Reduce(pooled=True) | part.StoppingReduce():
                return self.values(item)
            case part.Reduce():
                return self.presence(item.body)
            case part.Workspace():
                keys_are_fixed = item.keys is None or self.values(item.keys)
                terms_are_fixed = item.term is None or self.presence(item.term)
                return self.lanes(item.loops[-1]) and keys_are_fixed and terms_are_fixed
            case part.FoldGaps():
                return self.values(item.count) and self.presence(item.background)
            case part.Fibers() | part.TiledFibers():
                return self.values(item)
        if isinstance(item, _PRESENT_BY_INPUTS):
            return all(
                self.lanes(each) if isinstance(each, Loop) else self.presence(each)
                for each in inputs_of(item)
            )
        return self.values(item)


# Where these are present follows from where their inputs are, whatever the values.
_PRESENT_BY_INPUTS = (
    *_ROWS,
    *_LOADING_FIBERS,
    part.Load,
    part.Linear,
    part.Expand,
    part.Convert,
    part.IsPresent,
    part.Spread,
    part.WorkspaceProbe,
    part.RowElement,
    part.RowDot,
    part.RowTerm,
    part.Term,
)

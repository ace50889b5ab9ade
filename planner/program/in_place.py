"""The parts of a program that write into a tensor or an array that exists already."""

from collections.abc import Container

import numpy as np

from coiterate.planner.program.inspection import inputs_of, is_numpy_ufunc, parts_under
from coiterate.planner.program.loops import (
    Apply,
    Column,
    DType,
    Fibers,
    Folding,
    Load,
    Lookup,
    Occupied,
    Patched,
    RowTerm,
    Sink,
    Term,
    Workspace,
)
from coiterate.planner.program.selection import Best
from coiterate.planner.records import record


@record
class Required(Column):
    """The same positions, or a `FormatError` if one is absent where `wanted` is present."""

    position: Column
    wanted: Column
    name: str
    coordinates: tuple[Column, ...]  # computed only for the error


@record
class Overwrite(Sink):
    """Stores the values of the lanes where `wanted` is present, and leaves the rest alone."""

    position: Column
    values: Column
    wanted: Column


@record
class Rehearsal(Sink):
    """Runs another sink's loops and computes its columns, to meet any error, but writes nothing."""

    columns: tuple[Column, ...]


def rehearsal_of(sink: Sink, may_run_out: bool) -> Rehearsal | None:
    """Gives what to run first, so that a sink is not refused once it has begun to write.

    It is None if nothing can refuse the sink. `may_run_out` says whether memory is limited.
    """
    parts = parts_under(sink)
    grows = may_run_out and any(isinstance(part, Workspace | Lookup | Best) for part in parts)
    if grows or any(isinstance(p, Apply | Folding) and may_raise(p.ufunc, p.dtype) for p in parts):
        terms = [part for part in inputs_of(sink) if isinstance(part, Term | RowTerm)]
        read = [part for reader in (sink, *terms) for part in inputs_of(reader)]
    else:
        read = [part for part in inputs_of(sink) if isinstance(part, Required)]
    columns = tuple(part for part in read if isinstance(part, Column))
    return Rehearsal(sink.loops, columns) if columns else None


def reads_only_what_it_writes(sink: Sink, operands: Container[int]) -> bool:
    """Tells whether each lane reads these operands' values at only the position that it writes."""
    if not isinstance(sink, Overwrite):
        return False
    own = sink.position.position if isinstance(sink.position, Required) else sink.position
    for part in parts_under(sink):
        if isinstance(part, Fibers | Occupied) or (isinstance(part, Load) and part.position is own):
            continue  # the first two read no values
        if getattr(part.fibers if isinstance(part, Patched) else part, "operand", None) in operands:
            return False
    return True


def may_raise(ufunc: np.ufunc, dtype: DType) -> bool:
    """Tells whether a function may raise. Of NumPy's own, only a power of signed integers does."""
    return not is_numpy_ufunc(ufunc) or (ufunc is np.power and dtype.kind == "i")

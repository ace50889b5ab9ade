"""The parts of a program that write into a tensor or an array that exists already."""

from coiterate.planner.program.loops import Column, Sink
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

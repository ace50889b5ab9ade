"""Puts a step's estimated time and memory into words."""

from collections.abc import Sequence

from coiterate.planner.formats.levels import Layout
from coiterate.planner.program.loops import DType

COORDINATE_BYTES = 4


def stored_bytes(layout: Layout, dtype: DType, n_entries: float) -> float:
    """Estimates a tensor's memory, from its values and the coordinates of its last level."""
    has_coordinates = bool(layout) and not layout[-1].dense
    return n_entries * (dtype.itemsize + COORDINATE_BYTES * has_coordinates)


def duration(nanoseconds: float) -> str:
    """Writes a time to two digits, such as `1.3 ms`."""
    return _in_units(nanoseconds, ("ns", "us", "ms", "s"))


def memory(n_bytes: float) -> str:
    """Writes a size to two digits, such as `790 kB`."""
    return _in_units(n_bytes, ("B", "kB", "MB", "GB", "TB"))


def estimate(nanoseconds: float, n_bytes: float) -> str:
    """Writes a step's time and memory, such as `about 1.3 ms and 790 kB`."""
    return f"about {duration(nanoseconds)} and {memory(n_bytes)}"


def _in_units(amount: float, units: Sequence[str]) -> str:
    """Writes two digits, in the largest unit that fits; each is a thousand of the one before."""
    amount, n = float(f"{amount:.2g}"), 0
    while amount >= 1000 and n < len(units) - 1:
        amount, n = amount / 1000, n + 1
    return f"{amount:g} {units[n]}"

"""Tells which library is calling, where that library has no protocol for a foreign array.

SciPy's and pydata/sparse's operators consult neither `__array_ufunc__` nor `__array_priority__`
before they use their right operand, and Dask's `store` assigns a chunk to its target as it is.
Reading the stack is a last resort: use a protocol wherever a library has one.
"""

from collections.abc import Iterator
from types import FrameType

SCIPY_OPERATORS = {
    *("__add__", "__sub__", "__mul__", "__truediv__", "__matmul__"),
    *("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
}


def in_scipy_operator(frame: FrameType | None) -> bool:
    """Tells whether the calls that lead to `frame` entered scipy.sparse by a binary operator."""
    return _entry_into("scipy.sparse._", frame) in SCIPY_OPERATORS


def in_pydata_matmul(frame: FrameType | None) -> bool:
    """Tells whether the calls that lead to `frame` entered pydata/sparse by its `@`."""
    return _entry_into("sparse.", frame) == "__matmul__"


def in_dask_store(frame: FrameType | None) -> bool:
    """Tells whether Dask's `store` is writing a chunk, perhaps through Zarr or HDF5."""
    return ("dask.array.core", "load_store_chunk") in _calls(frame)


def _entry_into(package: str, frame: FrameType | None) -> str:
    """Names the outermost function of the run of calls within `package` that ends at `frame`."""
    entry = ""
    for module, function in _calls(frame):
        if not module.startswith(package):
            break
        entry = function
    return entry


def _calls(frame: FrameType | None) -> Iterator[tuple[str, str]]:
    """Gives the module and function of each call on the stack, innermost first."""
    while frame is not None:
        yield frame.f_globals.get("__name__", ""), frame.f_code.co_name
        frame = frame.f_back

"""Loads and saves tensors, by the file's suffix."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from coiterate.base.metering import within_max_bytes
from coiterate.construct import astensor, from_coords
from coiterate.interop.adopt import adopt
from coiterate.io import frostt, matrix_market, npz
from coiterate.io.compression import CODECS, compressing, opened_as_text
from coiterate.io.file_contents import Listing
from coiterate.io.text_reader import TextReader
from coiterate.planner.errors import FormatError, ShapeError
from coiterate.planner.formats.names import Format
from coiterate.storage.arrays import checked_shape, number_dtype
from coiterate.storage.data import Array
from coiterate.tensor import Tensor

WRITERS = {
    ".mtx": matrix_market.write,
    ".ttx": matrix_market.write_any_rank,
    ".tns": frostt.write,
    ".npz": npz.write,
}


@within_max_bytes
def load(
    path: str | os.PathLike[str],
    format: Format | str | None = None,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
    index_base: int | None = None,
) -> Tensor:
    """Read a .mtx, .ttx or .tns file, each perhaps with .gz, .bz2 or .xz, or a .npz file.

    Without `format`, a list of entries loads as sorted COO with duplicates added, and anything
    else as it was stored. `shape` serves a .tns file that declares none, and must match any other
    file. A cast to `dtype` may round floats, but may not drop a fraction or an imaginary part,
    or overflow. A text file's coordinates count from `index_base`, which is 0 or by default 1.
    """
    path = Path(path)
    kind, compression = _suffixes(path)
    if index_base not in (None, 0, 1):
        raise ValueError(f"index_base must be 0 or 1, not {index_base!r}")
    if index_base is not None and kind == ".npz":
        raise TypeError(f"{path}: index_base is for text files; an archive counts from 0")
    shape = None if shape is None else checked_shape(shape)
    dtype = None if dtype is None else number_dtype(dtype)
    try:
        found = _read(path, kind, compression, shape, dtype, int(index_base != 0))
        if shape not in (None, found.shape):
            raise ShapeError(f"the file has shape {found.shape}, not {shape}; leave shape out")
        tensor = found if isinstance(found, Tensor) else _assembled(found, format)
        if dtype is not None and dtype != tensor.dtype:
            tensor = _as_dtype(tensor.copy(), dtype)  # a copy has its duplicates added
        return astensor(tensor, format)
    except (FormatError, ShapeError, TypeError) as error:
        raise type(error)(f"{path}: {error}") from error.__cause__


@within_max_bytes
def save(path: str | os.PathLike[str], t: Any) -> None:
    """Write a Tensor, or whatever `astensor` takes, to any kind of file that `load` reads.

    The file appears whole or not at all. A tensor that the kind of file cannot hold is refused.
    """
    path = Path(path)
    (kind, compression), tensor = _suffixes(path), Tensor._wrap(adopt(t))
    with _replacing(path) as file, compressing(file, compression) as stream:
        WRITERS[kind](stream, tensor)


def _suffixes(path: Path) -> tuple[str, str]:
    """Give the suffix for the kind of file, and that for its compression or ""."""
    for kind in WRITERS:
        for compression in ("",) if kind == ".npz" else ("", *CODECS):
            if path.name.lower().endswith(kind + compression):
                return kind, compression
    raise FormatError(
        f"{path}: the name must end in .npz, or in .mtx, .ttx or .tns and perhaps .gz, .bz2 or .xz"
    )


def _read(
    path: Path,
    kind: str,
    compression: str,
    shape: tuple[int, ...] | None,
    dtype: np.dtype[Any] | None,
    index_base: int,
) -> Tensor | Listing:
    if kind == ".npz":
        with path.open("rb") as file:
            return npz.read(file)
    with opened_as_text(path, compression) as stream:
        reader = TextReader(stream, index_base)
        if kind == ".tns":
            return frostt.read(reader, shape, dtype)
        return matrix_market.read(reader, dtype, any_rank=kind == ".ttx")


def _assembled(listing: Listing, format: Format | str | None) -> Tensor:
    coords, values, shape, dtype, fill = listing
    if dtype is not None:
        values = _cast(values, dtype, FormatError)
    if coords is None:
        return astensor(values, format)
    return from_coords(coords, values, shape, "coo" if format is None else format, fill_value=fill)


def _as_dtype(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    fill = _cast(np.array([tensor.fill_value]), dtype, TypeError)[0]
    values = _cast(tensor.values, dtype, TypeError)
    return tensor._with_values(values, fill)


def _cast(values: Array, dtype: np.dtype[Any], refusal: type[Exception]) -> Array:
    if dtype == values.dtype:
        return values
    real = values if dtype.kind in "bc" else values.real
    with np.errstate(all="ignore"):
        result = real.astype(dtype)
    lost = values.imag != 0 if real is not values else np.zeros(values.shape, bool)
    if dtype.kind in "iu":
        # As a float the limit's successor is exact, where the limit itself would round up to it.
        past = np.float64(np.iinfo(dtype).max + 1)
        lost |= (result != real) | (real.dtype.kind == "f" and real >= past)
    elif dtype.kind != "b":
        lost |= np.isinf(result) & np.isfinite(real)
    if lost.any():
        raise refusal(f"dtype {dtype} cannot hold the value {values[lost][0]}; use a wider dtype")
    return result


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a new file beside `path`, which takes its place once it is whole and on disk."""
    target = path.resolve()  # a link keeps pointing at the file
    if target.exists() and not target.is_file():
        raise FileExistsError(f"{path} exists and is not a regular file")
    partial = target.with_name(f".coiterate-{os.urandom(8).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except BaseException as error:
        if partial.exists():
            partial.unlink()
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise

"""Loading and saving tensors, by the file's suffix."""

import gzip
import os
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, cast

import numpy as np
from numpy.typing import DTypeLike

from coiterate.construct import astensor, from_coords
from coiterate.io import frostt, matrix_market, npz
from coiterate.io.file_contents import Listing
from coiterate.io.text_reader import TextReader
from coiterate.planner.errors import FormatError, ShapeError
from coiterate.planner.formats.names import Format
from coiterate.storage.arrays import checked_shape, number_dtype
from coiterate.storage.data import Array
from coiterate.tensor import Tensor, tensor_of

SUFFIXES = (".mtx", ".mtx.gz", ".tns", ".tns.gz", ".npz")
WRITERS = {".mtx": matrix_market.write, ".tns": frostt.write, ".npz": npz.write}


def load(
    path: str | os.PathLike[str],
    format: Format | str | None = None,
    *,
    shape: Sequence[int] | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Read a .mtx or .tns file, either perhaps with .gz, or a .npz file.

    Without `format`, a list of entries loads as sorted COO with duplicates added, and anything
    else as it was stored. `shape` serves a .tns file that declares none, and must match any other
    file. A cast to `dtype` may round floats, but may not drop a fraction or an imaginary part,
    or overflow.
    """
    path = Path(path)
    suffix = _suffix(path)
    shape = None if shape is None else checked_shape(shape)
    dtype = None if dtype is None else number_dtype(dtype)
    try:
        found = _read(path, suffix, shape, dtype)
        if shape not in (None, found.shape):
            raise ShapeError(f"the file has shape {found.shape}, not {shape}; leave shape out")
        tensor = found if isinstance(found, Tensor) else _assembled(found, format)
        if dtype is not None and dtype != tensor.dtype:
            tensor = _as_dtype(tensor.copy(), dtype)  # a copy has its duplicates added
        return astensor(tensor, format)
    except (FormatError, ShapeError, TypeError) as error:
        raise type(error)(f"{path}: {error}") from error.__cause__


def save(path: str | os.PathLike[str], t: Any) -> None:
    """Write a Tensor, or whatever `astensor` takes, to a .mtx, .tns (or .gz) or .npz file.

    The file appears whole or not at all. A tensor that the kind of file cannot hold is refused.
    """
    path = Path(path)
    suffix, tensor = _suffix(path), astensor(t)
    write = WRITERS[suffix.removesuffix(".gz")]
    with _replacing(path) as file:
        if suffix.endswith(".gz"):
            # With no name or time in it, the same tensor gives the same bytes.
            with gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0) as zipped:
                write(cast(BinaryIO, zipped), tensor)
        else:
            write(file, tensor)


def _suffix(path: Path) -> str:
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return suffix
    raise FormatError(f"{path}: the name must end in one of {', '.join(SUFFIXES)}")


def _read(
    path: Path, suffix: str, shape: tuple[int, ...] | None, dtype: np.dtype[Any] | None
) -> Tensor | Listing:
    if suffix == ".npz":
        with path.open("rb") as file:
            return npz.read(file)
    opener: Any = gzip.open if suffix.endswith(".gz") else open
    try:
        # Comments may be in any encoding; a replaced character in a number is refused by line.
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as stream:
            reader = TextReader(stream)
            if suffix.startswith(".mtx"):
                return matrix_market.read(reader)
            return frostt.read(reader, shape, dtype)
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise FormatError(f"not a whole gzip file: {error}") from error


def _assembled(listing: Listing, format: Format | str | None) -> Tensor:
    coords, values, shape, dtype = listing
    if dtype is not None:
        values = _cast(values, dtype, FormatError)
    if coords is None:
        return astensor(values, format)
    return from_coords(coords, values, shape, "coo" if format is None else format)


def _as_dtype(tensor: Tensor, dtype: np.dtype[Any]) -> Tensor:
    fill = _cast(np.array([tensor.fill_value]), dtype, TypeError)[0]
    values = _cast(tensor.values, dtype, TypeError)
    return tensor_of(replace(tensor._storage, values=values), fill)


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
    """A new file beside `path` that takes its place once it is whole and on disk."""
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

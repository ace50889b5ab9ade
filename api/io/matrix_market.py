"""Matrix Market .mtx files. scipy.io converts the numbers, from lines that we have checked."""

import inspect
import io
import itertools
import math
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from coiterate.base.settings import check_bytes
from coiterate.io.file_contents import Listing
from coiterate.io.text_reader import Table, TextReader, quoted, read_columns
from coiterate.io.text_writer import CHUNK_ENTRIES, write_entries, written_dtype
from coiterate.planner.errors import FormatError
from coiterate.planner.formats.layouts import is_array
from coiterate.storage.arrays import index_dtype
from coiterate.storage.data import Array
from coiterate.tensor import Tensor


class Field(NamedTuple):
    value_kinds: str
    dtype: type[np.generic]
    saved_from: str  # the kinds of dtype that it can stand for


class Banner(NamedTuple):
    object: str
    format: str
    field: str
    symmetry: str


FIELDS = {
    "real": Field("r", np.float64, "f"),
    "double": Field("r", np.float64, "f"),
    "complex": Field("rr", np.complex128, "c"),
    "integer": Field("i", np.int64, "biu"),
    "unsigned-integer": Field("u", np.uint64, "u"),  # SciPy's extension
    "pattern": Field("", np.float64, ""),
}
MIRRORS = {"symmetric": np.positive, "skew-symmetric": np.negative, "hermitian": np.conjugate}
CHOICES = (("matrix", "vector"), ("coordinate", "array"), tuple(FIELDS), ("general", *MIRRORS))


def read(reader: TextReader) -> Listing:
    banner = _banner(reader)
    field, listed = FIELDS[banner.field], banner.format == "coordinate"
    rank = 2 if banner.object == "matrix" else 1
    meaning = (
        "the rows and columns" if rank == 2 else "the length"
    ) + ", then the entries" * listed
    line = reader.take("its size line")
    counts = line.counts(rank + listed, meaning)
    shape, dtype = counts[:rank], reader.noted_dtype(field.saved_from)
    if banner.symmetry != "general" and shape[0] != shape[1]:
        raise line.error(f"a {banner.symmetry} matrix is square, not {shape[0]} x {shape[1]}")
    if not listed:
        return Listing(None, _read_array(reader, banner, shape), shape, dtype)

    table = Table(shape, field.value_kinds, counts[-1])
    if rank == 1 or not counts[-1]:
        coords, parts = read_columns(reader, table)
        return Listing(coords, np.concatenate(parts, dtype=field.dtype), shape, dtype)
    width = 2 * index_dtype(*shape).itemsize + np.dtype(field.dtype).itemsize
    check_bytes(counts[-1] * width, f"reading the {counts[-1]:,} entries of line {line.number}")
    matrix = _mmread(reader, table, banner, counts)
    rows, columns, values = matrix.row, matrix.col, matrix.data
    if banner.symmetry != "general":
        rows, columns, values = _both_triangles(rows, columns, values, banner.symmetry)
    return Listing([rows, columns], values, shape, dtype)


def write(file: BinaryIO, tensor: Tensor) -> None:
    if tensor.ndim not in (1, 2):
        raise FormatError(
            f"a .mtx file holds a matrix or a vector, not rank {tensor.ndim}; save to .npz or .tns"
        )
    dtype = written_dtype(tensor, ".mtx")
    field = next(name for name, field in FIELDS.items() if field.dtype == dtype)
    if dense := is_array(tensor._layout()):
        values = tensor.toarray().ravel(order="F")
        coords, counts = np.empty((0, len(values)), np.int64), tensor.shape
    else:
        coords, values = tensor.to_coords()
        counts = (*tensor.shape, len(values))
    kind = f"{'matrix' if tensor.ndim == 2 else 'vector'} {'array' if dense else 'coordinate'}"
    header = f"%%MatrixMarket {kind} {field} general\n% coiterate dtype={tensor.dtype}\n"
    file.write(f"{header}{' '.join(map(str, counts))}\n".encode())
    values = values.astype(dtype, copy=False)
    if len(coords) == 1:
        write_entries(file, coords, values)  # SciPy has no vector objects
    else:
        _mmwrite(file, coords, values, tensor.shape)


def _banner(reader: TextReader) -> Banner:
    line = reader.first_line()
    words = [word.lower() for word in line.fields]
    if len(words) != 5 or words[0] not in ("%%matrixmarket", "%matrixmarket"):
        raise line.error(
            "expected a banner such as '%%MatrixMarket matrix coordinate real general', "
            f"found {quoted(' '.join(line.fields))}"
        )
    for part, word, choices in zip(Banner._fields, words[1:], CHOICES, strict=True):
        if word not in choices:
            raise line.error(f"the {part} {quoted(word)} is not one of {', '.join(choices)}")
    banner = Banner(*words[1:])
    for one, other in (
        ("vector", banner.symmetry if banner.symmetry in MIRRORS else None),
        ("pattern", "array"),
        ("pattern", "skew-symmetric"),
        ("unsigned-integer", "skew-symmetric"),
    ):
        if one in banner and other in banner:
            raise line.error(f"a file cannot be both {one} and {other}")
    return banner


def _read_array(reader: TextReader, banner: Banner, shape: tuple[int, ...]) -> Array:
    """Values run down the columns, of the lower triangle alone if there is a symmetry."""
    field, n = FIELDS[banner.field], shape[0]
    n_bytes = math.prod(max(1, size) for size in shape) * np.dtype(field.dtype).itemsize
    check_bytes(n_bytes, f"a dense array of shape {shape}")
    gap = int(banner.symmetry == "skew-symmetric")  # its diagonal is not listed
    n_values = math.prod(shape) if banner.symmetry == "general" else n * (n + 1) // 2 - gap * n
    table = Table((), field.value_kinds, n_values)
    if n_values:
        values: Array = _mmread(reader, table, banner, (n_values, 1)).reshape(-1)
    else:
        values = read_columns(reader, table._replace(sizes=(1,)))[1][0]
    if banner.symmetry == "general":
        return np.ascontiguousarray(values.reshape(shape, order="F"))
    array, upper = np.zeros(shape, field.dtype), ~np.tri(n, k=gap - 1, dtype=bool)
    array[upper] = _mirrored(values, banner.symmetry)
    array.T[upper] = values
    return array


def _mirrored(values: Array, symmetry: str) -> Array:
    least = np.iinfo(np.int64).min
    if symmetry == "skew-symmetric" and values.dtype == np.int64 and (values == least).any():
        raise FormatError(f"the mirror image of the value {least} does not fit in int64")
    mirrored: Array = MIRRORS[symmetry](values)
    return mirrored


def _both_triangles(
    rows: Array, columns: Array, values: Array, symmetry: str
) -> tuple[Array, Array, Array]:
    below, above = rows > columns, rows < columns
    off_diagonal = below | above
    if symmetry == "skew-symmetric" and len(wrong := rows[~off_diagonal & (values != 0)]):
        place = int(wrong[0]) + 1
        raise FormatError(f"the entry ({place}, {place}) of a skew-symmetric matrix is not 0")
    if below.any() and above.any():
        lower = np.rec.fromarrays([rows[below], columns[below]])
        if len(twice := np.intersect1d(lower, np.rec.fromarrays([columns[above], rows[above]]))):
            row, column = (place + 1 for place in twice[0].item())
            raise FormatError(
                f"the entries ({row}, {column}) and ({column}, {row}) are both listed, but a "
                f"{symmetry} file lists one triangle; if this one lists both, call it general"
            )
    return (
        np.concatenate([rows, columns[off_diagonal]]),
        np.concatenate([columns, rows[off_diagonal]]),
        np.concatenate([values, _mirrored(values[off_diagonal], symmetry)]),
    )


class _Pipe(io.RawIOBase):
    """Chunks as a stream. An error ends it and is kept, so that none is raised through C++."""

    def __init__(self, chunks: Iterator[bytes | bytearray]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")
        self.error: BaseException | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            left = self._left or memoryview(next(self._chunks, b""))
        except BaseException as error:
            self.error = error
            return 0
        n = min(len(buffer), len(left))
        buffer[:n], self._left = left[:n], left[n:]
        return n


def _mmread(reader: TextReader, table: Table, banner: Banner, counts: tuple[int, ...]) -> Any:
    """SciPy's threads convert each chunk while this one checks the next."""
    from scipy.io import mmread

    field = banner.field.replace("double", "real")
    sizes = " ".join(map(str, counts))
    header = f"%%MatrixMarket matrix {banner.format} {field} general\n{sizes}\n".encode()
    pipe = _Pipe(itertools.chain([header], (chunk.text for chunk in reader.chunks(table))))
    options = {"spmatrix": False} if "spmatrix" in inspect.signature(mmread).parameters else {}
    stream = io.BufferedReader(pipe, 1 << 16)
    try:
        result = mmread(stream, **options)
        stream.read()  # whatever follows the last entry has to be checked too
    except ValueError:
        if pipe.error is None:
            raise
    if pipe.error is not None:
        raise pipe.error
    return result


def _mmwrite(file: BinaryIO, coords: Array, values: Array, shape: tuple[int, ...]) -> None:
    """By chunks through memory, so that a full disk is an ordinary OSError."""
    from scipy.io import mmwrite
    from scipy.sparse import coo_array

    for start in range(0, len(values), CHUNK_ENTRIES):
        chunk, text = slice(start, start + CHUNK_ENTRIES), io.BytesIO()
        if len(coords):
            part = coo_array((values[chunk], tuple(coords[:, chunk])), shape=shape)
        else:
            part = values[chunk, None]
        mmwrite(text, part, symmetry="general")
        text.seek(0)
        while text.readline().startswith(b"%"):  # ends having read the size line
            pass
        file.write(text.read())

"""The core suite's matrices, tensors and images: generated or read once, then kept under build/."""

import functools
import os
import pickle
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar

import numpy as np
import scipy.io
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array, kronsum, tril

Array: TypeAlias = NDArray[Any]
P = ParamSpec("P")
T = TypeVar("T")

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / "build" / "bench" / f"{zlib.crc32(Path(__file__).read_bytes()):08x}"
IMAGES = {
    "2d-0.1%": (2, 1800, 0.001),
    "2d-1%": (2, 1800, 0.01),
    "2d-10%": (2, 1800, 0.1),
    "3d-0.1%": (3, 200, 0.001),
}
GENERATED = {"matrix": ("laplacian", "uniform", "rmat"), "tensor": ("fibers",), "image": IMAGES}
FOLDERS: list[Path] = []  # in which to look for public data
USUAL_FILES = {"bcsstk16", "musae_github", "fb15k-237"}
MAX_MULTIPLICATIONS = 30_000_000  # the square of a power-law graph would not fit in memory


class Input(NamedTuple):
    name: str
    kind: str
    scale: float = 1.0
    path: str | None = None
    modified: float = 0.0  # so that a changed file misses the cache


class Entries(NamedTuple):
    """A list of entries of any rank."""

    coords: Array
    values: Array
    shape: tuple[int, ...]


def available(scale: float, folder: Path | None, every_file: bool = False) -> list[Input]:
    """The generated inputs, then the folder's usual files, or all of them if it has none."""
    generated = [Input(name, kind, scale) for kind, names in GENERATED.items() for name in names]
    files = []
    for path in sorted(folder.resolve().rglob("*")) if folder else []:
        name, _, suffix = path.name.removesuffix(".gz").rpartition(".")
        if kind := {"mtx": "matrix", "tns": "tensor"}.get(suffix):
            files.append(Input(name, kind, scale, str(path), path.stat().st_mtime))
    usual = [file for file in files if file.name in USUAL_FILES]
    return generated + (files if every_file or not usual else usual)


def public_file(name: str) -> Path:
    """Finds a file that the project does not ship. A case that needs a missing one is skipped."""
    for folder in FOLDERS:
        for path in folder.rglob(name):
            return path
    raise FileNotFoundError(f"{name} is not in a folder given with --data")


def cached(make: Callable[P, T]) -> Callable[P, T]:
    @functools.wraps(make)
    def load(*args: P.args, **kwargs: P.kwargs) -> T:
        path = CACHE / f"{make.__name__}-{zlib.crc32(repr((args, kwargs)).encode()):08x}.pickle"
        if not path.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            with partial.open("wb") as file:
                pickle.dump(make(*args, **kwargs), file, protocol=4)
            partial.replace(path)
        # Copying gives each buffer NumPy's own alignment and huge pages, as users' arrays have.
        with path.open("rb") as file:
            loaded = pickle.load(file)
        if isinstance(loaded, Entries):
            return Entries(loaded.coords.copy(), loaded.values.copy(), loaded.shape)
        return loaded.copy()

    return load


def dense(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


def assemble(rows: Array, columns: Array, shape: tuple[int, int], seed: int = 0) -> csr_array:
    coords = rows.astype(np.int32), columns.astype(np.int32)
    return coo_array((dense(len(rows), seed=seed), coords), shape=shape).tocsr()


def laplacian(n_rows: int) -> csr_array:
    side = max(3, round(n_rows**0.5))
    line = diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return csr_array(kronsum(line, line, format="csr"))


def uniform(n_rows: int, per_row: int = 20, n_columns: int | None = None) -> csr_array:
    shape = n_rows, n_columns or n_rows
    columns = np.random.default_rng(1).integers(shape[1], size=n_rows * per_row, dtype=np.int32)
    return assemble(np.arange(n_rows, dtype=np.int32).repeat(per_row), columns, shape)


def rmat(n_entries: int) -> csr_array:
    """Graph500's generator: 16 edges a vertex, quadrants at 57:19:19:5, shuffled labels."""
    rng = np.random.default_rng(2)
    n_bits = max(2, round(np.log2(n_entries / 16)))
    rows, columns = np.zeros((2, n_entries), np.int32)
    for _ in range(n_bits):
        draw = rng.random(n_entries, np.float32)
        rows = 2 * rows + (draw >= 0.76)
        columns = 2 * columns + (((draw >= 0.57) & (draw < 0.76)) | (draw >= 0.95))
    labels = rng.permutation(2**n_bits)
    return assemble(labels[rows], labels[columns], (2**n_bits, 2**n_bits))


@cached
def matrix(source: Input) -> csr_array:
    if source.path:
        return csr_array(scipy.io.mmread(source.path).real, dtype=np.float64)
    make, size = {
        "laplacian": (laplacian, 1_000_000),
        "uniform": (uniform, 200_000),
        "rmat": (rmat, 2_100_000),
    }[source.name]
    return make(max(32, round(size * source.scale)))


def _move(A: csr_array, source: Input, shift: int) -> csr_array:
    rows, columns = A.tocoo().coords
    share = 1.0 if source.name == "laplacian" else 0.5
    moves = np.random.default_rng(shift).random(A.nnz) < share
    return assemble(rows, (columns + shift * moves) % A.shape[1], A.shape, seed=shift)


@cached
def moved(source: Input, shift: int) -> csr_array:
    """The matrix with half its entries, or all of a Laplacian's, moved `shift` columns."""
    return _move(matrix(source), source, shift)


@cached
def thinned(source: Input) -> csr_array:
    B = moved(source, 1).tocoo()
    kept = np.random.default_rng(3).choice(B.nnz, max(1, B.nnz // 1000), replace=False)
    return assemble(B.row[kept], B.col[kept], B.shape)


def _for_products(source: Input) -> csr_array:
    A = matrix(source._replace(scale=source.scale / 5) if source.name == "uniform" else source)
    return A[: min(A.shape), : min(A.shape)]


def _affordable(A: csr_array, scale: float) -> csr_array:
    """A leading square block whose square needs no more than the allowed multiplications."""
    while np.diff(A.indptr)[A.indices].sum() > MAX_MULTIPLICATIONS * scale:
        size = A.shape[0] * 9 // 10
        A = A[:size, :size]
    return A


@cached
def factor(source: Input, shift: int) -> csr_array:
    if shift:
        return _move(factor(source, 0), source, shift)
    return _affordable(_for_products(source), source.scale)


@cached
def lower_triangle(source: Input) -> csr_array:
    """Weighted, so that every library has to compute the expression and none can just count."""
    A = abs(_for_products(source))
    L = tril(A + A.T, -1, format="coo")
    return _affordable(assemble(L.row, L.col, L.shape), source.scale)


@cached
def shuffled(source: Input) -> Entries:
    """As many entries as the matrix has, in random order, a fifth of them duplicates."""
    A = matrix(source).tocoo()
    rng = np.random.default_rng(4)
    order = rng.permutation(A.nnz)
    n_duplicates = A.nnz // 5
    order[:n_duplicates] = rng.choice(order[n_duplicates:], n_duplicates)
    rng.shuffle(order)
    return Entries(np.array([A.row[order], A.col[order]], np.int32), A.data[order], A.shape)


def _entries_at(offsets: Array, shape: tuple[int, ...]) -> Entries:
    offsets = np.sort(offsets)
    offsets = offsets[np.diff(offsets, prepend=-1) > 0]
    return Entries(np.array(np.unravel_index(offsets, shape), np.int32), dense(len(offsets)), shape)


@cached
def tensor(source: Input) -> Entries:
    """Sorted entries of rank 3. The generated tensor has about eight to a fiber."""
    if source.path:
        table = np.loadtxt(source.path, ndmin=2)
        if table.shape[1] != 4:
            raise ValueError(f"{source.path} is not a tensor of rank 3")
        table = table[np.lexsort(table.T[2::-1])]
        coords = np.ascontiguousarray(table.T[:3], np.int32) - 1
        return Entries(coords, table[:, 3].copy(), tuple((coords.max(axis=1) + 1).tolist()))
    rng = np.random.default_rng(5)
    n_entries = max(64, round(1_800_000 * source.scale))
    side = max(8, round(3000 * source.scale**0.5))
    fibers = rng.choice(rng.integers(side * side, size=n_entries // 8), n_entries)
    return _entries_at(fibers * side + rng.integers(side, size=n_entries), (side,) * 3)


@cached
def image(source: Input) -> Entries:
    rank, side, density = IMAGES[source.name]
    side = max(8, round(side * source.scale ** (1 / rank)))
    n_entries = max(1, round(side**rank * density))
    offsets = np.random.default_rng(6).choice(side**rank, n_entries, replace=False)
    return _entries_at(offsets, (side,) * rank)

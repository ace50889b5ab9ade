"""Reads any supported array as a tensor, whichever library made it."""

from functools import lru_cache
from typing import Any

from coiterate.interop.neighbours import from_pydata, from_torch
from coiterate.interop.scipy import from_scipy
from coiterate.planner.formats.names import layout_of
from coiterate.storage.arrays import dense_values, fill_of
from coiterate.storage.data import Array, Storage
from coiterate.storage.tensor_data import TensorData, data_of


def adopt(obj: Any) -> TensorData:
    """Validates `obj` and shares its buffers, unless it is a tensor already."""
    if isinstance(obj, TensorData):
        return obj
    library = library_of(type(obj))  # type: ignore[arg-type]
    if library == "scipy":
        storage = from_scipy(obj)
    elif library == "sparse":
        storage = from_pydata(obj)
        return data_of(storage, fill_of(obj.fill_value, storage.values.dtype))
    elif library == "torch":
        read = from_torch(obj)
        storage = read if isinstance(read, Storage) else array_storage(read)
    else:
        storage = array_storage(dense_values(obj))
    return data_of(storage, storage.values.dtype.type(0))


@lru_cache(maxsize=256)
def library_of(kind: type) -> str | None:
    """Names the sparse or tensor library of a class by its bases, so that none is imported."""
    for base in kind.__mro__:
        module = f"{base.__module__}."
        if module.startswith("scipy.sparse.") and hasattr(kind, "tocsr"):
            return "scipy"
        if (module.partition(".")[0], base.__name__) in (
            ("sparse", "SparseArray"),
            ("torch", "Tensor"),
        ):
            return module.partition(".")[0]
    return None


def array_storage(array: Array) -> Storage:
    return Storage(
        layout_of("dense", array.ndim), array.shape, ((None, None),) * array.ndim, array, True
    )

"""The same expressions over Dask arrays. Importing this makes Tensor a chunk type."""

try:
    import dask.array  # noqa: F401
except ImportError as error:
    raise ImportError("coiterate.dask needs Dask: pip install 'coiterate[dask]'") from error

from coiterate.dask.arrays import compute

__all__ = ["compute"]

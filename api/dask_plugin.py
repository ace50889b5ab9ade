"""Dask loads this through an entry point, so that workers know Tensors without being told."""

import importlib
from typing import Any


def register(sizeof: Any) -> None:
    """A worker weighs whatever it holds, and so imports the rest with its first Tensor."""
    sizeof.register_lazy("coiterate", lambda: importlib.import_module("coiterate.dask"))

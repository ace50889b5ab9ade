"""Any sparse tensor expression, fused, with no compiler at run time.

The rooms, each importing only earlier ones: `base`, `storage`, `interop`, `display`, `engine`,
`numpy_ops`, `array_ops`, then the modules beside this one, which hold the public names, then `io`
and `dask`.
"""

import importlib as _importlib
import typing as _typing

from coiterate.base.settings import config
from coiterate.by_hand import coiterate, windows
from coiterate.construct import astensor, from_coords, from_levels, pad
from coiterate.engine.keywords import Result
from coiterate.functions import einsum, eye
from coiterate.planner.errors import DenseCostWarning, ExpressionError, FormatError, ShapeError
from coiterate.planner.formats.names import Format
from coiterate.plans import Plan, compute, plan
from coiterate.tensor import Tensor

__version__ = "0.1.0"

# These are imported when first used, so that a program without them starts sooner.
_LATER = {"grad": "gradients", "load": "io.load_save", "save": "io.load_save"}
if _typing.TYPE_CHECKING:
    from coiterate.gradients import grad
    from coiterate.io.load_save import load, save
else:

    def __getattr__(name: str) -> object:
        if name not in _LATER:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = getattr(_importlib.import_module(f"{__name__}.{_LATER[name]}"), name)
        return globals().setdefault(name, found)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LATER})


__all__ = [
    "DenseCostWarning",
    "ExpressionError",
    "Format",
    "FormatError",
    "Plan",
    "Result",
    "ShapeError",
    "Tensor",
    "astensor",
    "coiterate",
    "compute",
    "config",
    "einsum",
    "eye",
    "from_coords",
    "from_levels",
    "grad",
    "load",
    "pad",
    "plan",
    "save",
    "windows",
]

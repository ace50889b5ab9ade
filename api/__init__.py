"""Any sparse tensor expression, fused, with no compiler at run time."""

from coiterate.base.settings import config
from coiterate.construct import astensor, from_coords, from_levels
from coiterate.engine.by_hand import coiterate, windows
from coiterate.io.load_save import load, save
from coiterate.numpy_ops import protocols as protocols  # Tensor's operators run through it
from coiterate.numpy_ops.contractions import einsum
from coiterate.planner.errors import ExpressionError, FormatError, ShapeError
from coiterate.planner.formats.names import Format
from coiterate.plans import Plan, compute, plan
from coiterate.tensor import Tensor
from coiterate.views import pad

__all__ = [
    "ExpressionError",
    "Format",
    "FormatError",
    "Plan",
    "ShapeError",
    "Tensor",
    "astensor",
    "coiterate",
    "compute",
    "config",
    "einsum",
    "from_coords",
    "from_levels",
    "load",
    "pad",
    "plan",
    "save",
    "windows",
]

"""Any sparse tensor expression, fused, with no compiler at run time."""

from coiterate import dispatch as dispatch  # Tensor's operators run through it
from coiterate.construct import astensor, from_coords, from_levels
from coiterate.contractions import einsum
from coiterate.files import load, save
from coiterate.planner.errors import ExpressionError, FormatError, ShapeError
from coiterate.planner.formats import Format
from coiterate.plans import Plan, compute, plan
from coiterate.settings import config
from coiterate.spaces import coiterate, windows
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

"""Any sparse tensor expression, fused, with no compiler at run time."""

from coiterate.planner.errors import ExpressionError, FormatError, ShapeError
from coiterate.settings import config

__all__ = [
    "ExpressionError",
    "FormatError",
    "ShapeError",
    "config",
]

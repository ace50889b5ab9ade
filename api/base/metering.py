"""Keeps all the arrays that a call makes within `max_bytes` together.

`check_bytes` refuses one array that is too large before any work is done. This catches the sum
of them, temporaries included, in our code or a library's.
"""

import sys
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from coiterate._runtime.base.array_meter import ArrayMeter
from coiterate.base.settings import SETTINGS

UNCOUNTED_BYTES = 1 << 17  # so that a small limit does not refuse shapes, scalars and samples

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def within_max_bytes(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Make `function` raise MemoryError in place of allocating an array past the limit."""

    @wraps(function)
    def metered(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        limit = SETTINGS.get().max_bytes
        meter = ArrayMeter(min(limit + UNCOUNTED_BYTES, sys.maxsize))
        try:
            with meter:
                return function(*args, **kwargs)
        except MemoryError:
            if not meter.refused:
                raise
        raise MemoryError(  # outside the handler, which would keep the call's arrays alive
            f"this call needs at least {meter.refused:,} bytes, and max_bytes leaves {limit:,}; "
            "use a sparser format, or raise the limit with co.config(max_bytes=...)"
        )

    return metered

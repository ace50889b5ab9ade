"""Knows what users' ufuncs need beyond a loop to call: their wrappers, and when one thread."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np


def unwrapped(function: Any) -> Any:
    """Give the ufunc inside a wrapper such as `numba.vectorize` makes, or else the function."""
    return getattr(function, "ufunc", function)


def foreign(functions: Iterable[Any]) -> tuple[np.ufunc, ...]:
    """Pick the bare ufuncs that are not NumPy's. numba wraps only those that start no threads."""
    bare = (function for function in functions if isinstance(function, np.ufunc))
    return tuple(ufunc for ufunc in bare if getattr(np, ufunc.__name__, None) is not ufunc)


def need_calling_thread(ufuncs: Iterable[np.ufunc]) -> bool:
    """Tell whether any of these `foreign` ufuncs would misbehave on a helper thread now.

    `scipy.special.errstate` holds for one thread. numba's `target="parallel"` ufuncs, which look
    like any other, may abort the process if two threads are in them at once.
    """
    special = sys.modules.get("scipy.special")
    for ufunc in ufuncs:
        if special is not None and getattr(special, ufunc.__name__, None) is ufunc:
            # A failed allocation raises by default, and is not worth the threads.
            if any(act != "ignore" for kind, act in special.geterr().items() if kind != "memory"):
                return True
        elif "numba" in sys.modules:
            return True
    return False

from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

def fingerprint(arrays: Iterable[NDArray[Any]]) -> int: ...

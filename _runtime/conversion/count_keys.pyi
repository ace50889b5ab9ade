from typing import Any

from numpy.typing import NDArray

def count_keys(keys: NDArray[Any], counts: NDArray[Any]) -> None: ...

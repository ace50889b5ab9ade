from typing import Any

from numpy.typing import NDArray

def copy_runs(
    source: NDArray[Any],
    bounds: NDArray[Any],
    target: NDArray[Any],
    starts: NDArray[Any],
    width: int,
    shift: int,
) -> None: ...

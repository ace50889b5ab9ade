from typing import Any

from numpy.typing import NDArray

def balanced_cuts(
    extent: int, n_tasks: int, coordinates: NDArray[Any] | None, positions: NDArray[Any] | None
) -> tuple[int, ...]: ...

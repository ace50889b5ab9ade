from typing import Any

from numpy.typing import NDArray

def merge_bands(
    positions: NDArray[Any],
    coordinates: NDArray[Any],
    values: NDArray[Any],
    height: int,
    width: int,
    starts: NDArray[Any],
    columns: NDArray[Any] | None = None,
    tiles: NDArray[Any] | None = None,
) -> None: ...

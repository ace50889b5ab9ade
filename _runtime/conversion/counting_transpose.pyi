from typing import Any

from numpy.typing import NDArray

def count(keys: NDArray[Any], start: int, end: int, counts: NDArray[Any]) -> None: ...
def deal(
    keys: NDArray[Any],
    others: NDArray[Any],
    fiber: int,
    values: NDArray[Any],
    start: int,
    end: int,
    cursors: NDArray[Any],
    coordinates_out: NDArray[Any],
    values_out: NDArray[Any],
    scattered: bool,
) -> None: ...
def place_cursors(
    counts: NDArray[Any], positions: NDArray[Any], start: int, end: int, total: int
) -> int: ...

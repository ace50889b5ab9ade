from typing import Any

from numpy.typing import NDArray

class BucketSort:
    def __init__(
        self,
        keys: NDArray[Any],
        others: NDArray[Any],
        values: NDArray[Any],
        positions: NDArray[Any],
        coordinates_out: NDArray[Any],
        values_out: NDArray[Any],
        shift: int,
        packed: bool,
    ) -> None: ...
    def count(self, start: int, end: int, counts: NDArray[Any]) -> None: ...
    def deal(self, fiber: int, start: int, end: int, cursors: NDArray[Any]) -> None: ...
    def sort(self, first: int, stop: int, offsets: NDArray[Any]) -> None: ...

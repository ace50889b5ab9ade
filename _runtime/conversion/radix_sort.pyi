from typing import Any

from numpy.typing import NDArray

class RadixSort:
    def __init__(
        self,
        columns: list[NDArray[Any]],
        bits: list[int],
        values: NDArray[Any],
        records: NDArray[Any],
        low: int,
        bucket_bits: int,
    ) -> None: ...
    def cancel(self) -> None: ...
    def count(self, start: int, end: int, counts: NDArray[Any]) -> None: ...
    def deal(self, start: int, end: int, cursors: NDArray[Any]) -> None: ...
    def sort(self, offsets: NDArray[Any]) -> int: ...
    def unpack(
        self,
        start: int,
        end: int,
        n_distinct: int,
        columns: list[NDArray[Any]],
        firsts: NDArray[Any],
        targets: NDArray[Any],
        repeats: NDArray[Any],
    ) -> int: ...

from typing import Any

from numpy.typing import NDArray

class Operand:
    def __init__(
        self,
        levels: tuple[tuple[NDArray[Any] | None, NDArray[Any] | None], ...],
        values: NDArray[Any] | None,
    ) -> None: ...

class ArrayKind:
    def __init__(self, array: NDArray[Any]) -> None: ...
    def describes(self, other: object) -> bool: ...

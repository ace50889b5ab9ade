from typing import Any

from coiterate._runtime.base.memory import Control

class Builder:
    def __init__(
        self,
        classes: dict[type, type],
        control: Control,
        capacity: int,
        wide: bool,
        operands: list[Any],
        sizes: tuple[int, ...],
        constants: list[bytes],
    ) -> None: ...

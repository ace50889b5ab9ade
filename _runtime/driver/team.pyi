from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from coiterate._runtime.base.memory import Control
from coiterate._runtime.driver.coiterate import Tasks
from coiterate.planner.program.loops import DType, Sink

_Output: TypeAlias = tuple[int, tuple[int, ...], DType, int | None]

class Team:
    def __init__(
        self,
        classes: dict[type, type],
        sink: Sink,
        capacity: int,
        wide: bool,
    ) -> None: ...
    def run(
        self,
        control: Control,
        operands: list[Any],
        sizes: tuple[int, ...],
        constants: list[bytes],
        target: object,
        tasks: Tasks,
        n_threads: int,
        room: int,
    ) -> None: ...

class Shortcut:
    n_bytes: int
    def __init__(
        self,
        passes: Sequence[tuple[Team, tuple[int, ...], tuple[_Output, ...], Tasks]],
        tensors: list[Any],
        places: list[tuple[int, int]],
        n_bytes: int,
        max_bytes: int,
        unspent_bytes: Callable[[], int] | None,
    ) -> None: ...
    def run(
        self, operands: Sequence[tuple[Any, ...]], constants: list[bytes], n_threads: int = 1
    ) -> list[Any]: ...

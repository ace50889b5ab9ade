from collections.abc import Sequence
from typing import Any

from coiterate._runtime.driver.protocol import Builder
from coiterate.planner.program.loops import DType, Sink

class Shortcut:
    def __init__(
        self,
        arguments: tuple[dict[type, type], int, bool, tuple[int, ...]],
        sink: Sink,
        places: list[int],
        shape: tuple[int, ...],
        dtype: DType,
        initial: int | None,
        max_bytes: int,
    ) -> None: ...
    def run(self, operands: Sequence[tuple[Any, ...]], constants: list[bytes]) -> Any: ...

def work(
    builder: Builder, spec: Sink, target: object, cuts: tuple[int, ...] = ..., task_step: int = ...
) -> None: ...

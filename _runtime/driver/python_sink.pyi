from typing import Any

from coiterate._runtime.driver.protocol import Builder
from coiterate.planner.program.loops import Column, Loop

class Reader:
    def __init__(
        self, builder: Builder, loops: tuple[Loop, ...], columns: tuple[Column, ...]
    ) -> None: ...
    def __iter__(self) -> Reader: ...
    def __next__(self) -> list[list[Any]]: ...

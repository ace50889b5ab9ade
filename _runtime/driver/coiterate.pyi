from typing import Any

from numpy.typing import NDArray

from coiterate._runtime.driver.protocol import Builder
from coiterate.planner.program.loops import Sink

class PrivateCopies:
    def __init__(
        self, result: NDArray[Any], private: NDArray[Any], identity: bytes, clears: bool
    ) -> None: ...

class Tasks:
    count: int
    def __init__(self, cuts: tuple[int, ...], depth: int = ...) -> None: ...

def work(builder: Builder, spec: Sink, target: object, cuts: tuple[int, ...] = ...) -> None: ...

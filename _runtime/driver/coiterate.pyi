from typing import Any

from numpy.typing import NDArray

from coiterate._runtime.driver.protocol import Builder
from coiterate.planner.program.loops import Sink

class Tasks:
    count: int
    def __init__(
        self,
        cuts: tuple[int, ...],
        depth: int = ...,
        private: NDArray[Any] | None = ...,
        identity: bytes | None = ...,
        clears: bool = ...,
    ) -> None: ...

def work(builder: Builder, spec: Sink, target: object, cuts: tuple[int, ...] = ...) -> None: ...

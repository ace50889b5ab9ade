from typing import Any

import numpy as np
from numpy.typing import NDArray

from coiterate._runtime.base.memory import Control

class NarrowOverflow(Exception): ...

class Assembly:
    def __init__(
        self,
        control: Control,
        n_prefix: int,
        n_compressed: int,
        dtype: np.dtype[Any],
        wide: bool,
        narrow_limit: int,
        expected_entries: int,
        threaded: bool,
        width: int = ...,
    ) -> None: ...
    def finish(self) -> tuple[list[tuple[NDArray[Any], NDArray[Any]]], NDArray[Any]]: ...

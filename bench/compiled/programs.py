"""Writes the small programs that the benchmarks run, with no planner in between."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from coiterate._runtime.base.memory import Control
from coiterate._runtime.base.operand import Operand
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.registry import CLASSES
from coiterate.base.settings import SETTINGS
from coiterate.planner.program import loops as p

INT64, FLOAT64 = np.dtype(np.int64), np.dtype(np.float64)


class Case(NamedTuple):
    """Both calls give a tuple of arrays."""

    name: str
    n_entries: int
    driven: Callable[[], tuple[Any, ...]]
    by_hand: Callable[[], tuple[Any, ...]]


class Program:
    """Starts with a loop over `n_rows` rows."""

    def __init__(self, n_rows: int) -> None:
        self.operands: list[Any] = []
        self.sizes: list[int] = []
        self.constants = [bytes(8)]  # slot 0: zero, as an integer or a float
        self.classes = dict(CLASSES)
        self.sum = p.Folding(np.add, FLOAT64, 0, True)
        self.root = p.Loop("", None, None)
        self.rows = p.Loop("i", self.root, p.Universal(self.size(n_rows)))
        self.row = self.coordinate(self.rows)

    def size(self, value: int) -> int:
        self.sizes.append(value)
        return len(self.sizes) - 1

    def operand(self, held: Any) -> int:
        self.operands.append(held)
        return len(self.operands) - 1

    def constant(self, loop: p.Loop, value: int) -> p.Column:
        return p.Linear(loop, INT64, self.size(value), None, None, ())

    def coordinate(self, loop: p.Loop, scale: int = 1) -> p.Column:
        return p.Linear(loop, INT64, self.size(0), None, self.size(scale), ())

    def fibers(self, A: csr_array, parents: p.Column, unique: bool = True) -> p.Fibers:
        operand = self.operand(Operand(((A.indptr, A.indices),), A.data))
        return p.Fibers("A", operand, 0, "compressed", self.size(A.shape[1]), parents, None, unique)

    def trivial(self, A: csr_array, parents: p.Column | None = None) -> p.Trivial:
        return p.Trivial(self.fibers(A, parents or self.row))

    def load(self, array: Any, position: p.Column) -> p.Column:
        return p.Load(position.loop, array.dtype, "x", self.operand(array), position, 0)

    def carried(self, loop: p.Loop, values: Any, side: int = 0) -> p.Column:
        """The values at the positions that the loop's iterator gives."""
        return self.load(values, p.Position(loop, INT64, side))

    def entries(self, A: csr_array) -> tuple[p.Loop, p.Column]:
        """A loop over each row's entries, and their values."""
        loop = p.Loop("j", self.rows, self.trivial(A))
        return loop, self.carried(loop, A.data)

    def dense_rows(self, loop: p.Loop, X: Any) -> p.Column:
        """The row of `X` at each of the loop's coordinates."""
        start, sizes = self.coordinate(loop, X.shape[1]), map(self.size, (1, X.shape[1]))
        return p.OperandRows(loop, INT64, "X", self.operand(X), start, *sizes, X.dtype)

    def run(self, sink: Any, target: Any, control: Control | None = None) -> Any:
        settings = SETTINGS.get()
        control = control or Control(settings.max_bytes)
        arguments = self.operands, tuple(self.sizes), self.constants
        work(Builder(self.classes, control, settings.block, False, *arguments), sink, target)
        return target

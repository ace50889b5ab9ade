"""Programs written by hand, to reach one node at a time."""

import contextlib
from types import SimpleNamespace

import numpy as np

from coiterate._runtime.base.memory import Cancelled, Control
from coiterate._runtime.base.operand import Operand
from coiterate._runtime.driver.coiterate import work
from coiterate._runtime.driver.protocol import Builder
from coiterate._runtime.registry import CLASSES
from coiterate.base.threads import run_together
from coiterate.planner.program import loops as p

INT64 = np.dtype(np.int64)


def compress(stored, n_dense):
    """The positions and coordinates of each level of `stored` after the dense ones."""
    levels = []
    parents = np.ones(stored.shape[:n_dense], bool)
    for level in range(n_dense, stored.ndim):
        kept = stored.any(axis=tuple(range(level + 1, stored.ndim)))
        positions = np.append(0, np.cumsum(kept.sum(axis=-1)[parents]))
        levels.append((positions, np.nonzero(kept)[-1].copy()))
        parents = kept
    return levels


class Sketch:
    def __init__(self, capacity=2048, wide=False, max_bytes=1 << 40):
        self.capacity, self.wide = capacity, wide
        self.control = Control(max_bytes)
        self.operands, self.sizes, self.constants = [], [], []
        self.root = p.Loop("", None, None)

    def size(self, value):
        self.sizes.append(int(value))
        return len(self.sizes) - 1

    def constant(self, value, dtype):
        self.constants.append(np.array(value, dtype).tobytes())
        return len(self.constants) - 1

    def operand(self, held):
        self.operands.append(held)
        return len(self.operands) - 1

    def universal(self, parent, extent):
        return p.Loop("u", parent, p.Universal(self.size(extent)))

    def linear(self, loop, outer=None, scale=None):
        return p.Linear(loop, INT64, self.size(0), outer, scale and self.size(scale), ())

    def times(self, column, factor):
        return p.Linear(
            column.loop, INT64, self.size(0), None, None, ((column, self.size(factor)),)
        )

    def walk(self, parents, level, values=None, extent=1 << 20):
        """A loop over one compressed level, under a column of its parents' positions."""
        values = np.zeros(len(level[1])) if values is None else values
        operand = self.operand(Operand((level,), values))
        fibers = p.Fibers("A", operand, 0, "compressed", self.size(extent), parents, None, True)
        loop = p.Loop("c", parents.loop, p.Trivial(fibers))
        position = p.Position(loop, INT64, 0)
        load = p.Load(loop, values.dtype, "A", operand, position, None)
        return SimpleNamespace(loop=loop, position=position, values=load)

    def where(self, position, wanted):
        """The same positions, absent where `wanted` is false at them."""
        flags = self.load(position, np.asarray(wanted, np.int64).ravel())
        inside = p.Inside(position.loop, INT64, flags, self.size(1), self.size(2))
        terms = (position, self.size(1)), (inside, self.size(1))
        return p.Linear(position.loop, INT64, self.size(0), None, None, terms)

    def load(self, position, array):
        fill = self.constant(0, array.dtype)
        return p.Load(position.loop, array.dtype, "x", self.operand(array), position, fill)

    def run(self, sink, target, cuts=(0, 1 << 62), threads=1):
        arguments = self.capacity, self.wide, self.operands, tuple(self.sizes), self.constants

        def job():
            try:
                with contextlib.suppress(Cancelled):
                    work(Builder(CLASSES, self.control, *arguments), sink, target, cuts)
            except BaseException:
                self.control.cancel()
                raise

        run_together([job] * threads, self.control.cancel)
        return target

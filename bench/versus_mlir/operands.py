"""Sparse operands whose buffers both coiterate and MLIR read."""

from typing import Any, NamedTuple, Self

import numpy as np

import coiterate as co

LEVELS = {
    "csr": "i : dense, j : compressed",
    "dcsr": "i : compressed, j : compressed",
    "coo": "i : compressed(nonunique), j : singleton(soa)",
    "csf": "i : compressed, j : compressed, k : compressed",
    "bsr": "i floordiv 4 : dense, j floordiv 4 : compressed, i mod 4 : dense, j mod 4 : dense",
    "2:4": "i : dense, j floordiv 4 : dense, j mod 4 : structured[2, 4]",
}


def level_map(format: str, slices: list[range] | None = None) -> str:
    """Writes a format in MLIR's notation, which coiterate also reads."""
    dimensions = list("ijk" if format == "csf" else "ij")
    for n, kept in enumerate(slices or []):
        dimensions[n] += f" : #sparse_tensor<slice({kept.start}, {len(kept)}, {kept.step})>"
    return f"({', '.join(dimensions)}) -> ({LEVELS[format]})"


class Sparse:
    """An operand that may be padded or sliced. coiterate gets `view`, and MLIR gets `buffers`."""

    def __init__(self, source: Any, format: str = "csr") -> None:
        self.format = format
        self.padding = 0
        self.slices: list[range] | None = None
        self.view = self.base = co.astensor(source, level_map(format))
        indices = [buffer for level in self.base.levels for buffer in level if buffer is not None]
        assert all(buffer.dtype == np.int32 for buffer in indices)
        self.buffers = [*indices, self.base.values]

    def padded(self, width: int) -> Self:
        self.padding, self.view = width, co.pad(self.base, width)
        return self

    def sliced(self, *slices: slice) -> Self:
        self.slices = [range(n)[part] for n, part in zip(self.base.shape, slices, strict=True)]
        self.view = self.base[slices]
        return self


class Problem(NamedTuple):
    expression: str
    format: str | None  # of the result; None if it is dense
    operands: dict[str, Sparse | np.ndarray]

"""Turns a stage into Dask tasks: one for each block, and a tree of merges over a reduction's."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from coiterate.construct import from_coords
from coiterate.dask.tasks import Job, Piece, Promise, Window, cut_out, run
from coiterate.planner.chunked.result_info import Names, is_sparse
from coiterate.planner.chunked.split import Stage, merged
from coiterate.planner.chunked.tiles import RESULT, Cuts, localised, overlaps, spans
from coiterate.planner.formats.names import format_of
from coiterate.planner.language.syntax import Access, Call, Expression, Reduction
from coiterate.planner.language.unparse import accesses_in, descendants, spelled

FAN_IN = 4  # results that one merge holds at once
Key = tuple[Any, ...]


class Chunked(NamedTuple):
    array: Any  # a Dask array
    edges: tuple[Cuts, ...]
    promise: Promise


def chunked(array: Any, promise: Promise) -> Chunked:
    edges = (itertools.accumulate(map(int, sizes), initial=0) for sizes in array.chunks)
    return Chunked(array, tuple(map(tuple, edges)), promise)


class Graph:
    """The tasks of one call."""

    def __init__(
        self,
        token: str,
        scope: Names,
        operands: Mapping[str, Chunked],
        functions: Mapping[str, Any],
        max_bytes: int | None,
    ) -> None:
        self.token, self.scope, self.max_bytes = token, scope, max_bytes
        self.operands = dict(operands)
        self.values = scope.scalars | dict(functions)
        self.tasks: dict[Key, Any] = {}

    def add(self, stage: Stage) -> Any:
        """The stage's result, as a Dask array that later stages can read."""
        self.tasks, name = {}, self.name("block", stage)
        keywords = self.keywords(stage.body)
        reduced = [index for index in stage.cuts if index not in (*stage.indices, stage.by_block)]
        inner = list(itertools.product(*(spans(stage.cuts[index]) for index in reduced)))
        outer = [spans(stage.cuts[index]) for index in stage.indices]
        for place in itertools.product(*(range(len(blocks)) for blocks in outer)):
            ranges = tuple(blocks[n] for blocks, n in zip(outer, place, strict=True))
            keys = [(self.name("partial", stage), *place, n) for n in range(len(inner))]
            for key, rest in zip(keys, inner, strict=True):
                block = dict(zip((*stage.indices, *reduced), ranges + rest, strict=True))
                if stage.by_block:
                    block[stage.by_block] = spans(stage.cuts[stage.by_block])[place[-1]]
                self.block(key if len(keys) > 1 else (name, *place), stage, block, keywords)
            self.merge((name, *place), stage, keys)
        read = {item.name for item in accesses_in(stage.body) if item.subscripts}
        arrays = [self.operands[operand].array for operand in sorted(read)]
        graph = HighLevelGraph.from_collections(name, self.tasks, arrays)
        chunks = tuple(tuple(map(len, blocks)) for blocks in outer)
        array = da.Array(graph, name, chunks, meta=meta_of(stage))
        promise = Promise(stage.name, stage.dtype, is_sparse(stage.layout), stage.fill)
        self.operands[stage.name] = chunked(array, promise)
        return array

    def name(self, role: str, stage: Stage) -> str:
        return f"coiterate-{role}-{self.token}{stage.name}"

    def keywords(self, body: Expression) -> dict[str, Any]:
        """The scalars and functions in it."""
        used = set()
        for part in descendants(body):
            match part:
                case Access(name=name) | Call(function=name) | Reduction(ufunc=name):
                    used.add(name)
        return {name: value for name, value in self.values.items() if name in used}

    def task(
        self,
        key: Key,
        stage: Stage,
        text: str,
        keywords: Mapping[str, Any],
        operands: Mapping[str, Window | None],
        inputs: Sequence[Key],
    ) -> None:
        last = key[0] == self.name("block", stage)
        format = format_of(stage.layout if last else stage.partial_layout)
        keywords = {**keywords, RESULT: format if stage.indices else None}
        job = Job(text, keywords, operands, stage.fill if last else None, self.max_bytes)
        self.tasks[key] = Task(key, run, job, *map(TaskRef, inputs))

    def block(
        self, key: Key, stage: Stage, block: Mapping[str, range], keywords: Mapping[str, Any]
    ) -> None:
        local = localised(stage.indices, stage.body, block)
        windows, inputs = {}, []
        for name, (operand, ranges) in local.windows.items():
            windows[name], keys = self.window(stage, operand, ranges)
            inputs += keys
        origins = {name: np.int64(origin) for name, origin in local.origins.items()}
        self.task(
            key, stage, local.text, {**keywords, **local.keywords, **origins}, windows, inputs
        )

    def window(self, stage: Stage, name: str, ranges: Sequence[range]) -> tuple[Window, list[Key]]:
        array, edges, promise = self.operands[name]
        along = list(map(overlaps, ranges, edges))
        has_halo = any(len(found) > 1 for found in along)
        pieces: list[Piece | None] = []
        keys = []
        for found in itertools.product(*along):
            place, part = zip(*found, strict=True)
            shape = tuple(cuts[n + 1] - cuts[n] for cuts, n in zip(edges, place, strict=True))
            key, piece = (array.name, *place), Piece(promise, shape, part)
            if has_halo and 2 * math.prod(map(len, part)) < math.prod(shape):
                bounds = (bound for span in part for bound in (span.start, span.stop))
                key, chunk = (self.name("halo", stage), name, *place, *bounds), key
                self.tasks[key] = Task(key, cut_out, piece, TaskRef(chunk))
                pieces.append(None)
            else:
                pieces.append(piece)
            keys.append(key)
        lengths = tuple(tuple(len(part) for _, part in found) for found in along)
        return Window(tuple(pieces), lengths), keys

    def merge(self, root: Key, stage: Stage, keys: Sequence[Key]) -> None:
        depth = 0
        while len(keys) > 1:
            groups = [keys[n : n + FAN_IN] for n in range(0, len(keys), FAN_IN)]
            keys, depth = [], depth + 1
            for n, group in enumerate(groups):
                if len(group) == 1:
                    keys.append(group[0])
                    continue
                key = (self.name("merge", stage), *root[1:], depth, n) if groups[1:] else root
                names = [f"partial{k}" for k in range(len(group))]
                body = merged(stage, self.scope, names)
                text = spelled(RESULT, stage.indices, body)
                self.task(key, stage, text, self.keywords(body), dict.fromkeys(names), group)
                keys.append(key)


def meta_of(stage: Stage) -> Any:
    ndim, values = len(stage.indices), np.empty(0, stage.dtype)
    if not is_sparse(stage.layout):
        return np.empty((0,) * ndim, stage.dtype)
    coords = np.empty((ndim, 0), int)
    return from_coords(coords, values, (0,) * ndim, format_of(stage.layout), fill_value=stage.fill)

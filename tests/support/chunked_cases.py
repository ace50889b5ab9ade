"""The property test through Dask: python tests/support/chunked_cases.py START COUNT [TIER]."""

import ast
import itertools
import math
import random
import sys
import traceback

import dask.array as da
import numpy as np
import oracle
import random_cases
import result_checks
import scipy.sparse as sp
from dask.array.utils import meta_from_array
from dask.task_spec import DataNode
from result_checks import require

import coiterate as co
import coiterate.dask
from coiterate.array_ops.rebuild import has_gaps

MOST_BLOCKS = 100


def from_chunks(whole, chunks, make_chunk):
    """A Dask array with exactly these chunks, empty ones included."""
    name = f"chunks-{random.getrandbits(64):x}"
    edges = [list(itertools.accumulate(sizes, initial=0)) for sizes in chunks]
    graph = {}
    for place in itertools.product(*(range(len(sizes)) for sizes in chunks)):
        part = tuple(slice(*cuts[n : n + 2]) for cuts, n in zip(edges, place, strict=True))
        graph[name, *place] = DataNode((name, *place), make_chunk(whole[part]))
    return da.Array(graph, name, chunks, meta=whole)


def draw_chunks(rng, shape, most_cuts):
    cuts = [sorted(rng.randint(0, n) for _ in range(rng.randint(0, most_cuts))) for n in shape]
    return tuple(tuple(np.diff([0, *c, n]).tolist()) for c, n in zip(cuts, shape, strict=True))


def lazy(rng, operand, most_cuts):
    if isinstance(operand, np.ndarray | co.Tensor) and operand.ndim:
        whole, make_chunk = operand, lambda view: view
    elif sp.issparse(operand):
        whole = co.astensor(operand)
        make_chunk = co.Tensor.to_scipy if operand.format != "bsr" else lambda view: view
    else:
        return operand
    padded = isinstance(whole, co.Tensor) and has_gaps(whole) != has_gaps(meta_from_array(whole))
    if rng.random() < 0.25 or padded:  # padded dense chunks are refused
        return operand
    return from_chunks(whole, draw_chunks(rng, whole.shape, most_cuts), make_chunk)


def index_arrays(text):
    """The names inside subscripts, whose operands may not be lazy."""
    slices = [node.slice for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Subscript)]
    return set().union(*map(oracle.free_names, slices))


def run(seed):
    """Raises unless the lazy result is the local one. Returns its graph's size, or 0 if skipped."""
    case, rng = random_cases.draw(seed), random.Random(seed)
    if case.targets:
        return 0
    names = {name: array.copy() for name, array in case.arrays.items()}
    exec(result_checks.IMPORTS, names)
    exec(case.setup_code, names)
    keywords = {name: eval(code, names) for name, code in case.keywords.items()}
    operands = {operand.name: names[operand.name] for operand in case.operands}
    local = co.compute(case.text, **operands, **keywords)
    for most_cuts in (3, 2, 1, 1, 0):
        chunked = {name: lazy(rng, operand, most_cuts) for name, operand in operands.items()}
        chunked |= {name: operands[name] for name in index_arrays(case.text) & operands.keys()}
        if math.prod(getattr(a, "npartitions", 1) for a in chunked.values()) <= MOST_BLOCKS:
            break
    try:
        arrays = coiterate.dask.compute(case.text, **chunked, **keywords)
    except co.ExpressionError as error:
        if "over chunks" in str(error):  # the manual lists what cannot be split
            return 0
        raise
    arrays, local = (result_checks.each_result(case, found) for found in (arrays, local))
    for output, array, expected in zip(case.outputs, arrays, local, strict=True):
        with result_checks.unchanged(list(operands.values())):
            result = array.compute(scheduler="sync")
        check_like_local(array, result, expected)
        result_checks.check_contents(case, output, result)
    return sum(len(array.dask) for array in arrays)


def check_like_local(array, result, local):
    require((array.shape, array.dtype) == (local.shape, local.dtype), "wrong shape or dtype")
    require(type(result) is type(local), "wrong kind", lambda: f"{result!r}, not {local!r}")
    if isinstance(result, co.Tensor):
        require(result.format == local.format, "wrong format", lambda: str(result.format))
        fills = [result.fill_value, array._meta.fill_value]
        require(np.array_equal(fills, [local.fill_value] * 2, equal_nan=True), "wrong fill")


if __name__ == "__main__":
    n_run = n_failed = 0
    for seed in random_cases.seeds(*map(int, sys.argv[1:3]), *sys.argv[3:]):
        try:
            n_run += run(seed) > 0
        except Exception as error:
            n_run, n_failed = n_run + 1, n_failed + 1
            frame = traceback.extract_tb(error.__traceback__)[-1]
            print(f"seed {seed}: {random_cases.draw(seed).text}\n    {frame.name}: {error!r}"[:600])
    print(f"{n_failed} of {n_run} cases failed")
    sys.exit(n_failed > 0)

"""Runs a random case and holds its result against everything that the API fixes."""

import warnings
from contextlib import contextmanager

import numpy as np
import random_formats as formats
import scipy.sparse as sp
from random_cases import HEADER

import coiterate as co

IMPORTS = compile(HEADER, "<header>", "exec")


class Mismatch(AssertionError):
    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind


def require(condition, kind, detail=lambda: ""):
    if not condition:
        raise Mismatch(kind, detail())


def run(case):
    """Raises `Mismatch`, or whatever the package raised."""
    names = {name: array.copy() for name, array in case.arrays.items()}
    exec(IMPORTS, names)
    exec(case.setup_code, names)
    targets = case.targets.values()
    inputs = [names[operand.name] for operand in case.operands if operand.name not in targets]
    inputs += [names[name] for name in case.arrays if name.partition("_")[0] not in targets]
    with unchanged(inputs), warnings.catch_warnings():
        warnings.simplefilter("error")
        exec(case.call_code, names)
    results = each_result(case, names["result"])
    for output, result in zip(case.outputs, results, strict=True):
        if output.into:
            require(result is names[output.into], "what was written into is not returned")
        else:
            check_kind(output, result)
            check_unshared(result, inputs + [other for other in results if other is not result])
        check_contents(case, output, result)
    arrays = [result for result in results if not isinstance(result, np.generic)]
    require(len(set(map(id, arrays))) == len(arrays), "two results are one object")
    if "plan" in names:
        for output, dtype in zip(case.outputs, each_result(case, names["plan"].dtype), strict=True):
            require(
                output.into or dtype == output.expected.dtype, "wrong plan.dtype", dtype.__str__
            )


def each_result(case, found):
    require(isinstance(found, tuple) == case.gives_tuple, "wrong choice of a tuple or one result")
    return found if case.gives_tuple else (found,)


def check_unshared(result, others):
    # A pattern that only Tensors can reach may serve the result too.
    private = [i for i in others if isinstance(i, co.Tensor) and not i._ownership.is_exposed]
    theirs = buffers([i for i in others if not any(i is t for t in private)])
    theirs = [*theirs, *(tensor._storage.values for tensor in private)]
    shared = (np.may_share_memory(a, b) for a in buffers([result]) for b in theirs)
    require(not any(shared), "the result shares memory with an operand or another result")


def check_contents(case, output, result):
    if not isinstance(result, co.Tensor):
        check_values(output, np.asarray(result))
    elif output.into:
        check_values(output, result.toarray())
        check_pattern_is_kept(case, output, result)
    else:
        check_sorted(result, output.layout)
        check_values(output, result.toarray())
        check_structure(case, output, result)


def buffers(objects):
    for item in objects:
        if isinstance(item, np.ndarray):
            yield item
        elif sp.issparse(item):
            yield item.data
            yield from item.coords if item.format == "coo" else (item.indices, item.indptr)
        elif isinstance(item, co.Tensor):
            try:
                arrays = [item.values, *(part for level in item.levels for part in level)]
            except ValueError:  # a view has no buffers to show
                continue
            yield from buffers(arrays)


@contextmanager
def unchanged(inputs):
    before = [array.tobytes() for array in buffers(inputs)]
    yield
    require([array.tobytes() for array in buffers(inputs)] == before, "an operand was changed")


def check_kind(output, result):
    def found():
        return type(result).__name__

    if not output.expected.ndim:
        require(isinstance(result, np.generic), "the result is not a NumPy scalar", found)
    elif isinstance(result, co.Tensor):
        require(output.layout != (), "the result is not dense", lambda: str(result.format))
        if output.layout:
            text = formats.spell(output.layout)
            same = result.format == co.Format(text)
            require(same, "wrong result format", lambda: f"{result.format}, expected {text}")
    else:
        require(type(result) is np.ndarray, "the result is not an array or a Tensor", found)
        require(output.may_be_dense or output.layout == (), "the result is not sparse")


def check_values(output, found):
    expected, term = output.expected, output.term
    require(found.shape == expected.shape, "wrong shape", lambda: str(found.shape))
    require(
        found.dtype == expected.dtype,
        "wrong dtype",
        lambda: f"{found.dtype}, expected {expected.dtype}",
    )
    agree = found == expected
    if expected.dtype.kind in "fc":
        agree = agree | (np.isnan(found) & np.isnan(expected))
        if term.vague or (term.risky and output.into):
            agree = agree | ~(np.isfinite(found) | np.isfinite(expected))
        if term.error:
            added = 16 * np.finfo(expected.dtype).eps if output.into else 0
            with np.errstate(invalid="ignore"):
                agree = agree | (np.abs(found - expected) <= 2 * term.error + added)

    def first():
        at = tuple(np.argwhere(~agree)[0].tolist())
        return (
            f"{found[at]} at {at}, expected {expected[at]}; {(~agree).sum()} of {agree.size} differ"
        )

    require(agree.all(), "wrong values", first)


def check_sorted(result, layout):
    """In each fiber, the coordinates of a level and its singletons together rise strictly."""
    levels = result.levels
    co.from_levels(result.format, result.shape, levels, result.values)  # validates the buffers
    for n, (positions, coordinates) in enumerate(levels):
        if positions is None:
            continue
        loose = bool(layout) and layout[n].type == "loose_compressed"
        lows, highs = positions.reshape(-1, 2).T if loose else (positions[:-1], positions[1:])
        keys = coordinates.astype(np.int64)
        for below_positions, below in levels[n + 1 :]:
            if below_positions is not None or below is None:
                break
            keys = keys * (max(result.shape) + 1) + below
        falls = np.concatenate([[0], np.cumsum(keys[1:] <= keys[:-1])])
        filled = highs > lows
        rising = falls[highs[filled] - 1] == falls[lows[filled]]
        require(rising.all(), "the result is unsorted or has duplicates", lambda n=n: f"level {n}")


def pattern_of(tensor):
    stored = np.zeros(tensor.shape, bool)
    stored[tuple(tensor.to_coords()[0])] = True
    return stored


def check_pattern_is_kept(case, output, result):
    [before] = [operand.stored for operand in case.operands if operand.name == output.into]
    require(before is None or (pattern_of(result) == before).all(), "the pattern was changed")


def check_structure(case, output, result):
    if output.term.linear and output.term.indices:
        require(result.fill_value == 0, "wrong fill", lambda: str(result.fill_value))
    layout, present = output.layout, output.present
    if not layout or layout[-1].structured:
        return
    if result.dtype == bool:
        present = output.expected != result.fill_value
    if present is None:
        return
    stored, expected = pattern_of(result), formats.slots(layout, present)
    # Where no sparse operand has an entry, the fill is not stored.
    differs, may_differ = output.expected != result.fill_value, np.zeros_like(present)
    if output.term.error:  # rounding decides whether a value near the fill equals it
        with np.errstate(invalid="ignore"):
            may_differ = np.abs(output.expected - result.fill_value) <= 2 * output.term.error
    least = formats.slots(layout, present & differs & ~may_differ)
    tensors = [operand for operand in case.operands if np.ndim(operand.dense)]
    has_view = any(operand.layout is None for operand in tensors)
    if output.term.value.absent is None:
        expected = least | (formats.slots(layout, present & may_differ) & stored)
    elif not output.term.has_fill or output.term.spreads or has_view:
        expected = least | (expected & stored)

    def counts():
        return f"{(stored & ~expected).sum()} extra, {(expected & ~stored).sum()} missing"

    require((stored == expected).all(), "wrong stored entries", counts)
    require(result.nnz == expected.sum(), "wrong nnz", lambda: str(result.nnz))

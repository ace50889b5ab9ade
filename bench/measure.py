"""Checking, timing and weighing calls."""

import ctypes
import gc
import math
import statistics
import sys
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from scipy.sparse import csr_array, issparse

Call: TypeAlias = Callable[[], Any]
Routes: TypeAlias = dict[str, Call]
Key = TypeVar("Key", bound=Hashable)

TURN_SECONDS = 0.003  # a quicker call is repeated within its turn
PAUSE_SECONDS = 0.03  # longer than idle OpenMP threads spin


def _take_turn(call: Call) -> float:
    least, end = math.inf, time.perf_counter() + TURN_SECONDS
    while True:
        start = time.perf_counter()
        result = call()
        stop = time.perf_counter()
        del result  # freeing is not timed
        least = min(least, stop - start)
        if stop >= end:
            return least


def least_times(
    calls: Mapping[Key, Call],
    *,
    rounds: int = 3,
    seconds: float = 1.0,
    pause: bool = False,
    hopeless: Callable[[Key, dict[Key, float]], bool] = lambda key, times: False,
) -> dict[Key, float]:
    """Interleave the calls for at least `rounds` and `seconds`, and give each one's least time.

    A call that is `hopeless` takes no more turns. It gets two first, since one may be a stall.
    """
    times = dict.fromkeys(calls, math.inf)
    running, n_turns = list(calls), 0
    end = time.perf_counter() + seconds
    gc.disable()
    try:
        while running and (n_turns < rounds or time.perf_counter() < end):
            for key in running:
                if pause:
                    time.sleep(PAUSE_SECONDS)
                times[key] = min(times[key], _take_turn(calls[key]))
            n_turns += 1
            running = [key for key in running if n_turns < 2 or not hopeless(key, times)]
    finally:
        gc.enable()
    return times


def _as_matrix(result: Any) -> Any:
    """An array or CSR matrix, with a column for each coordinate of the last dimension."""
    if not hasattr(result, "shape") or not result.shape:
        return np.reshape(result, (1, 1))
    shape = math.prod(result.shape[:-1]), result.shape[-1]
    if hasattr(result, "to_coords"):
        if result.fill_value != 0:
            return result.toarray().reshape(shape)
        if result.ndim == 2:
            return result.to_scipy().tocsr()
        coords, values = result.to_coords()
        offsets = np.ravel_multi_index(tuple(coords), result.shape)
        return csr_array((values, np.divmod(offsets, shape[1])), shape=shape)
    return result.tocsr() if issparse(result) else np.reshape(result, shape)


def check(result: Any, expected: Any, tolerance: float = 1e-10) -> None:
    """Raise unless the results agree to within `tolerance` of the largest finite value."""
    found, wanted = _as_matrix(result), _as_matrix(expected)
    if found.shape != wanted.shape:
        raise AssertionError(f"shape {found.shape} where {wanted.shape} was expected")
    if issparse(found) and issparse(wanted):
        sizes = wanted.data
        if all(
            np.array_equal(getattr(found, a), getattr(wanted, a)) for a in ("indptr", "indices")
        ):
            found, wanted = found.data, wanted.data
        else:
            found, wanted = (found - wanted).data, np.zeros(1)
    else:
        found, wanted = (part.toarray() if issparse(part) else part for part in (found, wanted))
        sizes = wanted
    if np.array_equal(found, wanted):
        return
    allowed = tolerance * np.abs(sizes).max(initial=0, where=np.isfinite(sizes))
    with np.errstate(invalid="ignore"):
        wrong = ~((found == wanted) | (np.abs(found - 1.0 * wanted) <= allowed))
    if wrong.any():
        raise AssertionError(f"{wrong.sum():,} values differ by more than {allowed:.1e}")


def n_bytes(held: Any) -> int:
    """The size of the buffers of an array, a SciPy matrix or a Tensor."""
    if issparse(held):
        return held.data.nbytes + held.indices.nbytes + held.indptr.nbytes
    if hasattr(held, "levels"):
        buffers = [held.values, *(buffer for level in held.levels for buffer in level)]
        return sum(buffer.nbytes for buffer in buffers if buffer is not None)
    return np.asarray(held).nbytes


def _resident(field: str) -> int:
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def peak_bytes(call: Call) -> tuple[Any, int | None]:
    """The call's result, and the most that resident memory rose during it (None off Linux)."""
    if sys.platform != "linux":
        return call(), None
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or the call could reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _resident("VmRSS")
    result = call()
    return result, max(0, _resident("VmHWM") - before)


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(known) if known else None


def verdict(figure: float, goal: float) -> str:
    return f"goal {goal:g}" + ("" if figure <= goal else " MISSED")


def show(label: str, figure: float, unit: str, goal: float) -> None:
    print(f"{label:72}{figure:9.2f} {unit:3} {verdict(figure, goal)}", flush=True)

"""Per-column variance and SpMM on a LocalCluster: beyond its memory, and against the local call."""

import math
import resource
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import Client, LocalCluster, wait

import coiterate as co
import coiterate.dask
from bench import options
from bench.measure import show

CHUNK_ENTRIES, ROW_ENTRIES, N_COLUMNS, WIDTH = 5_000_000, 500, 20_000, 16
BYTES_PER_ENTRY, WORKER_BYTES, N_WORKERS = 12, 600_000_000, 2
CHUNKS_THAT_FIT, GOAL = 16, 1.3
VARIANCE = "v[j] = sum(i, X[i,j]**2) / n - (sum(i, X[i,j]) / n)**2"
SPMM = "Y[i,k] = X[i,j] * W[j,k]"


def chunk(n_rows: int, block_id: tuple[int, int]) -> sp.csr_array:
    """Each row has one entry at random in each stretch of columns."""
    rng, stretch = np.random.default_rng(block_id[0]), N_COLUMNS // ROW_ENTRIES
    columns = rng.integers(0, stretch, (n_rows, ROW_ENTRIES), np.int32)
    columns += np.arange(0, N_COLUMNS, stretch, dtype=np.int32)
    starts = np.arange(n_rows + 1, dtype=np.int32) * ROW_ENTRIES
    return sp.csr_array((rng.random(columns.size), columns.ravel(), starts), (n_rows, N_COLUMNS))


def generated(n_chunks: int, scale: float) -> da.Array:
    n_rows = max(int(CHUNK_ENTRIES * scale) // ROW_ENTRIES, 1)
    chunks = ((n_rows,) * n_chunks, (N_COLUMNS,))
    return da.map_blocks(chunk, n_rows, chunks=chunks, meta=sp.csr_array((0, 0)))


@cache
def weights() -> np.ndarray:
    return np.random.default_rng(0).random((N_COLUMNS, WIDTH))


def workloads(n_rows: int) -> dict[str, tuple[str, dict[str, Any]]]:
    return {"variance": (VARIANCE, {"n": n_rows}), "SpMM": (SPMM, {"W": weights()})}


@contextmanager
def cluster(n_workers: int, memory_limit: int | None) -> Iterator[Client]:
    with (
        tempfile.TemporaryDirectory() as folder,
        dask.config.set(temporary_directory=folder),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=memory_limit,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as workers,
        Client(workers) as client,
    ):
        yield client


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def show_time(label: str, elapsed: float) -> None:
    print(f"{label:72}{elapsed:9.2f} s", flush=True)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # as Linux counts


def by_scipy(X: da.Array) -> dict[str, np.ndarray]:
    def moments(block: sp.csr_array) -> np.ndarray:
        return np.array([block.sum(axis=0), block.power(2).sum(axis=0)])

    blocks = X.to_delayed().ravel()
    sums, rows = dask.compute(
        sum(map(dask.delayed(moments), blocks)), [block @ weights() for block in blocks]
    )
    mean, mean_square = sums / X.shape[0]
    return {"variance": mean_square - mean**2, "SpMM": np.vstack(rows)}


def beyond_memory(arguments: Namespace) -> None:
    limit = N_WORKERS * WORKER_BYTES
    n_chunks = math.ceil(4 * limit / (CHUNK_ENTRIES * BYTES_PER_ENTRY))
    X = generated(n_chunks, arguments.scale)
    size = X.shape[0] * ROW_ENTRIES * BYTES_PER_ENTRY
    print(
        f"{size / 1e6:.0f} MB in {n_chunks} chunks; {N_WORKERS} workers of {WORKER_BYTES / 1e6} MB"
    )
    with cluster(N_WORKERS, WORKER_BYTES) as client:
        counts = X.map_blocks(lambda block: np.array([[block.nnz]]), chunks=(1, 1), dtype=int)
        show_time("generating the matrix alone", seconds(counts.compute)[0])
        found = {}
        for label, (text, names) in workloads(X.shape[0]).items():
            lazy = coiterate.dask.compute(text, X=X, **names)
            elapsed, blocks = seconds(lambda lazy=lazy: dask.compute(*lazy.to_delayed().ravel()))
            found[label] = np.concatenate(blocks)
            show_time(f"{label}, with generating", elapsed)
            peak = max(client.run(peak_bytes).values())
            show(f"{label}: a worker's peak memory so far", peak / 1e6, "MB", WORKER_BYTES / 1e6)
        for label, expected in by_scipy(X).items():
            np.testing.assert_allclose(found[label], expected, rtol=1e-9)


def compare(kind: str, X: da.Array, whole: Any, rounds: int) -> None:
    for label, (text, names) in workloads(X.shape[0]).items():
        local = remote = math.inf
        for _ in range(rounds):
            elapsed, expected = seconds(partial(co.compute, text, X=whole, **names))
            local = min(local, elapsed)
            began = time.perf_counter()
            wait(result := coiterate.dask.compute(text, X=X, **names).persist())
            remote = min(remote, time.perf_counter() - began)
            np.testing.assert_allclose(result.compute(), expected, rtol=1e-9)
            del result  # so that the next round cannot reuse it
        label += f" on {kind} chunks ({remote * 1e3:.0f} ms) ÷ local ({local * 1e3:.0f} ms)"
        show(label, remote / local, "x", GOAL)


def overhead(arguments: Namespace) -> None:
    """One worker thread against one local thread, each on data that it already holds."""
    X = generated(CHUNKS_THAT_FIT, arguments.scale)
    whole = X.compute(scheduler="sync")
    with cluster(1, None):
        wait(X := X.persist())
        compare("SciPy", X, whole, arguments.rounds)
        wait(X := X.map_blocks(co.astensor).persist())
        compare("Tensor", X, co.astensor(whole), arguments.rounds)


if __name__ == "__main__":
    options.run_checks(__doc__, beyond_memory, overhead)

"""Helper threads beside other libraries' event loops, limits and floating-point modes."""

import ctypes
import ctypes.util
import os
import platform
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import coiterate as co
from coiterate._runtime.kernels.table import BUILD
from coiterate.base.settings import thread_count
from coiterate.base.threads import run_together

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc or glibc")

LARGE_PRODUCT = """
import os, numpy as np, scipy.sparse as sp, coiterate as co
A, x = sp.csr_array(np.ones((1000, 1000))), np.ones(1000)
def threads_started():
    before = set(os.listdir("/proc/self/task"))  # a count would miss one, if another ended
    assert (co.compute("y[i] = A[i,j] * x[j]", A=A, x=x) == 1000).all()
    return len(set(os.listdir("/proc/self/task")) - before)
"""


def output_of(*parts, **variables):
    """Runs code in a process of its own, which has no helper threads yet."""
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, parts))]
    done = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def on_a_helper(function):
    """Gives what a function returns on a helper thread."""
    results, done = [], threading.Event()

    def job():
        results.append(function())
        done.set()

    run_together([lambda: done.wait(60), job])
    return results[0]


@on_linux
def test_helpers_are_real_threads_under_gevent():
    pytest.importorskip("gevent")
    patch = "import gevent.monkey; gevent.monkey.patch_all()"
    calls = """
    def work():
        with co.config(threads=3):
            assert co.astensor(A).asformat("csc").nnz == A.nnz  # whose helpers run Python
            return threads_started()
    with co.config(threads=3):
        print(threads_started(), *(gevent.spawn(work).get() for _ in range(2)))
    """
    assert output_of(patch, LARGE_PRODUCT, calls) == "2 0 0"


def test_threadpoolctl_limits_the_default_while_it_is_in_force(monkeypatch):
    threadpoolctl = pytest.importorskip("threadpoolctl", "3.2")
    monkeypatch.setenv("OMP_NUM_THREADS", "6")
    with threadpoolctl.threadpool_limits(3):
        with threadpoolctl.threadpool_limits(1, user_api="coiterate"):
            assert thread_count() == 1
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            assert thread_count() == 3
        with co.config(threads=5):
            assert thread_count() == 5
    assert thread_count() == 6
    monkeypatch.setenv("OMP_NUM_THREADS", "9")
    pools = threadpoolctl.ThreadpoolController().select(user_api="coiterate").info()
    assert [(pool["num_threads"], pool["version"]) for pool in pools] == [(9, co.__version__)]


@on_linux
def test_a_data_loader_worker_uses_as_many_threads_as_torch_does():
    pytest.importorskip("torch")
    calls = """
    import torch
    for start in None, lambda _: torch.set_num_threads(2):
        print(*torch.utils.data.DataLoader(
            [0], num_workers=1, collate_fn=lambda _: threads_started(), worker_init_fn=start,
            multiprocessing_context="fork",
        ))
    print(threads_started())
    """
    assert output_of(LARGE_PRODUCT, calls, OMP_NUM_THREADS="4").split() == ["0", "1", "3"]


@on_linux
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_blas_starts_no_work_on_threads_of_its_own(dtype):
    calls = f"""
    import os, time, numpy as np, coiterate as co
    def ticks_of_other_threads():
        others = set(os.listdir("/proc/self/task")) - {{str(os.getpid())}}
        stats = [open(f"/proc/self/task/{{task}}/stat").read().split() for task in others]
        return {{stat[0]: stat[13:15] for stat in stats}}
    X = np.ones((20_000, 128), "{dtype}")
    before = None
    while before != (before := ticks_of_other_threads()):  # OpenBLAS's threads spin at first
        time.sleep(0.5)
    with co.config(threads=1):
        G = co.compute("G[c,f] = X[i,c] * X[i,f]", X=X)
        Y = co.compute("Y[i,f] = X[i,c] * G[c,f]", X=X, G=G)
    print((Y == 128 * 20_000).all(), ticks_of_other_threads() == before)
    """
    assert output_of(calls) == "True True"


def test_a_helper_flushes_subnormals_just_when_its_caller_does():
    torch = pytest.importorskip("torch")
    smallest_normal = sys.float_info.min
    try:
        for flushes in True, False, True, False:
            if not torch.set_flush_denormal(flushes):
                pytest.skip("this processor cannot flush subnormals")
            assert on_a_helper(lambda: smallest_normal / 4 == 0) == flushes
    finally:
        torch.set_flush_denormal(False)


@on_linux
@pytest.mark.parametrize("dtype", [np.float64, np.longdouble])
def test_a_helper_rounds_as_its_caller_does(dtype):
    upward = {"x86_64": 0x800, "aarch64": 0x400000}.get(platform.machine())
    if upward is None:
        pytest.skip("FE_UPWARD is not known for this processor")
    libm = ctypes.CDLL(ctypes.util.find_library("m") or "libm.so.6")
    one, tiny = dtype(1), dtype(1e-60)
    try:
        for mode in 0, upward, 0:
            libm.fesetround(mode)
            assert on_a_helper(lambda: one + tiny > one) == (mode == upward)
    finally:
        libm.fesetround(0)


@pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() != "x86_64", reason="it reads /proc/cpuinfo"
)
def test_the_avx2_build_is_chosen_just_where_the_processor_has_all_that_it_uses():
    needed = {"pni", "ssse3", "sse4_1", "sse4_2", "popcnt", "avx", "fma", "f16c", "avx2"}
    has_all = needed | {"bmi1", "bmi2"} <= set(Path("/proc/cpuinfo").read_text().split())
    assert (BUILD == "avx2") == (has_all and os.environ.get("COITERATE_PORTABLE") != "1")

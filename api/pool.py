"""The threads that help a call with its work."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

# Threads start on demand, so this only bounds how many all callers together may keep busy.
MAX_WORKERS = 256


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(MAX_WORKERS, thread_name_prefix="coiterate")


_pool: ThreadPoolExecutor
_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # a child has none of its parent's threads


def run_together(
    jobs: Sequence[Callable[[], object]], cancel: Callable[[], object] = lambda: None
) -> None:
    """Run jobs that release the GIL, the first on the calling thread, and raise any one's error.

    `cancel` must make the other jobs end soon. No job is still running when this returns. Jobs
    may be run one after another, so none may wait for one that has not started.
    """
    futures: list[Future[object]] = []
    own = [jobs[0]]
    try:
        for job in jobs[1:]:
            try:
                futures.append(_pool.submit(job))
            except RuntimeError as error:
                if "shutdown" not in str(error):
                    raise MemoryError("could not start a thread; lower threads") from error
                own.append(job)
        for job in own:
            job()
        for future in futures:
            future.result()
    except BaseException:
        cancel()
        wait(futures)
        raise

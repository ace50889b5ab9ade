"""The threads that help a call with its work."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

MAX_HELPERS = 256  # for one call, whose own thread runs any further jobs

# An executor for each thread: a shared one miscounts its idle threads on Python 3.12, and starts
# new ones until it is full.
_idle: list[ThreadPoolExecutor] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # a child has none of its parent's threads


def _borrow() -> ThreadPoolExecutor:
    try:
        return _idle.pop()
    except IndexError:
        return ThreadPoolExecutor(1, thread_name_prefix="coiterate")


def run_together(
    jobs: Sequence[Callable[[], object]], cancel: Callable[[], object] = lambda: None
) -> None:
    """Run jobs that release the GIL, the first on the calling thread, and raise any one's error.

    `cancel` must make the other jobs end soon. No job is still running when this returns. Jobs
    may be run one after another, so none may wait for one that has not started.
    """
    futures: list[Future[object]] = []
    helpers: list[ThreadPoolExecutor] = []
    own = [jobs[0], *jobs[1 + MAX_HELPERS :]]
    try:
        for job in jobs[1 : 1 + MAX_HELPERS]:
            helper = _borrow()
            try:
                futures.append(helper.submit(job))
                helpers.append(helper)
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
    finally:
        _idle.extend(helpers)

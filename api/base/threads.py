"""Runs Python functions on the threads that help a call with its work."""

from collections.abc import Callable, Sequence

from coiterate._runtime.base.helpers import run_functions


def run_together(
    jobs: Sequence[Callable[[], object]], cancel: Callable[[], object] = lambda: None
) -> None:
    """Runs jobs that release the GIL, the first on the calling thread, and raises the first error.

    `cancel` must make the other jobs end soon. No job is still running when this returns. Jobs
    may be run one after another, so none may wait for one that has not started.
    """
    run_functions(jobs, cancel)

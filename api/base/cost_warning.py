"""Warns before a run that will spend nearly all its time where its sparse operands are absent."""

import sys
import warnings
from collections.abc import Sequence

from coiterate.planner.errors import DenseCostWarning
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import LONG_SWEEP, VISITS_AN_ENTRY, Sweep


def warn_of_sweeps(sweeps: Sequence[Sweep], arguments: Arguments, n_entries: int) -> None:
    """Warns of the longest sweep if it is too long. `n_entries` counts operands and result."""
    n_visits, fault = max((s.share * min(s.volume.at(arguments), 1e300), s.fault) for s in sweeps)
    if n_visits > max(LONG_SWEEP, VISITS_AN_ENTRY * n_entries):
        warnings.warn(
            f"this will visit about {n_visits:.0e} coordinates at which the sparse operands are "
            f"absent, for {n_entries:,} stored values, because {fault} is not constant there; "
            "restrict it with where(stored(...), ..., 0), or see plan.explain()",
            DenseCostWarning,
            stacklevel=_level_of_caller(),
        )


def _level_of_caller() -> int:
    """Counts the frames up to the first that is outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "coiterate":
        frame, level = frame.f_back, level + 1
    return level

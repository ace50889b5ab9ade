"""What a program assumes of the operands' values, and confirms while it runs.

A step that finds an assumption false stops the call, which then runs again with a program that
does without that assumption. The others stay in force.
"""

from enum import Enum, auto


class Check(Enum):
    """An assumption about values that lets a plan be cheaper."""

    # These two are confirmed after a step, from what it has computed.
    PRESENCE = auto()  # no NaN results, so no dense temporary has shown an absent entry as present
    RANGE = auto()  # no arithmetic overflows or underflows

    # Each of these has steps of its own, which look for a counterexample before the others run.
    SIGNS = auto()  # some values all lie on one side of a bound, usually 0
    FINITE = auto()  # some values hold no NaN or infinity that a regrouping would lose or spread
    NO_WRAP = auto()  # some product of integers fits its dtype

    # This is confirmed before a step, by counting its operands' entries.
    SHORT_SUMS = auto()  # no result has too many terms to add one by one in single precision


Checks = frozenset[Check]
NO_CHECKS: Checks = frozenset()
# A step that writes over the old values of its result cannot be run again.
AFTERWARDS: Checks = frozenset({Check.PRESENCE, Check.RANGE})

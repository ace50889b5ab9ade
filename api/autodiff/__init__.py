"""Runs backward passes. `planner.gradients` derives their expressions.

`backward` finds the agenda for a call's rough sizes, `agenda` turns expressions into tasks that can
run together, `running` runs those, and `explanation` describes them.
"""

"""Recording what a step finds in fixed patterns, and replaying it for a bound plan.

Read `recording.pyx`, then `streams.pyx`, `columns.pyx`, `slices.pyx` and `subsets.pyx`.
`lane_lists.pyx` has the passes that rearrange a recording between the two.
"""

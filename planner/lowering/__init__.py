"""Turns a scheduled step into the loops, streams, columns and sink of a program.

Read `sinks`, then `lower`. `positions` finds where an access is stored; `iterators` walks it.
`hand_programs` stacks the same iterators for `co.coiterate`.
`rows` gives a lane a dense width, `scatters` makes workspaces, and `division` plans the tasks.
`descriptions` puts a step into words for warnings and errors.
"""

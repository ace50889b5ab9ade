"""Bound plans: fixes some operands, and does the work that depends only on them once.

Read these first:

- `bindings` runs a call, `snapshots` holds the operands, and `keeper` finds each call's replay.
- `replays` splits a call's steps into those that run once and those that are left.
- `repeats` spares a repeated call the search for its programs and replays.

The rest rebuild one step over a recording. `sinks` chooses its passes, `passes` makes each, and
`columns` gives their values over `lanes`. `recorder` lists what the step's own loops give, `terms`
what its folds take, and `gains` says where a recording pays. `copies` does the same for
conversions. `slots` holds what all these add to a call, and `memory` measures it.
"""

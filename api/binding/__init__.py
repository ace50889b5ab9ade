"""Bound plans: fixes some operands, and does the work that depends only on them once.

Read `snapshots` and `keeper`, then `replays`, which splits a call's steps into those that run once
and those that are left. To rebuild one step over a recording, `sinks` asks `columns` for its values,
`terms` for what its folds take, and `recorder` for its lanes; `gains` says where that pays.
`repeats` spares a repeated call the search for all this.
"""

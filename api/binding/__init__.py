"""Bound plans: fixes some operands, and does the work that depends only on them once.

Read `bindings`, `snapshots` and `keeper`, then `replays`, which splits a call's steps into those
that run once and those that are left. `sinks` rebuilds one step over a recording: `recorder` lists
its lanes, `terms` what its folds take, `columns` gives its values, and `gains` says where that
pays. `repeats` spares a repeated call the search for all this.
"""

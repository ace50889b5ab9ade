"""The operands that a bound plan has fixed, and how a call of it runs."""

from collections.abc import Callable, Hashable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from coiterate.base.memo import Memo
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import SETTINGS
from coiterate.binding.keeper import MOST_SHAPES, ReplayKeeper, total_bytes
from coiterate.binding.repeats import Repeat, Stages, repeat_of
from coiterate.binding.snapshots import Snapshot
from coiterate.engine.keeping import KEEPER
from coiterate.engine.operands import PYTHON_NUMBERS, as_tensor
from coiterate.planner.program.estimates import memory

# Runs a call in the usual way. It gives the result, and a way to list the lines that it ran.
GeneralCall = Callable[[dict[str, Any]], tuple[Any, Callable[[], Stages]]]


class Signature(NamedTuple):
    """The names of an expression."""

    text: str
    operands: frozenset[str]
    keywords: frozenset[str]  # all that a call may give: also extents and functions
    assigned: frozenset[str]  # its results and definitions
    returned: tuple[str, ...]
    is_tuple: bool


class Binding:
    """Some of an expression's keywords, fixed for good."""

    def __init__(
        self,
        signature: Signature,
        snapshots: Mapping[str, Snapshot] | None = None,
        scalars: Mapping[str, Any] | None = None,
    ) -> None:
        """`scalars` has every keyword that is not a tensor."""
        self.signature = signature
        self.snapshots, self.scalars = dict(snapshots or {}), dict(scalars or {})
        self.fixed = {name: held.operand for name, held in self.snapshots.items()} | self.scalars
        self.keeper = ReplayKeeper(self.snapshots, self.scalars)
        self.pick_results: Callable[[dict[str, Any]], Any] = itemgetter(*signature.returned)
        if signature.is_tuple and len(signature.returned) == 1:
            self.pick_results = lambda values: (values[signature.returned[0]],)
        # By a call's names and settings. None says that such a call cannot be repeated.
        self.repeats: Memo[Hashable, tuple[Repeat, ...] | None] = Memo(64)

    @within_max_bytes
    def with_operands(self, operands: Mapping[str, Any]) -> "Binding":
        """Gives a binding with more names fixed. It shares the snapshots, but records anew."""
        signature, snapshots, scalars = self.signature, dict(self.snapshots), dict(self.scalars)
        for name, value in operands.items():
            if name in signature.assigned:
                raise TypeError(f"{name} is assigned in the expression, so it cannot be bound")
            if name not in signature.keywords:
                raise TypeError(
                    f"keyword {name} binds no name in the expression {signature.text!r}"
                )
            if name in self.fixed:
                value = self.with_new_values(name, value)
            if type(value) in PYTHON_NUMBERS or name not in signature.operands:
                scalars[name] = value.copy() if isinstance(value, np.ndarray) else value
            elif (tensor := as_tensor(name, value)).ndim:
                snapshots[name] = Snapshot(name, value, tensor)
            else:
                scalars[name] = tensor.toarray()[()]
        return Binding(signature, snapshots, scalars)

    def with_new_values(self, name: str, given: Any) -> Any:
        if name not in self.snapshots or not self.snapshots[name].is_sparse:
            raise TypeError(f"{name} is bound, and only a sparse operand takes new values")
        return self.snapshots[name].with_new_values(given)

    def call(self, names: dict[str, Any], general: GeneralCall) -> Any:
        """Runs a call with these keywords beside the fixed ones. It takes the dict for its own."""
        key = SETTINGS.get(), *names
        if not self.fixed.keys().isdisjoint(names):
            for name in self.fixed.keys() & names.keys():
                names[name] = self.with_new_values(name, names[name])
        token = KEEPER.set(self.keeper)
        try:
            repeats = self.repeats.get(key, ())
            for repeat in repeats or ():
                if repeat.run(values := names.copy()):
                    return self.pick_results(values)
            made, list_stages = general(self.fixed | names)
            if repeats is not None:
                self.learn_to_repeat(key, names, list_stages, repeats)
            return made
        finally:
            KEEPER.reset(token)

    def learn_to_repeat(
        self,
        key: Hashable,
        names: Mapping[str, Any],
        list_stages: Callable[[], Stages],
        known: tuple[Repeat, ...],
    ) -> None:
        """Keeps the way to repeat a call that has just run, or notes that there is none."""
        repeat, signature = None, self.signature
        is_plain = signature.operands.issuperset(names) and signature.assigned.isdisjoint(names)
        if is_plain and not any(
            self.snapshots[k].diagonals is not None for k in names if k in self.snapshots
        ):
            repeat = repeat_of(list_stages(), names, SETTINGS.get(), self.keeper)
        if repeat or not known:
            self.repeats.remember(key, (repeat, *known)[:MOST_SHAPES] if repeat else None)

    def pickled(self) -> dict[str, Any]:
        """Gives operands that would be bound just as these are."""
        return {name: held.pickled for name, held in self.snapshots.items()} | self.scalars

    def explain(self) -> str:
        """Says what is kept, and its size."""
        lines = [f"bound, with {memory(self.keeper.nbytes)} kept in all:"]
        for name, held in self.snapshots.items():
            lines.append(f"  a copy of {name}, of {memory(total_bytes(held.arrays))}")
        lines += [f"  {name} = {value!r}" for name, value in self.scalars.items()]
        replays = self.keeper.replays
        for replay in replays:
            results = ", ".join(replay.passes.labels[slot] for slot in replay.passes.results)
            lines.append(f"  for {results}, {replay.inputs}:")
            lines += [f"    {note}" for note in replay.notes or ["every step runs as planned"]]
        return "\n".join(lines if replays else [*lines, "  the first call records the rest"])

"""The operands that a bound plan has fixed, and how a call of it runs."""

from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from coiterate.base.memo import Memo
from coiterate.base.metering import within_max_bytes
from coiterate.base.settings import SETTINGS
from coiterate.binding.keeper import ReplayKeeper
from coiterate.binding.memory import total_bytes
from coiterate.binding.repeats import Repeats, Stages, repeat_of
from coiterate.binding.snapshots import Snapshot
from coiterate.engine.keeping import KEEPER
from coiterate.engine.operands import PYTHON_NUMBERS, as_tensor
from coiterate.planner.program.checks import FailedCheck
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
        self.repeats: Memo[Hashable, Repeats] = Memo(64)  # by a call's settings and keywords
        self.keeper = ReplayKeeper(
            self.snapshots,
            self.scalars,
            free=signature.operands.difference(self.snapshots, signature.assigned),
            on_forgetting=self.repeats.clear,
        )
        self.pick_results: Callable[[dict[str, Any]], Any] = itemgetter(*signature.returned)
        if signature.is_tuple and len(signature.returned) == 1:
            self.pick_results = lambda values: (values[signature.returned[0]],)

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
                scalars[name] = deepcopy(value) if hasattr(value, "shape") else value
            elif (tensor := as_tensor(name, value)).ndim:
                snapshots[name] = Snapshot(name, value, tensor)
            else:
                scalars[name] = tensor.toarray()[()]
        return Binding(signature, snapshots, scalars)

    def with_new_values(self, name: str, given: Any) -> Any:
        """Gives the operand that has a bound one's pattern, and the values that a call brings."""
        if name not in self.snapshots or not self.snapshots[name].is_sparse:
            raise TypeError(f"{name} is bound, and only a sparse operand takes new values")
        return self.snapshots[name].with_new_values(given)

    def call(self, names: dict[str, Any], general: GeneralCall) -> Any:
        """Runs a call with these keywords beside the fixed ones. It may change `names`."""
        key = SETTINGS.get(), *names
        repeats = self.repeats.get(key) or self.repeats.remember(key, self.new_repeats(names))
        for name in repeats.renewed:
            if type(names[name]) is not np.ndarray:  # a repeat can take flat values as they are
                names[name] = self.with_new_values(name, names[name])
        token = KEEPER.set(self.keeper)
        try:
            for repeat in repeats.known:
                try:
                    if (results := repeat(names)) is not None:
                        return self.pick_results(results)
                except (FailedCheck, MemoryError):  # which the general way can recover from
                    repeats.forget(repeat)
                    break
            return self.call_and_learn(names, general, repeats)
        finally:
            KEEPER.reset(token)

    def new_repeats(self, names: Mapping[str, Any]) -> Repeats:
        return Repeats(renewed=tuple(filter(self.fixed.__contains__, names)))

    def call_and_learn(self, names: dict[str, Any], general: GeneralCall, repeats: Repeats) -> Any:
        """Runs a call in the general way, and then may keep a quicker way to repeat it."""
        for name in repeats.renewed:
            if type(names[name]) is np.ndarray:
                names[name] = self.with_new_values(name, names[name])
        made, list_stages = self.keeper.run_within_limit(lambda: general(self.fixed | names))
        if repeats.is_time_to_learn() and self.gives_only_operands(names):
            repeats.add(repeat_of(list_stages(), names, SETTINGS.get(), self.keeper))
        return made

    def gives_only_operands(self, names: Mapping[str, Any]) -> bool:
        """Tells whether a call has no keyword but operands, and new values in a bound pattern."""
        renewed = [self.snapshots[name] for name in names if name in self.snapshots]
        return (
            self.signature.operands.issuperset(names)
            and self.signature.assigned.isdisjoint(names)
            and all(snapshot.diagonals is None for snapshot in renewed)
        )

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
        for limit in sorted(self.keeper.tight_limits):
            lines.append(
                f"  no recording, where max_bytes is {memory(limit)}, since none would fit"
            )
        if not (replays or self.keeper.steps or self.keeper.outcomes):
            lines.append("  the first call records the rest")
        return "\n".join(lines)

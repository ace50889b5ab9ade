"""Runs several prepared calls as one program, in which they share passes and temporaries."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self, TypeVar

from coiterate.base.memo import Memo
from coiterate.base.metering import DEFAULT_MAX_BYTES, unspent_bytes
from coiterate.base.settings import SETTINGS, override
from coiterate.base.user_ufuncs import need_calling_thread
from coiterate.engine.arguments import steps_of_several
from coiterate.engine.cache import prepare
from coiterate.engine.calls import as_result, warn_if_slow
from coiterate.engine.execution import execute
from coiterate.engine.operands import bind
from coiterate.engine.recipe import Prepared, Steps, Target
from coiterate.planner.program.checks import NO_CHECKS, Checks, FailedCheck
from coiterate.several.stages import WithOperands, tensors_of
from coiterate.steps.outputs import Existing
from coiterate.storage.data import Array, Storage

MOST_STAGE_SHAPES = 8  # of the same calls' operands, whose steps are kept

# By the calls' templates and then by their exact sizes, so that new sizes push out no other calls.
_STEPS: Memo[Any, Memo[tuple[Steps, ...], Steps]] = Memo(1024)


class Ready(WithOperands, Protocol):
    """A call whose operands are bound, and whose program has been found."""

    @property
    def target(self) -> Target | None: ...
    @property
    def prepared(self) -> Prepared: ...
    def _replace(self, *, prepared: Prepared) -> Self: ...


_Ready = TypeVar("_Ready", bound=Ready)


def run_together(
    calls: Sequence[_Ready], existing_of: Callable[[_Ready], Existing | None] = lambda _: None
) -> tuple[list[Any], list[_Ready]]:
    """Runs some calls, and again whenever one's program has assumed something false.

    Gives each one's result, or its values if it has a target; and the calls as they ran.
    """
    settings, calls = SETTINGS.get(), list(calls)
    functions = [ufunc for call in calls for ufunc in call.recipe.functions.values()]
    if functions and settings.threads != 1 and need_calling_thread(functions):
        with override(threads=1):
            return run_together([_prepared_again(call, NO_CHECKS) for call in calls], existing_of)
    is_limited = settings.max_bytes != DEFAULT_MAX_BYTES
    max_bytes = unspent_bytes() if is_limited else settings.max_bytes
    named, distrusted = tensors_of(*calls), [NO_CHECKS] * len(calls)
    names, operands = tuple(named), list(named.values())
    for call in calls:
        warn_if_slow(call.prepared.program, call.operands)
    while True:
        prepared = [call.prepared for call in calls]
        steps = steps_together(prepared, names)
        try:
            made = execute(steps, prepared, operands, [*map(existing_of, calls)], max_bytes)
            return _as_results(made, calls), calls
        except FailedCheck as failure:
            for n in failure.programs:
                distrusted[n] |= {failure.check}
                calls[n] = _prepared_again(calls[n], distrusted[n])
                warn_if_slow(calls[n].prepared.program, calls[n].operands)


def _as_results(made: list[Array | Storage], calls: Sequence[Ready]) -> list[Any]:
    """Makes a number, an array or a bare tensor of each new result."""
    results: list[Any] = list(made)
    lenders = [operand for call in calls for operand in call.operands]
    for n, (call, values) in enumerate(zip(calls, made, strict=True)):
        if call.target is None:
            shares = call.prepared.program.shares_patterns
            results[n] = as_result(values, call.prepared, lenders * shares)
            if isinstance(values, Storage):  # a later result may have taken its pattern
                lenders.append(bind("", results[n], False))
    return results


def steps_together(prepared: Sequence[Prepared], names: tuple[str, ...]) -> Steps:
    """Gives the steps of several calls, which are the same object for the same calls."""
    stage = names, *[item.template for item in prepared]
    if (recent := _STEPS.get(stage)) is None:
        recent = _STEPS.remember(stage, Memo(MOST_STAGE_SHAPES))
    key = tuple([item.steps for item in prepared])
    return recent.get(key) or recent.remember(key, steps_of_several(prepared, names))


def _prepared_again(call: _Ready, distrusted: Checks) -> _Ready:
    """Gives a call with its program for the present settings, which avoids some checks."""
    prepared = prepare(call.recipe, call.operands, call.target, SETTINGS.get(), distrusted)
    return call._replace(prepared=prepared)

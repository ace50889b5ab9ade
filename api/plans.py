"""Plan once and run often, or do both at once."""

import html
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from coiterate.autodiff.explanation import explain_backward
from coiterate.base.settings import SETTINGS
from coiterate.binding.bindings import Binding, Signature
from coiterate.binding.repeats import Stages, stages_of_call, stages_of_script
from coiterate.engine.arguments import arguments_for, extents_for, guessed_extents, passes_of
from coiterate.engine.cache import program_for
from coiterate.engine.calls import call, missing
from coiterate.engine.in_place import Operands, with_target
from coiterate.engine.keywords import (
    Choices,
    Result,
    choices_of,
    plain_choices,
    recipe_for,
    recipe_of,
)
from coiterate.engine.operands import BoundOperand, Number, bind, stand_in
from coiterate.engine.plan_state import Sample, read_sample, write_sample
from coiterate.engine.recipe import Recipe, Target
from coiterate.engine.subscripts import checked_recipe
from coiterate.interop.adopt import is_converted
from coiterate.planner.algebra.typecheck import Typed
from coiterate.planner.errors import ExpressionError, FormatError
from coiterate.planner.formats.names import Format, format_of, layout_of, spell
from coiterate.planner.language.scripts import Script
from coiterate.planner.lattice.cases import Case, cases_of
from coiterate.planner.program.explain import explain
from coiterate.planner.program.sizes import Arguments
from coiterate.planner.program.steps import Program
from coiterate.several.explanation import explain_script
from coiterate.several.lines import (
    check_existing,
    line_text,
    results_of_script,
    script_of,
    with_remembered,
    written_names,
)
from coiterate.several.script_calls import LineCall, call_script
from coiterate.tensor import Tensor

PICKLE_VERSION = 1


class Plan:
    """An expression, planned. Make one with `plan`, and call it with its operands."""

    __module__ = "coiterate"
    __slots__ = (
        "__weakref__",
        "_arguments",
        "_choices",
        "_program",
        "_recipe",
        "_sample",
        "_typed",
    )

    _arguments: Arguments
    _choices: Choices
    _recipe: Recipe
    _sample: Sample
    _program: Program
    _typed: Typed

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("make a Plan with co.plan")

    def __call__(self, /, **names: Any) -> Any:
        """Run on these operands. Any other keyword overrides the plan's, for this call."""
        recipe = self._recipe
        if names.keys() != recipe.only_operands:
            recipe = recipe_of(self._choices, names)
        made = call(recipe, names)
        return made if type(made) is np.ndarray else Tensor._wrap(made)

    def bind(self, /, **operands: Any) -> "Plan":
        """Gives a plan in which these operands are fixed, and the work on them is done only once.

        It keeps a copy of each. A call leaves them out, or gives a sparse one new values: a flat
        array that lines up with its `values`, or a sparse array with the same pattern.

            >>> A = co.astensor(np.eye(2), "csr")
            >>> step = co.plan("y[i] = A[i,j] * x[j]", A=A, x="dense").bind(A=A)
            >>> step(x=np.array([3.0, 4.0]))
            array([3., 4.])
            >>> step(A=np.array([2.0, 10.0]), x=np.array([3.0, 4.0]))
            array([ 6., 40.])
        """
        return BoundPlan._of(self, Binding(self._signature()).with_operands(operands))

    @property
    def nbytes(self) -> int:
        """The memory that a bound plan keeps: its operands, and what it has recorded so far."""
        return 0

    def _signature(self) -> Signature:
        recipe, assignment = self._recipe, self._recipe.assignment
        written = assignment.as_written
        indices = {index for line in written for index in line.all_indices}
        accessed = {access.name for access in assignment.accesses}
        return Signature(
            text=self._choices.text,
            operands=recipe.name_set,
            keywords=frozenset([*accessed, *indices, *recipe.scalars, *assignment.functions]),
            assigned=frozenset([assignment.result, *(line.result for line in written)]),
            returned=(assignment.result,),
            is_tuple=False,
        )

    def _call_and_list(self, names: dict[str, Any]) -> tuple[Any, Callable[[], Stages]]:
        """Gives a call's result, and a way to list the lines that it has run."""
        recipe = recipe_of(self._choices, names)
        return call(recipe, names), lambda: stages_of_call(recipe, names)

    def _results(self, names: dict[str, Any]) -> list[tuple[Recipe, dict[str, Any]]]:
        """Gives the recipe of each result of a call, and the keywords that concern it."""
        return [(recipe_of(self._choices, names), names)]

    def _result_plans(self) -> "list[Plan]":
        """Gives a plan for each result alone."""
        return [self]

    @property
    def order(self) -> tuple[str, ...]:
        """The loop order, outermost first."""
        return self._program.order

    @property
    def format(self) -> Any:
        """The `Format` of the result, or a tuple with that of each."""
        return format_of(self._program.layout)

    @property
    def dtype(self) -> Any:
        """The dtype of the result, or a tuple with that of each."""
        return self._program.dtype

    @property
    def fill_value(self) -> Any:
        """The fill value of the result, or None where it depends on a scalar or an extent."""
        return self._program.fill.value

    def with_order(self, *indices: str) -> "Plan":
        """A new plan whose loops are in this order, outermost first."""
        if not all(isinstance(k, str) for k in indices) or sorted(indices) != sorted(self.order):
            raise ExpressionError(
                f"the order must list each of the indices {', '.join(self.order)} once, "
                f"not {indices}"
            )
        return self._in_order(indices)

    def _in_order(self, indices: tuple[str, ...]) -> "Plan":
        own = tuple(index for index in indices if index in self.order)
        return _make_plan(self._choices._replace(order=own), self._sample)

    def cases(self, index: str) -> Iterator[Case]:
        """The sets of accesses under which the loop over `index` has work, supersets first."""
        if index not in self.order:
            raise ExpressionError(f"no index {index!r}; the indices are {', '.join(self.order)}")
        return cases_of(self._typed.bodies[index], index)

    def explain(self, wrt: str | Sequence[str] | None = None) -> str:
        """The steps and loops that run, with their iterators, cases, kernels and copies.

        With `wrt`, those of the backward pass for that operand, or for several.
        """
        if wrt is None:
            return self._explain(bound=())
        results = [(own._recipe, own._sample) for own in self._result_plans()]
        return f"{self._signature().text.strip()}\n{explain_backward(results, wrt)}"

    def _explain(self, bound: Collection[str]) -> str:
        passes = passes_of([(self._program, self._arguments)], SETTINGS.get())
        return _explanation(self._choices.text, self._sample.converted, bound, explain(passes))

    def __repr__(self) -> str:
        return f"<Plan {self._choices.text.strip()!r} -> {self.format}, {self.dtype}>"

    def _repr_html_(self) -> str:
        title, _, steps = self.explain().partition("\nstep 1: ")
        return (
            f"<div><b>Plan</b> <code>{html.escape(title)}</code>"
            f'<pre style="margin-top:0.5em">step 1: {html.escape(steps)}</pre></div>'
        )

    def __reduce__(self) -> tuple[Any, ...]:
        text, layout, *rest = self._choices
        format = None if layout is None else spell(layout)
        return restore, (PICKLE_VERSION, text, format, *rest, write_sample(self._sample))


class ScriptPlan(Plan):
    """The plan of a text that ends in `return`, which has a plan for each line that is stored."""

    __slots__ = ("_keywords", "_lines", "_order", "_script")

    _keywords: dict[str, Any]  # formats, extents and functions
    _lines: dict[str, Plan]
    _order: tuple[str, ...] | None
    _script: Script

    def __call__(self, /, **names: Any) -> Any:
        names = with_remembered(self._keywords, names)
        return Tensor._wrap(call_script(self._script, names, self._order))

    def _signature(self) -> Signature:
        script, recipes = self._script, [line._recipe for line in self._lines.values()]
        return Signature(
            text=script.text,
            operands=frozenset([name for recipe in recipes for name in recipe.names]),
            keywords=script.mentions,
            assigned=frozenset(script.lines),
            returned=script.returned,
            is_tuple=script.is_tuple,
        )

    def _call_and_list(self, names: dict[str, Any]) -> tuple[Any, Callable[[], Stages]]:
        ran: list[Sequence[LineCall]] = []
        made = call_script(self._script, with_remembered(self._keywords, names), self._order, ran)
        return made, lambda: stages_of_script(ran)

    def _results(self, names: dict[str, Any]) -> list[tuple[Recipe, dict[str, Any]]]:
        return results_of_script(self._script, with_remembered(self._keywords, names))

    def _result_plans(self) -> list[Plan]:
        return [self._lines[name] for name in self._script.returned]

    def _of_each(self, attribute: str) -> Any:
        found = tuple(getattr(self._lines[name], attribute) for name in self._script.returned)
        return found if self._script.is_tuple else found[0]

    @property
    def order(self) -> tuple[str, ...]:
        indices = (index for line in self._lines.values() for index in line.order)
        return self._order or tuple(dict.fromkeys(indices))

    @property
    def format(self) -> Any:
        return self._of_each("format")

    @property
    def dtype(self) -> Any:
        return self._of_each("dtype")

    @property
    def fill_value(self) -> Any:
        return self._of_each("fill_value")

    def _in_order(self, indices: tuple[str, ...]) -> Plan:
        lines = {name: line._in_order(indices) for name, line in self._lines.items()}
        return restore_script(PICKLE_VERSION, self._script.text, self._keywords, indices, lines)

    def cases(self, index: str) -> Iterator[Case]:
        having = [line for line in self._lines.values() if index in line.order]
        return having[0].cases(index) if having else super().cases(index)

    def _explain(self, bound: Collection[str]) -> str:
        samples = {name: (line._choices, line._sample) for name, line in self._lines.items()}
        converted = dict.fromkeys(pair for _, own in samples.values() for pair in own.converted)
        steps = explain_script(self._script, samples)
        return _explanation(self._script.text, converted, bound, steps)

    def __repr__(self) -> str:
        lines = [self._lines[name] for name in self._script.returned]
        results = "; ".join(f"{line.format}, {line.dtype}" for line in lines)
        return f"<Plan {self._script.text.strip()!r} -> {results}>"

    def __reduce__(self) -> tuple[Any, ...]:
        state = self._script.text, self._keywords, self._order, self._lines
        return restore_script, (PICKLE_VERSION, *state)


class BoundPlan(Plan):
    """A plan with some operands fixed. Make one with `Plan.bind`."""

    __slots__ = ("_binding", "_plan")

    _binding: Binding
    _plan: Plan

    @classmethod
    def _of(cls, plan: Plan, binding: Binding) -> "BoundPlan":
        made = object.__new__(cls)
        made._plan, made._binding = plan, binding
        return made

    def __call__(self, /, **names: Any) -> Any:
        made = self._binding.call(names, self._plan._call_and_list)
        return made if type(made) is np.ndarray else Tensor._wrap(made)

    def bind(self, /, **operands: Any) -> Plan:
        return self._of(self._plan, self._binding.with_operands(operands))

    @property
    def nbytes(self) -> int:
        return self._binding.keeper.nbytes

    @property
    def order(self) -> tuple[str, ...]:
        return self._plan.order

    @property
    def format(self) -> Any:
        return self._plan.format

    @property
    def dtype(self) -> Any:
        return self._plan.dtype

    @property
    def fill_value(self) -> Any:
        return self._plan.fill_value

    def _in_order(self, indices: tuple[str, ...]) -> Plan:
        return self._of(self._plan._in_order(indices), self._binding.with_operands({}))

    def cases(self, index: str) -> Iterator[Case]:
        return self._plan.cases(index)

    def explain(self, wrt: str | Sequence[str] | None = None) -> str:
        if wrt is not None:
            return self._plan.explain(wrt)
        return f"{self._plan._explain(self._binding.fixed)}\n{self._binding.explain()}"

    def __repr__(self) -> str:
        return f"{repr(self._plan)[:-1]}, with {', '.join(self._binding.fixed) or 'nothing'} bound>"

    def __reduce__(self) -> tuple[Any, ...]:
        operands = {name: Tensor._wrap(value) for name, value in self._binding.pickled().items()}
        return restore_bound, (PICKLE_VERSION, self._plan, operands)


def restore_bound(version: int, plan: Plan, operands: dict[str, Any]) -> Plan:
    """Binds a pickled plan to its operands again. Pickles name it, as they do `restore`."""
    _check_version(version)
    return plan.bind(**operands)


def _explanation(
    text: str, converted: Iterable[tuple[str, str]], bound: Collection[str], steps: str
) -> str:
    """Joins an expression's text, the operands that each call copies, and the steps."""
    conversions = (
        f"on each call: copy {name}, since this {kind} cannot be read in place; "
        "co.astensor converts it once"
        for name, kind in converted
        if name not in bound
    )
    return "\n".join([text.strip(), *conversions, steps])


def restore_script(
    version: int,
    text: str,
    keywords: dict[str, Any],
    order: tuple[str, ...] | None,
    lines: dict[str, Plan],
) -> Plan:
    """Makes the Plan of a script from those of its lines. Pickles name it, as they do `restore`."""
    _check_version(version)
    made, script = object.__new__(ScriptPlan), script_of(text)
    assert script is not None
    made._script, made._keywords, made._order, made._lines = script, keywords, order, lines
    return made


def _check_version(version: int) -> None:
    if version != PICKLE_VERSION:
        raise FormatError(f"this Plan was pickled as version {version}; upgrade coiterate")


def restore(version: int, text: str, format: str | None, *state: Any) -> Plan:
    """Plans a pickled Plan again.

    Pickles name this function, so it keeps its place and reads every earlier version.
    """
    _check_version(version)
    *rest, sample = state
    ndim = len(recipe_for(Choices(text, None, *rest)).assignment.indices)
    layout = None if format is None else layout_of(format, ndim)
    return _make_plan(Choices(text, layout, *rest), read_sample(sample))


def _make_plan(choices: Choices, sample: Sample) -> Plan:
    """Makes a Plan, with the program for the operands that `sample` describes."""
    recipe, (operands, target, extents, _) = recipe_for(choices), sample
    made = object.__new__(Plan)
    made._choices, made._recipe, made._sample = choices, recipe, sample
    recipe = recipe.with_result if target and target.sharing else recipe
    with np.errstate(all="ignore"):
        made._arguments = arguments = arguments_for(recipe, operands, extents)
        made._program, made._typed = program_for(
            recipe, operands, target, SETTINGS.get(), extents, arguments
        )
    return made


def plan(expression: str, /, **names: Any) -> Plan:
    """Plan `expression` for operands like these, and give a `Plan` to call with any such.

    Each keyword binds a name in the expression: an operand, the result's format or array, an
    index's extent, an integer in a subscript, or a ufunc. A format may stand for a float64
    operand.

        >>> spmv = co.plan("y[i] = A[i,j] * x[j]", A="csr", x="dense")
        >>> spmv(A=co.astensor(np.eye(2), "csr"), x=np.array([3.0, 4.0]))
        array([3., 4.])
    """
    if script := script_of(expression):
        return _plan_script(script, names)
    choices = choices_of(expression, names)
    recipe = recipe_for(choices)
    assignment = recipe.assignment
    if not names.keys() >= set(recipe.names):
        raise missing(recipe, names)
    ranks = {access.name: len(access.subscripts) for access in assignment.accesses}
    real = {
        name: bind(name, names[name], recipe.weighs_skew)
        for name in recipe.names
        if not isinstance(names[name], str | Format)
    }
    operands: Operands = [real.get(n) or stand_in(n, names[n], ranks[n]) for n in recipe.names]
    out, target = names.get(assignment.result), None
    all_real = len(real) == len(operands)
    if all_real and assignment.is_indirect:
        recipe = checked_recipe(recipe, names, operands)
    if isinstance(out, np.ndarray | Tensor):
        recipe, operands, target = with_target(recipe, operands, out)
    extents = extents_for(recipe, operands, target) if all_real else guessed_extents(recipe, real)
    if assignment.update and target is None:
        shape = tuple(extents[index] for index in assignment.indices)
        dtype = np.dtype(bool if assignment.update.startswith("bitwise") else float)
        target = Target(shape, dtype, True)
    # A plan holds no array.
    kept = [
        o if isinstance(o, Number) else BoundOperand(o.description, np.empty(0), None)
        for o in operands
    ]
    converted = tuple(
        (name, type(names[name]).__name__)
        for name, bound in real.items()
        if isinstance(bound, BoundOperand)
        and bound.storage is not None
        and is_converted(names[name], bound.storage.values)
    )
    return _make_plan(choices, Sample(kept, target, extents, converted))


def _plan_script(script: Script, names: dict[str, Any]) -> Plan:
    """Plans each line that a call may store."""
    written = written_names(script, names)
    check_existing(script, names)
    given = names | {script.old_name(name): names[name] for name in written if name in names}
    texts = [line_text(script, name, written) for name in script.names_to_store]
    lines = {line.name: plan(line.text, **line.keywords(given)) for line in texts}
    operands = {name for line in lines.values() for name in line._recipe.names}
    keywords = {
        name: Result(value.format) if isinstance(value, Tensor) else value
        for name, value in names.items()
        if name not in operands and not (name in written and isinstance(value, np.ndarray))
    }
    return restore_script(PICKLE_VERSION, script.text, keywords, None, lines)


def compute(expression: str, /, **names: Any) -> Any:
    """Compute `expression`, and give its result as an array, a Tensor or a scalar.

    Keywords are as in `plan`. Plans are kept in a bounded cache, so only the first call with
    operands of some formats and rough sizes pays for planning.

        >>> co.compute("y[i] = A[i,j] * x[j]", A=co.astensor(np.eye(2), "csr"), x=np.array([3, 4]))
        array([3., 4.])
    """
    if script := script_of(expression):
        return Tensor._wrap(call_script(script, names))
    return Tensor._wrap(call(recipe_of(plain_choices(expression), names), names))

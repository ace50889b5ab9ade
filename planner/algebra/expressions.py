"""The nodes of a typed expression, and functions that walk and rewrite them.

A node that can be absent has a `fill`, which is its value wherever it is absent. Equal nodes are
one object, so they compare by identity and a repeated subexpression is computed once.
"""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, TypeGuard
from weakref import WeakValueDictionary

import numpy as np

from coiterate.planner.algebra.tensor_info import TensorInfo
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.locks import fork_safe_lock
from coiterate.planner.program.checks import Check
from coiterate.planner.program.constants import Constant
from coiterate.planner.program.loops import DType
from coiterate.planner.records import record

_LIVE: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_INTERNING = fork_safe_lock()  # two threads must not each make their own of one node


class _Interned(type):
    """Makes a constructor return the existing node, if one with equal fields is alive."""

    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        if (node := _LIVE.get(key)) is None:
            node = super().__call__(*fields)
            # Filling the caches later, from the root down, would take much of Python's stack.
            _ = node.indices, node.vanishes, node.has_relation
            with _INTERNING:
                node = _LIVE.setdefault(key, node)
        return node


@record
class Node(metaclass=_Interned):
    dtype: DType
    fill: Constant | None
    children: tuple["Node", ...]

    @cached_property
    def indices(self) -> frozenset[str]:
        """The indices that it depends on, without those that a reduction inside it binds."""
        return frozenset().union(*[child.indices for child in self.children])

    @cached_property
    def vanishes(self) -> bool:
        """Whether it is absent where all sparse operands are: `A * x` is, but `A + x` is not."""
        return self.fill is not None and all(
            child.vanishes for child in self.children if not isinstance(child, Scalar)
        )

    @cached_property
    def has_relation(self) -> bool:
        """Whether it is, or holds, a sparse comparison of indices."""
        return isinstance(self, Between) or any(child.has_relation for child in self.children)

    @cached_property
    def descendants(self) -> tuple["Node", ...]:
        """Each distinct node under it, parents before children."""
        seen: dict[Node, None] = {}

        def visit(node: Node) -> None:
            for child in reversed(node.children):
                if child not in seen:
                    visit(child)
                    seen[child] = None

        visit(self)
        return tuple(reversed(seen))

    def over(self, children: tuple["Node", ...]) -> "Node":
        """Gives the same operation on other children, which must have the same values."""
        if children == self.children:
            return self
        rest = [getattr(self, name) for name in list(self.__dataclass_fields__)[3:]]
        return type(self)(self.dtype, self.fill, children, *rest)


@record
class Scalar(Node):
    """One value, present everywhere."""

    value: Constant


@record
class Absent(Node):
    """No entry anywhere: it equals its fill."""


@record
class Coordinate(Node):
    """An index used as a value, like the `i` in `i * x[i]`."""

    index: str

    @cached_property
    def indices(self) -> frozenset[str]:
        return frozenset([self.index])


@record
class Read(Node):
    """An access to an operand, a copy or a temporary, such as `A[i,j]`."""

    source: TensorInfo
    subscripts: tuple[Subscript | Indirect[Node], ...]  # one a stored dimension
    text: str

    @cached_property
    def indices(self) -> frozenset[str]:
        return frozenset(index for subscript in self.subscripts for index in subscript.indices)

    @cached_property
    def vanishes(self) -> bool:
        return self.source.n_carrying > 0

    @cached_property
    def by_level(self) -> tuple[Subscript | Indirect[Node], ...]:
        """The subscripts in the order of the source's levels."""
        return tuple(self.subscripts[level.dimension] for level in self.source.layout)

    @cached_property
    def needs(self) -> tuple[frozenset[str], ...]:
        """For each level, the indices that must be bound to find its position."""
        found = [frozenset[str]()]
        for subscript in self.by_level:
            found.append(found[-1].union(subscript.indices))
        return tuple(found[1:])

    @property
    def structure(self) -> "Read":
        """A read with the same pattern, in which the subscripts of trailing dense levels are 0."""
        source, subscripts = self.source, list(self.subscripts)
        for level in source.layout[source.n_carrying :] if source.walkable else ():
            if not source.views[level.dimension].kind.padded:
                subscripts[level.dimension] = Subscript(())
        return Read(self.dtype, self.fill, (), source, tuple(subscripts), self.text)

    def of(self, source: TensorInfo) -> "Read":
        """Gives the same access to another tensor, such as a sorted copy."""
        return Read(self.dtype, self.fill, (), source, self.subscripts, self.text)


@record
class Between(Node):
    """True where `low <= form <= high`, and absent elsewhere. The children are `low` and `high`."""

    form: Subscript
    least: float  # guesses at the bounds of the form's terms; NaN if there is no telling
    most: float

    @cached_property
    def indices(self) -> frozenset[str]:
        return super().indices.union(self.form.indices)

    @cached_property
    def vanishes(self) -> bool:
        return True


@record
class Map(Node):
    """An elementwise ufunc.

    A *decider* is an argument whose absence makes the result absent, as in a product. A map with
    no deciders is absent where all its arguments but the scalars are, as a sum is.
    """

    ufunc: np.ufunc
    deciders: tuple[int, ...]

    @cached_property
    def vanishes(self) -> bool:
        if self.deciders:
            return any(self.children[n].vanishes for n in self.deciders)
        return super().vanishes

    @property
    def carriers(self) -> list[Node]:
        """The children that decide where it is present: its deciders, or else all but scalars."""
        if self.deciders:
            return [self.children[n] for n in self.deciders]
        return [child for child in self.children if not isinstance(child, Scalar)]


@record
class NamedProduct(Map):
    """A product of floats that a definition names. A product around it takes it as one factor."""


@record
class OpenQuotient(Map):
    """A division that the normal form has opened: a flat product has `1 / divisor` in it."""


@record
class Cast(Node):
    """Its child in another dtype; of a complex child, the real or the `imaginary` part."""

    imaginary: bool


@record
class Select(Node):
    """`where`: a condition and two branches. Its presence is the chosen branch's."""

    default: int  # the child that an absent condition chooses, or 0 if it is never absent

    @cached_property
    def vanishes(self) -> bool:
        condition, a, b = self.children
        chosen = self.default > 0 and condition.vanishes and self.children[self.default].vanishes
        return self.fill is not None and (chosen or (a.vanishes and b.vanishes))


@record
class Has(Node):
    """True where its child is present, and absent elsewhere."""


@record
class Present(Node):
    """Its child's values, with the absent ones counted as present."""


@record
class Finite(Present):
    """The root of a step whose values are assumed to be finite, which each call then confirms."""


@record
class Pruned(Node):
    """Its bool child, made absent wherever that equals the fill."""


@record
class Doubts(Pruned):
    """The root of a step that lists the results to redo. The plan assumes at most so many."""

    check: Check  # which fails if there are more
    most: float


@record
class Fold(Node):
    """A reduction over the indices `bound`, which skips the absent values of its body."""

    ufunc: np.ufunc
    bound: tuple[str, ...]
    identity: Constant  # only a filler unless `has_identity`
    has_identity: bool

    @cached_property
    def indices(self) -> frozenset[str]:
        return self.body.indices.difference(self.bound)

    @cached_property
    def vanishes(self) -> bool:
        """False for a fold to one number, since adding that to a sparse operand fills it in."""
        return bool(self.indices) and super().vanishes

    @property
    def body(self) -> Node:
        return self.children[0]

    @property
    def skips_identities(self) -> bool:
        """Whether the absent values that it skips equal its identity, so that none is missed."""
        return self.has_identity and self.body.fill in (None, self.identity)

    def like(self, bound: tuple[str, ...], body: Node) -> "Fold":
        """Gives a fold with the same ufunc and dtype, of another body over other indices."""
        fill = None if body.fill is None else self.identity
        return Fold(self.dtype, fill, (body,), self.ufunc, bound, self.identity, self.has_identity)


@record
class Complete(Node):
    """A reduction that counts absent values too, as `prod(j, A[i,j] + 1)` must.

    Its children are a Fold of the visited lanes, their count, and the value of every other lane.
    """

    fold: Fold  # as first written, for its ufunc and indices
    idempotent: bool
    annihilates: bool

    @cached_property
    def vanishes(self) -> bool:
        return self.fill is not None and self.children[1].vanishes and self.children[2].vanishes


@record
class Separate(Node):
    """Its child, computed beforehand into a temporary."""

    dense: bool | None  # None leaves the choice to the cost model
    share: float  # of the lanes that seem to have work, those that are expected to


def separate(node: Node, dense: bool | None = None, share: float = 1.0) -> Node:
    """Asks the scheduler to compute a node in a step of its own."""
    return Separate(node.dtype, node.fill, (node,), dense, share)


def is_equality(node: Node) -> TypeGuard[Between]:
    """Tells whether a node is a comparison of indices that allows one value of its form."""
    return isinstance(node, Between) and node.children[0] is node.children[1]


def is_masked(node: Node) -> TypeGuard[Select]:
    """Tells whether a node is a `where` that is absent wherever its condition is false."""
    return isinstance(node, Select) and isinstance(node.children[2], Absent)


def parts(root: Node) -> list[Node]:
    """Lists each distinct node once, parents before children. It does not enter index arrays."""
    return [root, *root.descendants]


def reads_in(root: Node) -> list[Read]:
    """Lists every read, those of index arrays too, which are no node's children."""
    reads = [part for part in parts(root) if isinstance(part, Read)]
    arrays = [s.value for read in reads for s in read.subscripts if isinstance(s, Indirect)]
    return reads + [read for value in arrays for read in reads_in(value)]


def rewrite(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Replaces each node outside index arrays by what `rule` gives for it, from the leaves up."""
    return _rewrite_once(rule, {}, root)


def _rewrite_once(rule: Callable[[Node], Node], done: dict[Node, Node], node: Node) -> Node:
    """Rewrites a node unless `done` has it. As a closure it would keep `rule` alive in a cycle."""
    if node not in done:
        children = map(partial(_rewrite_once, rule, done), node.children)
        done[node] = rule(node.over(tuple(children)))
    return done[node]


def walked_first(indices: Iterable[str], root: Node) -> tuple[str, ...]:
    """Sorts indices by name, but puts last those that no sparse read has, as the items of a row."""
    walked = {index for read in reads_in(root) if read.vanishes for index in read.indices}
    return tuple(sorted(indices, key=lambda index: (index not in walked, index)))


def outermost_separate(root: Node) -> Separate | None:
    """Finds a `Separate` that lies inside no other, if there is any."""
    return next((part for part in parts(root) if isinstance(part, Separate)), None)


def substitute(root: Node, replacements: Mapping[Any, Node]) -> Node:
    """Replaces the given nodes wherever they occur, except inside index arrays or a replacement."""
    done: dict[Node, Node] = dict(replacements)

    def visit(node: Node) -> Node:
        if node not in done:
            done[node] = node.over(tuple(map(visit, node.children)))
        return done[node]

    return visit(root) if replacements else root

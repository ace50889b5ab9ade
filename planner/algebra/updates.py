"""Turns an assignment into an update of the entries that its result has already.

The loops follow the result's pattern if the expression stays inside it, and else the entries that
can change, which are then located in the pattern.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from coiterate.planner.algebra.elementwise import (
    BOOL,
    FALSE,
    absent,
    apply,
    cast,
    either,
    has,
    present,
)
from coiterate.planner.algebra.expressions import (
    Absent,
    Cast,
    Complete,
    Fold,
    Has,
    Map,
    Node,
    Pruned,
    Read,
    Select,
    parts,
)
from coiterate.planner.algebra.placement import as_terms_of_update
from coiterate.planner.algebra.reductions import identity_of
from coiterate.planner.algebra.tensor_info import Hints, Kind, operand_source
from coiterate.planner.errors import FormatError
from coiterate.planner.language.spellings import spell_update
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.program import constants
from coiterate.planner.program.constants import Constant, Facts, derived, literal, zero_of
from coiterate.planner.records import record

COMMUTATIVE = {
    *(np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax),
    *(np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
}


class Sharing(NamedTuple):
    """What the operands, by name, have in common with the result."""

    same: tuple[str, ...]  # they are the result
    aligned: tuple[str, ...] = ()  # they have its pattern, entry for entry
    overlapping: tuple[str, ...] = ()  # they share its values in some other way


@record
class Update(Node):
    """The root of a step that writes its second child to `place`, where its first is present."""

    place: Read
    aligned: tuple[str, ...]  # the operands whose positions are those of `place`
    terms: tuple[str, ...]  # if there are any, the values are added up over these indices
    first_fill: Constant | None  # what every entry is set to beforehand
    is_inside: bool  # it is sure to write only where `place` has an entry

    @cached_property
    def indices(self) -> frozenset[str]:
        own = [child.indices for child in self.children]
        return self.place.indices.union(self.terms, *own)


def result_read(
    name: str, kind: Kind, hints: Hints, indices: tuple[str, ...], reads: list[Read]
) -> Read:
    """Gives the read of the result at its own indices, which shares its source with any other."""
    sources = (read.source for read in reads if read.source.origin == name)
    source = next(sources, None) or operand_source(name, kind, hints)
    subscripts = tuple(Subscript(((index, 1),)) for index in indices)
    fill = kind.fill if source.n_carrying else None
    return Read(kind.dtype, fill, (), source, subscripts, f"{name}[{','.join(indices)}]")


class Updates:
    """Finds the ways to write an expression to `place`, a read of the result at its indices."""

    def __init__(self, facts: Facts, place: Read, sharing: Sharing) -> None:
        self.facts, self.place, self.sharing = facts, place, sharing

    def of_array(self, root: Node) -> list[Update]:
        """Lists an array's updates: one if a sparse part says which items change, else none."""
        changes = self.changed_entries(root, True)
        return [] if changes is None else [self.build_update(changes, root)]

    def of_tensor(self, root: Node, update: np.ufunc | None) -> list[Update]:
        """Lists the ways to write `root` to a sparse tensor, or to add or subtract it by `update`.

        `root` must be present exactly where a new sparse result would have an entry.
        """
        place = self.place
        self.check_fill(root, update)
        value = apply(self.facts, update, [present(place), root]) if update else root
        if self.stays_inside(root):
            return [
                *self.of_chosen_fibers(value),
                self.build_update(has(place), value, is_inside=True),
            ]
        if update is None:
            changes = None if root.dtype == BOOL else self.changed_entries(root, False)
            fill = place.fill if changes is None else None
            return [self.build_update(changes or root, root, first_fill=fill)]
        found = [self.build_update(root, value)]
        is_sum = isinstance(root, Fold) and root.ufunc is np.add and root.skips_identities
        if isinstance(root, Fold) and is_sum and root.dtype == place.dtype:
            terms = as_terms_of_update(self.facts, update, root.body, place.dtype)
            found.append(self.build_update(terms, terms, root.bound))
        return found

    def of_chosen_fibers(self, value: Node) -> list[Update]:
        """Lists the update that skips the fibers which `where(m[i], new, X[i,j])` leaves alone."""
        if not isinstance(value, Select):
            return []
        (condition, *branches), place = value.children, self.place
        if condition.fill is not None or not condition.indices < place.indices:
            return []
        for n, old in enumerate(branches):
            if isinstance(self.changed_entries(old, dense=False), Absent):
                entries = [has(place), has(place)]
                entries[n] = absent(FALSE, BOOL)
                wanted = Select(BOOL, FALSE, (condition, *entries), 0)
                return [self.build_update(wanted, branches[1 - n], is_inside=True)]
        return []

    def rereads(self, update: Update, reads: list[Read]) -> bool:
        """Tells whether one of these reads could meet a value that the update has changed."""
        only_own = not update.terms and update.first_fill is None
        return any(
            read.source.origin in self.sharing.overlapping
            or (
                read.source.origin in self.sharing.same
                and not (only_own and self.reads_old_value(read))
            )
            for read in reads
        )

    def build_update(
        self,
        wanted: Node,
        value: Node,
        terms: tuple[str, ...] = (),
        first_fill: Constant | None = None,
        is_inside: bool = False,
    ) -> Update:
        """Builds the node that writes `value` to the result wherever `wanted` is present."""
        place, aligned = self.place, self.sharing.same + self.sharing.aligned
        children = wanted, cast(value, place.dtype)
        return Update(
            place.dtype, wanted.fill, children, place, aligned, terms, first_fill, is_inside
        )

    def check_fill(self, root: Node, update: np.ufunc | None) -> None:
        """Refuses an expression whose fill would change the entries that the result lacks."""
        dtype, name = self.place.dtype, self.place.source.label
        fill = root.fill or zero_of(root.dtype)
        wanted = zero_of(dtype) if update or not self.place.fill else self.place.fill
        converted = fill if update else derived(constants.cast_value, fill, literal(dtype))
        if not self.facts.ask(constants.same, converted, wanted):
            found, needed = (constant.at(self.facts.arguments) for constant in (fill, wanted))
            reason = f"{name} has fill {needed}"
            reason = f"{spell_update(update.__name__)} needs fill 0" if update else reason
            raise FormatError(
                f"the expression has fill {found}, but {reason}; to change only the stored "
                f"entries, write where(stored({self.place.text}), ..., {needed})"
            )

    def reads_old_value(self, node: Node, names: tuple[str, ...] | None = None) -> bool:
        """Tells whether the node reads the result, or one of `names`, at the result's indices."""
        return (
            isinstance(node, Read)
            and node.source.origin in (names or self.sharing.same)
            and node.subscripts == self.place.subscripts
        )

    def stays_inside(self, root: Node) -> bool:
        """Tells whether an expression is sure to be absent wherever the result has no entry."""
        names, inside = self.sharing.same + self.sharing.aligned, set[Node]()
        for node in reversed(parts(root)):
            flags = [child in inside for child in node.children]
            if isinstance(node, Read):
                same_pattern = node.structure.subscripts == self.place.structure.subscripts
                found = node.source.origin in names and same_pattern
            elif isinstance(node, Map):
                found = (any if node.deciders else all)(c in inside for c in node.carriers)
            elif isinstance(node, Select | Complete):
                default = node.default if isinstance(node, Select) else 0
                found = all(flags[1:]) or (default > 0 and flags[0] and flags[default])
            else:
                follows = isinstance(node, Cast | Has | Pruned | Fold) and flags[0]
                found = follows or isinstance(node, Absent)
            if found and node.fill is not None:
                inside.add(node)
        return root in inside

    def changed_entries(self, node: Node, dense: bool) -> Node | None:
        """Gives a node that is present wherever this one may differ from the old value, or None.

        For `C[i,j] + A[i,j]` into `C` that is `A[i,j]`. Unless the result is `dense`, the node
        is also absent wherever this one is.
        """
        if self.reads_old_value(node):
            return absent(FALSE, BOOL)
        if isinstance(node, Cast):
            narrow = node.children[0].dtype
            exact = narrow.kind == node.dtype.kind and np.can_cast(narrow, node.dtype)
            return self.changed_entries(node.children[0], dense) if exact else None
        if isinstance(node, Select) and node.default and dense:
            return _union(
                self.changed_entries(node.children[node.default], dense), node.children[0]
            )
        if isinstance(node, Map) and (dense or not node.deciders):
            for old, other in self.neutral_pairs(node):
                if (found := _union(self.changed_entries(old, dense), other)) is not None:
                    return found
        return None

    def neutral_pairs(self, node: Map) -> list[tuple[Node, Node]]:
        """Lists the arguments as `(old, other)` wherever an absent `other` leaves `old` as is."""
        if node.ufunc not in COMMUTATIVE and node.ufunc is not np.subtract:
            return []
        a, b = node.children
        identity = identity_of(np.add if node.ufunc is np.subtract else node.ufunc, node.dtype)
        return [
            (old, other)
            for old, other in ([(a, b), (b, a)] if node.ufunc in COMMUTATIVE else [(a, b)])
            if identity is not None and other.fill is not None and old.dtype == node.dtype
            if self.facts.ask(constants.same, other.fill, literal(identity))
        ]


def _union(changes: Node | None, other: Node) -> Node | None:
    """Builds a node that is present where either is. Unknown `changes` (None) stay unknown."""
    if changes is None:
        return None
    return other if isinstance(changes, Absent) else either(has(changes), has(other))

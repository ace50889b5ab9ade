"""Lowers comparisons of indices: to the interval that a loop walks, or to a test of each lane."""

from collections.abc import Sequence

from coiterate.planner.algebra.expressions import Between
from coiterate.planner.lowering.positions import Place, Positions, Scope, place_of
from coiterate.planner.program import loops as program
from coiterate.planner.program.sizes import ONE, extent_of, fixed


def interval(
    relations: Sequence[Between], index: str, scope: Scope, positions: Positions
) -> program.Interval:
    """Builds the stream of the coordinates that the relations allow, for some later indices."""
    constraint = None
    for relation in relations:
        form = relation.form
        later = [(k, scale) for k, scale in form.terms if k != index and k not in scope.bound]
        least = most = place_of(form).without(index, *[k for k, _ in later])
        for other, scale in later:
            reach = Place((extent_of(other) - ONE) * fixed(scale))
            least, most = (least, most.plus(reach)) if scale > 0 else (least.plus(reach), most)
        # Columns of their own, since listing their lanes would cost other users their formula.
        lowest = positions.linear(least, scope)
        highest = positions.linear(most, scope) if later else lowest
        low, high = (positions.values(child, scope) for child in relation.children)
        scale = dict(form.terms)[index]
        constraint = program.Constraint(low, high, lowest, highest, scale, constraint)
    assert constraint is not None
    return program.Interval(constraint, positions.slots.extent(index))


def lane_test(relation: Between, scope: Scope, positions: Positions) -> program.Column:
    """Builds the column that is true and present where a lane satisfies the relation."""
    low, high = (positions.values(child, scope) for child in relation.children)
    number = positions.linear(place_of(relation.form), scope)
    return program.InInterval(scope.loop, relation.dtype, number, low, high, str(relation.form))

"""Builds `argmax`, `argmin`, `topk` and `bottomk`."""

from coiterate.planner.algebra.elementwise import Value
from coiterate.planner.algebra.expressions import Node
from coiterate.planner.errors import ExpressionError
from coiterate.planner.language.syntax import Subscript
from coiterate.planner.program.constants import Facts


def place_of_extreme(facts: Facts, name: str, index: str, body: Node) -> Node:
    raise ExpressionError(f"{name} is not supported yet")


def best_entries(
    facts: Facts, name: str, index: str, count: Value, body: Node, at: Subscript
) -> Node:
    raise ExpressionError(f"{name} is not supported yet")

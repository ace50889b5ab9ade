"""Lists the rewrites, in the order in which each is tried on the best expression so far."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from coiterate.planner.algebra.expressions import Node
from coiterate.planner.rewrites.conditions import ordered_choices
from coiterate.planner.rewrites.contraction import ordered_paths, ordered_products
from coiterate.planner.rewrites.defaults import parted_defaults, parted_steps
from coiterate.planner.rewrites.distribute import (
    filled_choices,
    merged_sums,
    parted_addends,
    skipped_zeros,
)
from coiterate.planner.rewrites.integer_chains import widened_factors
from coiterate.planner.rewrites.separate import Context

Rewrite: TypeAlias = Callable[[Node, Context], Node]
"""Gives an expression of the same value, or its argument if it has nothing to offer."""

REWRITES: tuple[Rewrite, ...] = (
    skipped_zeros,
    filled_choices,
    widened_factors,
    merged_sums,
    parted_addends,
    parted_steps,
    parted_defaults,
    ordered_paths,
    ordered_choices,
    ordered_products,
    partial(ordered_products, least=3),
)

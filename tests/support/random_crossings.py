"""Right-hand sides that cross definitions, selections, index arrays and comparisons of indices."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import oracle
import terms
from random_expressions import COMPARISONS, Expressions, Subscript
from random_operands import Operand

INDEX_NAMES = "ijklmpqrs"
MOST_DEFINITIONS = 3
LARGEST_DEFINITION = 600  # cells
MOST_READS = 8  # planning takes most of a case's time, and grows quickly with these


@dataclass(kw_only=True)
class Definition(Operand):
    """An earlier statement, which is read like an operand."""

    left: str
    term: terms.Term
    extents: dict


def literal(number):
    return terms.leaf(f"({number})" if number < 0 else str(number), oracle.Value(number))


class CrossedExpressions(Expressions):
    """Each case has its own mix of the features, so that some have one and some have all."""

    def __init__(self, rng, tier):
        super().__init__(rng, tier)
        self.defines = rng.choice([0, 0.5, 0.8])  # the chance that a new operand is a definition
        self.gathers = rng.choice([0, 0.15, 0.3])  # that a subscript is an index array
        self.selects = rng.choice([0, 0.25, 0.5])  # that a term is selected from
        self.compares = rng.choice([0, 0, 0.3])  # that a term meets a comparison of indices
        self.n_factors, self.n_terms = [1, 1, 1, 2, 2, 3], [1, 1, 1, 1, 2]
        self.partial = self.draw_partial()
        self.index_arrays = []  # each as a subscript, with the size that its entries stay below
        self.defined = []  # the names of all statements' definitions
        self.reads = []  # the operands of all statements' accesses

    def draw_partial(self):
        share = self.rng.choice([0, 0, 0.4])
        return [index for index in self.extents if self.chance(share)]

    def right_side(self):
        term = self.any_right_side()
        terms.refuse(len(self.reads) > MOST_READS)
        return term

    def any_right_side(self):
        if self.factors:
            return self.selected(super().right_side(), self.left)
        if self.chance(0.4):
            return self.selected(self.sum_of_products(), self.left)
        return self.any_term(self.left, self.rng.choice([0, 0, 1, 1, 2]))

    def subscript(self, index, scope):
        if not self.chance(self.gathers):
            return super().subscript(index, scope)
        usable = [pair for pair in self.index_arrays if set(pair[0].indices) <= set(scope)]
        if usable and self.chance(0.4):
            return self.rng.choice(usable)
        size = self.rng.choice([1, 3, 7, *filter(None, self.extents.values())])
        array = self.integers(index, scope, 0, size)
        indices = tuple(sorted(array.indices))
        self.index_arrays.append((Subscript(array.text, array.data.astype(int), indices), size))
        return self.index_arrays[-1]

    def whole(self, index):
        return self.subscript(index, [index]) if self.chance(0.5) else super().whole(index)

    def integers(self, index, scope, low, high):
        """An access to a new dense array of integers, whose own subscripts are of any kind."""
        indices = [index, self.rng.choice(scope or [index])][: self.rng.choice([1, 1, 1, 2])]
        draw = self.subscript if self.chance(0.5) else super().subscript
        forms, shape = zip(*(draw(k, scope) for k in indices), strict=True)
        name = f"c{len(self.operands)}"
        at = tuple(form.values for form in forms)
        self.operands[name] = self.source.index_array(name, shape, low, high, at)
        self.reads.append(self.operands[name])
        text = f"{name}[{','.join(form.text for form in forms)}]"
        data = np.asarray(self.operands[name].dense[at])
        return terms.leaf(text, oracle.Value(data), [k for form in forms for k in form.indices])

    def new_operand(self, forms, shape):
        fits = len(self.defined) < MOST_DEFINITIONS and math.prod(shape) <= LARGEST_DEFINITION
        if fits and self.chance(self.defines / (1 + len(self.defined))):
            return self.define(shape), forms
        return super().new_operand(forms, shape)

    def define(self, shape):
        """Draws a statement of this shape, whose indices may be named like another's."""
        self.defined.append(name := f"t{len(self.defined)}")
        sizes = [*shape, *self.rng.choices([1, 2, 3, 4], k=self.rng.choice([1, 1, 2]))]
        if self.chance(0.4):  # so that a reduction can read an operand that is in use
            sizes[-1] = min(self.rng.choice(list(self.extents.values())), 8)
        inner = copy.copy(self)  # which shares the operands
        inner.extents = dict(zip(self.rng.sample(INDEX_NAMES, len(sizes)), sizes, strict=True))
        inner.grid, inner.left = oracle.Grid(inner.extents), list(inner.extents)[: len(shape)]
        inner.factors, inner.index_arrays, inner.partial = [], [], inner.draw_partial()
        inner.accesses = [(operand, None) for operand, _ in self.accesses]
        if self.chance(0.6):
            term = inner.selected(inner.sum_of_products(), inner.left)
        else:
            term = inner.any_term(inner.left, self.rng.choice([0, 0, 1, 1, 2]))
        if term.indices != set(inner.left):  # a use would seem to vary where it does not
            term = replace(term, sure=False, structured=False, linear=False)
        absent = term.value.absent
        self.operands[name] = Definition(
            name,
            inner.grid.arranged(term.data, inner.left),
            stored=None if absent is None else ~inner.grid.arranged(absent, inner.left),
            left=f"{name}[{','.join(inner.left)}]" if shape else name,
            term=term,
            extents=inner.extents,
        )
        return self.operands[name]

    def read(self, operand, forms):
        access = super().read(operand, forms)
        self.reads.append(operand)
        if not isinstance(operand, Definition):
            return access
        term = replace(operand.term, text=access.text, value=access.value, indices=access.indices)
        if not term.indices:  # which counts as a constant, or not, by what the definition holds
            term = replace(term, sure=False, structured=False, linear=False)
        term = replace(term, leaf=False)
        return self.attempt(partial(self.against_extreme, term), term) if self.chance(0.1) else term

    def against_extreme(self, use):
        """Compares a use of a definition with its own maximum or minimum."""
        indices = sorted(use.indices.difference(self.left))
        terms.refuse(not indices)
        extreme = super().reduce(self.rng.choice(["max", "min"]), indices[:1], use)
        return self.operator(self.rng.choice(COMPARISONS), use, extreme)

    def constant(self):
        if len(self.defined) >= MOST_DEFINITIONS or not self.chance(self.defines / 3):
            return super().constant()
        total = self.define(())
        value = oracle.Value(total.dense, None if total.stored is None else ~total.stored)
        vague = {"sure": False, "structured": False, "linear": False, "leaf": False}
        return replace(total.term, text=total.name, value=value, **vague)

    def product(self, scope):
        return self.restricted(self.selected(super().product(scope), scope), scope)

    def any_term(self, scope, depth):
        return self.restricted(self.selected(super().any_term(scope, depth), scope), scope)

    def selected(self, term, scope):
        """The term, or by chance its best few along one index."""
        indices = [index for index in scope if index in term.indices]
        if not (indices and self.chance(self.selects)):
            return term
        count = literal(self.rng.choice([0, 1, 1, 1, 2, 2, 3, 5]))
        if self.chance(0.2):
            name = f"n{len(self.operands)}"
            self.operands[name] = Operand(name, count.value.data, count.text)
            count = replace(count, text=name)
        name, index = self.rng.choice(["topk", "bottomk"]), self.rng.choice(indices)
        return self.attempt(partial(terms.selection, name, index, count, term, self.grid), term)

    def reduce(self, name, indices, body):
        indices = [index for index in indices if index in body.indices]
        if not (indices and self.chance(self.selects / 2)):
            return super().reduce(name, indices, body)
        if len(indices) > 1 or self.chance(0.3):
            return terms.mean(indices, body, self.grid)
        terms.refuse(not self.extents[indices[0]])
        name = self.rng.choice(["argmax", "argmin"])
        return terms.place_of_extreme(name, indices[0], body, self.grid)

    def unary(self, first, other, scope):
        if self.chance(0.6):
            return super().unary(first, other, scope)
        if self.chance(0.25):
            return terms.elementwise(f"round({first.text})", np.round, first)
        if self.chance(0.5):
            return terms.with_literals(f"({first.text} + 1)", np.add, first, 1)
        low, high = self.rng.choice([(0, 2), (1, 3), (-1, 1.5)])
        return terms.with_literals(f"clip({first.text}, {low}, {high})", np.clip, first, low, high)

    def restricted(self, term, scope):
        """The term, or by chance that with a comparison as its factor, addend or condition."""
        if not (scope and self.chance(self.compares)):
            return term
        test, use = self.comparison(scope), self.rng.choice(["*", "*", "+", "where", "where"])
        if use != "where":
            return self.combine(use, term, test)
        branches = [term, literal(self.rng.choice([0, 0, 0, 3, -math.inf]))]
        order = -1 if self.chance(0.3) else 1
        return self.attempt(partial(terms.where, test, *branches[::order]), term)

    def comparison(self, scope):
        """Draws from all the kinds that can bound a loop."""
        rng = self.rng
        kind = rng.choice(["forms", "forms", "number", "array", "array", "band", "blocks", "both"])
        if kind == "both":
            return self.operator(rng.choice("&&|"), self.comparison(scope), self.comparison(scope))
        left, symbol = self.affine_value(scope), rng.choice([*COMPARISONS, "==", "=="])
        if kind == "forms":
            right = self.affine_value(scope)
        elif kind == "array":
            right = self.integers(rng.choice(scope), scope, -1, 6)
        elif kind == "blocks":
            sides = left, self.affine_value(scope)
            left, right = (self.operator("//", s, literal(rng.randint(1, 3))) for s in sides)
        else:
            right = literal(rng.randint(-1, 4))
            if self.chance(0.5):
                name = f"n{len(self.operands)}"
                self.operands[name] = Operand(name, right.value.data, right.text)
                right = replace(right, text=name)
        if kind == "band":
            distance = self.operator("-", left, self.coordinate(rng.choice(scope)))
            left = terms.elementwise(f"abs({distance.text})", np.abs, distance)
        return self.operator(symbol, *rng.sample([left, right], 2))

    def affine_value(self, scope):
        value = self.coordinate(self.rng.choice(scope))
        if self.chance(0.25):
            value = self.operator("*", literal(self.rng.choice([2, 3, -1])), value)
        if self.chance(0.3):
            other = self.coordinate(self.rng.choice(scope)) if self.chance(0.5) else literal(2)
            value = self.operator(self.rng.choice("+-"), value, other)
        return value

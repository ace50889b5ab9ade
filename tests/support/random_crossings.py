"""Right-hand sides that cross definitions, selections, statistics, subscripts and comparisons."""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import oracle
import random_results as results
import terms
from random_expressions import COMPARISONS, Expressions, Subscript
from random_operands import Operand
from terms import literal

INDEX_NAMES = "ijklmpqrs"
MOST_DEFINITIONS = 3
LARGEST_DEFINITION = 600  # cells
MOST_READS = 8  # planning takes most of a case's time, and grows quickly with these
# Subscripts, in which x and y are indices or index arrays, and n is a literal or an integer scalar.
DIVIDED = [
    *("{x}//{n}", "{x}//{n}", "({x}+1)%{n}", "({x}+1)%{n}", "({x}-{y})%{n}", "({x}+{y})//{n}"),
    *("{x}//{n}*{n}", "{x}%{n}+{n}*{y}", "-{x}//{n}", "({x}+{n}-1)%{n}", "{x}//2%{n}"),
]
MULTIPLIED = [*["{n}*{x}+{y}"] * 4, "{y}-{x}*{n}", "{n}*({x}+1)", "{x}*{y}", "{y}-{x}"]
LARGEST_DIMENSION = 400  # under such a subscript
OPEN_PRESENCE = {"sure": False, "structured": False, "linear": False}


@dataclass(kw_only=True)
class Line(Operand):
    """A statement, which later ones read like an operand."""

    result: results.Result
    extents: dict
    term: terms.Term  # what is known of the values that they read


def indices_in(subscripts):
    return list(dict.fromkeys(index for subscript in subscripts for index in subscript.indices))


def as_line(maker, result):
    term, stored = result.term, None
    if result.into:
        target = maker.operands[result.into]
        stored = target.stored
        term = replace(
            terms.leaf("", oracle.Value(result.expected), fill=target.fill),
            error=term.error and term.error + 16 * float(np.finfo(float).eps),
            vague=term.vague or term.risky,
            has_fill=stored is not None,
        )
    elif result.indices is None:
        term = replace(term, **OPEN_PRESENCE)
    else:
        stored = None if term.value.absent is None else result.present
        if term.indices != set(result.indices):  # a use would seem to vary where it does not
            term = replace(term, **OPEN_PRESENCE)
    known = {"result": result, "extents": maker.extents, "term": term}
    return Line(result.name, result.expected, stored=stored, **known)


class CrossedExpressions(Expressions):
    """Each case has its own mix of the features, so that some have one and some have all."""

    def __init__(self, rng, tier):
        super().__init__(rng, tier)
        self.defines = rng.choice([0, 0.5, 0.8])  # the chance that a new operand is a definition
        self.gathers = rng.choice([0, 0.15, 0.3])  # that a subscript is an index array
        self.selects = rng.choice([0, 0.25, 0.5])  # that a term is selected from
        self.compares = rng.choice([0, 0, 0.3])  # that a term meets a comparison of indices
        self.computes = rng.choice([0, 0, 0.15, 0.3])  # that a subscript is other arithmetic
        self.measures = rng.choice([0, 0, 0.5])  # that a reduction is var, std or logsumexp
        self.sorts = rng.choice([0, 0, 0.5])  # that it is sort, argsort or median
        self.returns = rng.choice([0, 0, 0.5])  # that a definition is a result too
        self.walked = None  # an earlier statement's access, which this one is to reduce
        self.n_factors, self.n_terms = [1, 1, 1, 2, 2, 3], [1, 1, 1, 1, 2]
        self.partial = self.draw_partial()
        self.index_arrays = []  # each as a subscript, with the size that its entries stay below
        self.defined = []  # the names of all statements' definitions
        self.reads = []  # the operands of all statements' accesses

    def changed(self, **attributes):
        """A copy that shares the operands and statements."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def draw_lines(self):
        """Draws the statement R, and by chance later ones on the same operands. Gives them all."""
        n_siblings = self.rng.choice([0] * 11 + [1, 1, 2])
        # Earlier statements may read the old values of what the last one writes into.
        last = self.left and self.chance(0.3 * n_siblings) and results.draw_target(self, "W")
        lines = [self.assign(results.draw_result(self, "R"))]
        for n in range(n_siblings - bool(last)):
            lines.append(self.assign(results.draw_result(self.sibling(), f"S{n}")))
        if last:
            lines.append(self.assign(results.updated(self.sibling().changed(left=self.left), last)))
        return lines

    def assign(self, result):
        """Adds a statement, after which its name stands for its result."""
        self.lines.append(line := as_line(self, result))
        self.accesses[:] = [pair for pair in self.accesses if pair[0].name != line.name]
        self.accesses.append((line, result.indices and [*map(self.bare, result.indices)]))
        return line

    def sibling(self):
        """The maker of a further statement, which mostly walks what an earlier one does."""
        walks = [pair for pair in self.accesses if pair[1]]
        walked = self.rng.choice(walks) if walks and self.chance(0.7) else None
        scope = indices_in(walked[1]) if walked else list(self.extents)
        left = self.rng.sample(scope, self.rng.randint(0, min(len(scope), 3)))
        return self.changed(left=left, walked=walked, factors=[], reuse=0.8, defines=0)

    def draw_partial(self):
        share = self.rng.choice([0, 0, 0.4])
        return [index for index in self.extents if self.chance(share)]

    def right_side(self):
        term = self.any_right_side()
        terms.refuse(len(self.reads) > MOST_READS)
        return term

    def any_right_side(self):
        if self.walked:
            return self.same_walk()
        if self.left and self.chance(self.sorts / 2):
            return self.selected(self.sorted_item(self.left, 1), self.left)
        if len(self.extents) > len(self.left) + 1 and self.chance(0.25):
            return self.two_reductions()
        if self.factors:
            return self.selected(super().right_side(), self.left)
        if self.chance(0.4):
            return self.selected(self.sum_of_products(), self.left)
        return self.any_term(self.left, self.rng.choice([0, 0, 1, 1, 2]))

    def same_walk(self):
        scope, term = indices_in(self.walked[1]), self.read(*self.walked)
        if self.chance(0.7):
            other = self.access(scope) if scope and self.chance(0.5) else self.constant()
            step = self.rng.choice([self.binary, self.binary, self.call, self.unary])
            term = self.attempt(partial(step, term, lambda _: other, scope), term)
        return self.folded_somehow([k for k in scope if k not in self.left], term)

    def folded_somehow(self, indices, body):
        names = ["sum"] * 4 + ["max", "min", "any"]
        term = self.attempt(lambda: self.reduce(self.rng.choice(names), indices, body), None)
        return term or terms.refuse(True)

    def two_reductions(self):
        """Side by side or nested, over two indices, which can then be given one name."""
        first, second = self.rng.sample([k for k in self.extents if k not in self.left], 2)
        inner = self.folded_somehow([first], self.access_with(first, self.left))
        body = self.access_with(second, self.left)
        if self.chance(0.3):
            return self.folded_somehow([second], self.combine("+-*", body, inner))
        return self.combine("+-*", inner, self.folded_somehow([second], body))

    def access_with(self, index, scope):
        """An access in which the index stands alone."""
        others = self.rng.sample(scope, min(len(scope), self.rng.choice([0, 1, 1, 1, 2])))
        uses = [(self.bare(index), self.extents[index]), *map(self.whole, others)]
        self.rng.shuffle(uses)
        terms.refuse(math.prod(size for _, size in uses) > 50_000)
        return self.read(*self.operand_for(*zip(*uses, strict=True)))

    def subscript(self, index, scope):
        if self.chance(self.computes):
            subscript = self.computed(index, scope)
            size = int(np.max(subscript.values, initial=0)) + self.rng.choice([1, 1, 2])
            terms.refuse(size > LARGEST_DIMENSION)
            return subscript, size
        if not self.chance(self.gathers):
            return super().subscript(index, scope)
        usable = [pair for pair in self.index_arrays if set(pair[0].indices) <= set(scope)]
        if usable and self.chance(0.4):
            return self.rng.choice(usable)
        size = self.rng.choice([1, 3, 7, *filter(None, self.extents.values())])
        self.index_arrays.append((self.index_array(index, scope, 0, size), size))
        return self.index_arrays[-1]

    def index_array(self, index, scope, low, high):
        array = self.integers(index, scope, low, high)
        return Subscript(array.text, array.data.astype(int), tuple(sorted(array.indices)))

    def integer(self, number, scalar_share):
        """The number as a literal, or by chance as a scalar operand."""
        term = literal(number)
        if not self.chance(scalar_share):
            return term
        name = f"n{len(self.operands)}"
        self.operands[name] = Operand(name, number, term.text)
        return replace(term, text=name)

    def computed(self, index, scope):
        """Arithmetic on indices, index arrays and an integer, shifted so as not to be negative."""
        rng, others = self.rng, [k for k in scope if k != index]
        template = rng.choice(DIVIDED + MULTIPLIED * all(self.extents.values()))
        n = self.integer(rng.choice([2, 2, 3, 4, 5]), 0.5)
        parts = {"n": Subscript(n.text, n.value.data, ()), "y": self.affine_subscript({}, 2)}
        variables = {"x": index} | ({"y": rng.choice(others)} if others and "y" in template else {})
        for name, k in variables.items():
            is_array = self.chance(0.4 if name == "x" else 0.15)
            low = rng.choice([0, 0, -2])
            parts[name] = self.index_array(k, scope, low, 4) if is_array else self.bare(k)
        values = eval(template.format(x="x", y="y", n="n"), {k: p.values for k, p in parts.items()})
        shift = -int(np.min(values, initial=0))
        text = template.format(**{name: part.text for name, part in parts.items()})
        indices = tuple(indices_in(parts.values()))
        return Subscript(f"{text}+{shift}" if shift else text, values + shift, indices)

    def fitted(self, index, scope, size):
        """A subscript that is not affine, for a dimension that has its size already."""
        if not self.chance(0.6):
            return self.index_array(index, scope, 0, size)
        if self.extents[index] > size and self.chance(0.5):
            n = self.integer(-(-self.extents[index] // size), 0.5)
            return Subscript(f"{index}//{n.text}", self.bare(index).values // n.data, (index,))
        inner = self.affine_subscript({index: 1}, self.rng.choice([-1, 1, 2]))
        inner, n = (
            self.computed(index, scope) if self.chance(0.3) else inner,
            self.integer(size, 0.5),
        )
        return Subscript(f"({inner.text})%{n.text}", inner.values % size, inner.indices)

    def reused(self, scope):
        operand = self.rng.choice(self.accesses)[0]
        if not (scope and operand.dense.size and self.chance(self.computes)):
            return super().reused(scope)
        forms = []
        for size in operand.dense.shape:
            index = self.rng.choice(scope)
            fits = self.extents[index] == size and self.chance(0.6)
            forms.append(self.bare(index) if fits else self.fitted(index, scope, size))
        return operand, forms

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
        rng, sizes, moved = self.rng, list(shape), []  # the dimensions along which it scatters
        if shape and all(shape) and self.chance(0.25):
            moved = rng.sample(range(len(shape)), rng.choice([1, 1, min(len(shape), 2)]))
            sizes = [rng.choice([2, 3, 5, 8]) if d in moved else n for d, n in enumerate(shape)]
        sizes += rng.choices([1, 2, 3, 4], k=rng.choice([1, 1, 2]))
        if self.chance(0.4):  # so that a reduction can read an operand that is in use
            sizes[-1] = min(rng.choice(list(self.extents.values())), 8)
        extents = dict(zip(rng.sample(INDEX_NAMES, len(sizes)), sizes, strict=True))
        left = list(extents)[: len(shape)]
        inner = self.changed(extents=extents, grid=oracle.Grid(extents), left=left, factors=[])
        inner.index_arrays, inner.partial = [], inner.draw_partial()
        inner.accesses = [(operand, None) for operand, _ in self.accesses]
        if self.chance(0.6):
            term = inner.selected(inner.sum_of_products(), left)
        else:
            term = inner.any_term(left, rng.choice([0, 0, 1, 1, 2]))
        if moved:
            result = inner.scattered_into(name, shape, moved, term)
        else:
            result = results.with_bare_indices(inner, name, term, left)
        if self.chance(self.returns / 3):
            sign = results.draw_sign(self, 1 if moved else 0.5)
            result = results.written(result, results.draw_array(inner, result), sign)
        self.lines.append(as_line(inner, result))
        return self.lines[-1]

    def scattered_into(self, name, shape, moved, term):
        """A definition of this shape that has other subscripts than its indices where `moved`."""
        places = [
            self.fitted(index, self.left, shape[d]) if d in moved else self.bare(index)
            for d, index in enumerate(self.left)
        ]
        terms.refuse(set(indices_in(places)) != set(self.left) or not all(self.extents.values()))
        needs_shape = results.shape_reached(places) != shape or self.chance(0.3)
        return results.scattered(self, name, term, places, shape if needs_shape else None)

    def read(self, operand, forms):
        access = super().read(operand, forms)
        self.reads.append(operand)
        if not isinstance(operand, Line):
            return access
        text = access.text if forms else operand.name
        term = replace(
            operand.term, text=text, value=access.value, indices=access.indices, leaf=False
        )
        if not term.indices:  # which counts as a constant, or not, by what the definition holds
            term = replace(term, **OPEN_PRESENCE)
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
        return self.read(self.define(()), [])

    def product(self, scope):
        return self.restricted(self.selected(super().product(scope), scope), scope)

    def any_term(self, scope, depth):
        return self.restricted(self.selected(super().any_term(scope, depth), scope), scope)

    def selected(self, term, scope):
        """The term, or by chance its softmax or its best few along one index."""
        indices = [index for index in scope if index in term.indices]
        if indices and self.chance(self.measures / 2):
            index = self.rng.choice(indices)
            return self.attempt(lambda: terms.softmax(index, self.far_out(term), self.grid), term)
        if not (indices and self.chance(self.selects)):
            return term
        count = self.integer(self.rng.choice([0, 1, 1, 1, 2, 2, 3, 5]), 0.2)
        name, index = self.rng.choice(["topk", "bottomk"]), self.rng.choice(indices)
        return self.attempt(partial(terms.selection, name, index, count, term, self.grid), term)

    def far_out(self, term):
        """The term, or by chance a multiple whose `exp` overflows."""
        return self.operator("*", literal(400.0), term) if self.chance(0.2) else term

    def any_reduction(self, scope, depth):
        if self.chance(self.sorts):
            return self.sorted_item(scope, depth)
        return super().any_reduction(scope, depth)

    def sorted_item(self, scope, depth):
        """`sort` or `argsort`, at a rank that is an index in scope if one is short enough."""
        rng, spare = self.rng, [k for k in self.extents if k not in scope + self.left]
        if not spare:
            return self.access(scope)
        index, *summed = rng.sample(spare, min(len(spare), 2))
        ranks = [k for k in scope if self.extents[k] <= self.extents[index]]
        rank = self.coordinate(rng.choice(ranks)) if ranks else self.literal_rank(index)
        outer = [k for k in scope if k not in rank.indices]
        if summed and self.chance(0.4):
            factors = self.access_with(index, summed), self.access_with(summed[0], outer)
            body = super().reduce("sum", summed, self.combine("*", *factors))
        elif self.chance(0.5):
            body = self.access_with(index, outer)
        else:
            body = self.any_term([*outer, index], min(depth, 1))
        terms.refuse(index not in body.indices)
        return terms.order_statistic(rng.choice(oracle.SORTS), index, rank, body, self.grid)

    def literal_rank(self, index):
        terms.refuse(not self.extents[index])
        return literal(self.rng.randrange(self.extents[index]))

    def reduce(self, name, indices, body):
        indices = [index for index in indices if index in body.indices]
        if indices and self.chance(self.measures):
            return self.moment(indices, body)
        if indices and self.chance(self.sorts):
            index, body = indices[0], super().reduce(name, indices[1:], body)
            if self.chance(0.7):
                return terms.median(index, body, self.grid)
            name = self.rng.choice(oracle.SORTS)
            return terms.order_statistic(name, index, self.literal_rank(index), body, self.grid)
        if not (indices and self.chance(self.selects / 2)):
            return super().reduce(name, indices, body)
        if len(indices) > 1 or self.chance(0.3):
            return terms.mean(indices, body, self.grid)
        terms.refuse(not self.extents[indices[0]])
        name = self.rng.choice(["argmax", "argmin"])
        return terms.place_of_extreme(name, indices[0], body, self.grid)

    def moment(self, indices, body):
        if self.chance(0.4):
            return terms.logsumexp(indices, self.far_out(body), self.grid)
        if body.data.dtype == float and self.chance(0.2):  # where sums of squares would cancel
            body = self.operator("+", body, literal(1e8))
        return terms.dispersion(self.rng.choice(["var", "std"]), indices, body, self.grid)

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
            right = self.integer(rng.randint(-1, 4), 0.5)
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

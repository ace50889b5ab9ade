"""Many folds in one expression, under masks and with the same index names, keep their own values.

SIBLING_CASES sets the number of random cases, and SIBLING_FIRST the first seed.
"""

import random
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose
from seeded_runs import SEEDS_PER_TEXT, check_seeds, seeds_from_environment

import coiterate as co
from coiterate.base.settings import override

N, SHORT = 9, 3
EXTENTS = {"i": N, "j": N, "k": N, "h": N, "d": SHORT, "e": SHORT}
AXES = "".join(EXTENTS)
LIMIT = 0.371  # which no value comes near enough for rounding to decide a comparison
FOLDS = {"sum": np.sum, "max": np.max, "min": np.min}


class Term(NamedTuple):
    text: str
    value: np.ndarray  # with one axis for each of AXES


def with_rows_of_many_lengths(density, seed):
    """Draws a matrix. Those of one text have the same pattern, so that they share a plan."""
    patterns = np.random.default_rng([seed // SEEDS_PER_TEXT, int(10 * density)])
    rng = np.random.default_rng([seed, int(10 * density)])
    stored = patterns.random((N, N)) < density * patterns.choice([0, 1, 1, 2], (N, 1))
    return stored * rng.choice([-1, -0.5, 0.5, 1, 1.5], (N, N))


class Case:
    def __init__(self, seed):
        self.texts = random.Random(seed // SEEDS_PER_TEXT)
        rng = np.random.default_rng(seed)
        self.arrays = {"D": rng.integers(-2, 4, (N, N)) * 0.5}
        self.arrays |= {"x": rng.integers(-2, 4, N) * 0.5, "m": rng.random(N) < 0.6}
        self.arrays["M"] = rng.random((N, N)) < 0.6
        for name, density in ("A", 0.5), ("B", 0.2), ("C", 0.9):
            self.arrays[name] = with_rows_of_many_lengths(density, seed)
        self.arrays["V"] = rng.integers(-2, 4, (N, SHORT)) * 0.5
        self.scope = self.texts.choice(["", "i", "i", "i", "ij", "ij"])
        self.short = self.texts.choice(["", "d"]) if self.scope == "i" else ""  # those now bound
        left = self.scope + self.short
        # Folds along the row `i` may share the loop over its entries, and then their mask too.
        folded_for = self.texts.choice(["i", "i", "ij"]) if self.scope == "ij" else self.scope
        term = self.rows(folded_for, self.texts.choice([0, 1, 2, 2]))
        if self.scope:
            term = self.combined(self.read("A" if self.scope[1:] else "x", self.scope), term)
        if folded_for != self.scope and self.texts.random() < 0.5:
            term = self.chosen(folded_for, 1, term, Term("0", np.zeros(())))
        if self.short:
            term = self.combined(self.read("V", left), term)
        self.text = f"y[{','.join(left)}] = {term.text}".replace("[]", "")
        self.expected = term.value.reshape([EXTENTS[k] for k in left])
        self.overhead = self.texts.choice([0, 1e-3, 1])
        self.block, self.threads = rng.choice([2, 3, 8, 20, 64, 2048]), rng.choice([1, 3])

    def __str__(self):
        return f"{self.text}\nblock {self.block}, {self.threads} threads"

    def read(self, name, indices):
        array = self.arrays[name].transpose(np.argsort([AXES.index(k) for k in indices]))
        shape = [EXTENTS[k] if k in indices else 1 for k in AXES]
        return Term(f"{name}[{','.join(indices)}]", array.reshape(shape))

    def item_of_short_row(self, index):
        """Reads `V` at a short index that is bound, or at 0."""
        if (short := self.texts.choice("0" + 2 * self.short)) != "0":
            return self.read("V", index + short)
        return Term(f"V[{index},0]", self.read("V", index + "e").value[..., :1])

    def combined(self, a, b):
        symbol, function = self.texts.choice([("+", np.add), ("*", np.multiply)])
        return Term(f"({a.text} {symbol} {b.text})", function(a.value, b.value))

    def chosen(self, scope, depth, yes, no):
        if depth and self.texts.random() < 0.5:
            test = self.rows(scope, depth - 1)
            test = Term(f"{test.text} > {LIMIT}", test.value > LIMIT)
        elif not scope:
            return yes
        else:
            test = self.read("M", scope[-2:]) if scope[1:] else self.read("m", scope)
        value = np.where(test.value, yes.value, no.value)
        return Term(f"where({test.text}, {yes.text}, {no.text})", value)

    def rows(self, scope, depth):
        """Draws one fold, or several side by side."""
        kind = self.texts.choice(["fold", "pair", "pair", "where"]) if depth else "fold"
        if kind != "fold":
            a, b = self.rows(scope, depth - 1), self.rows(scope, self.texts.randrange(depth))
            return self.combined(a, b) if kind == "pair" else self.chosen(scope, depth, a, b)
        index = self.texts.choice([k for k in "jkh" if k not in scope + self.scope][:2])
        body = self.lanes(scope + index, 2 if len(scope) < 2 else 1)
        name = self.texts.choice(["sum", "sum", "sum", *FOLDS])
        value = FOLDS[name](body.value, AXES.index(index), keepdims=True)
        return Term(f"{name}({index}, {body.text})", value)

    def lanes(self, scope, depth):
        """Draws a term that uses the last index of the scope."""
        kinds = ["read", "read", "item"] + ["sin", "mask", "pair", "fold", "short"] * 2 * bool(
            depth
        )
        kind = self.texts.choice(kinds)
        if kind == "item" or (kind == "short" and "e" in self.short):
            return self.item_of_short_row(scope[-1])
        if kind == "short":
            self.short += "e"
            body = self.combined(self.read("V", scope[-1] + "e"), self.lanes(scope, depth - 1))
            self.short = self.short[:-1]
            return Term(f"sum(e, {body.text})", body.value.sum(AXES.index("e"), keepdims=True))
        if kind == "read" or (kind == "fold" and len(scope) > 2):
            name = self.texts.choice("AAABCDx") if scope[1:] else "x"
            return self.read(name, scope[-self.arrays[name].ndim :])
        inner = self.lanes(scope, depth - 1)
        if kind == "sin":
            return Term(f"sin({inner.text})", np.sin(inner.value))
        if kind == "mask":
            return self.chosen(scope, 0, inner, Term("0", np.zeros(())))
        other = self.lanes(scope, depth - 1) if kind == "pair" else self.rows(scope, 1)
        return self.combined(inner, other)

    def check(self):
        operands = {
            name: sp.csr_array(self.arrays[name]) if name in "ABC" else self.arrays[name]
            for name in self.arrays
            if f"{name}[" in self.text
        }
        with override(block=int(self.block), threads=int(self.threads), overhead=self.overhead):
            found = co.compute(self.text, **operands)
        found = found.toarray() if isinstance(found, co.Tensor) else found
        assert_allclose(found, self.expected, rtol=1e-9, atol=1e-9)


def test_random_sibling_folds_agree_with_numpy():
    check_seeds(Case, seeds_from_environment("SIBLING", 800))


def test_a_mask_in_one_sum_does_not_gate_another_with_the_same_index():
    text = "y = sum(k, where(m[k], x[k], 0)) * sum(k, sin(x[k]))"
    found = co.compute(text, m=np.array([True, False]), x=np.array([1.0, 2]))
    assert_allclose(found, np.sin(1) + np.sin(2))


def test_a_gate_may_run_a_panel_over_a_loop_that_another_has_cut_short():
    text = """y[i] = (
        where(sum(h, tanh(sum(j, A[i,j] * X[j,h]))) > 0, sum(j, B[i,j]) + sum(j, B[i,j]**2), 1)
        + sum(k, C[i,k]) + sum(k, C[i,k]**2) + sum(j, A[i,j])
    )"""
    A, B, C = map(sp.csr_array, (np.ones((100, 50)), np.eye(100, 50), np.ones((100, 1000))))
    found = co.compute(text, A=A, B=B, C=C, X=np.ones((50, 8)))
    assert found.tolist() == [2052] * 50 + [2050] * 50

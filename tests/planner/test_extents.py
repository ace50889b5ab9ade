import itertools
import random

import numpy as np
import pytest

from coiterate import ShapeError
from coiterate.planner.language.extents import infer_extents
from coiterate.planner.language.parser import parse
from coiterate.planner.language.syntax import Subscript


@pytest.mark.parametrize(
    ("text", "shapes", "given", "extents"),
    [
        ("y[i] = A[i,j] * x[j] * a + inf", {"A": (2, 3), "x": (3,), "a": ()}, {}, {"i": 2, "j": 3}),
        ("y[i] = A[i,j]", {"A": (0, 3)}, {}, {"i": 0, "j": 3}),
        ("y[i] = x[i] + z[i]", {"x": (5,), "z": (4,)}, {"i": np.int8(3)}, {"i": 3}),
        ("y[i] = x[2*i+p] * k[p]", {"x": (8,), "k": (3,)}, {}, {"i": 3, "p": 3}),
        ("y[i] = x[i-p+2] * k[p]", {"x": (8,), "k": (3,)}, {}, {"i": 6, "p": 3}),
        ("y[i] = x[4-i] + x[i+1]", {"x": (9,)}, {}, {"i": 5}),
        ("y[i] = max(p, x[i+p])", {"x": (8,)}, {"p": 2}, {"i": 7, "p": 2}),
        ("y[i] = x[i+p]", {"x": (8,), "y": (6,)}, {}, {"i": 6, "p": 3}),
        ("C[i,j] = x[i]", {"x": (2,), "C": (2, 7)}, {}, {"i": 2, "j": 7}),
        ("y[i] = x[i+100]", {"x": (2,)}, {"i": 0}, {"i": 0}),
        ("y[i] = x[3*i]", {"x": (2**63 - 1,)}, {}, {"i": (2**63 + 1) // 3}),
    ],
)
def test_extents(text, shapes, given, extents):
    assert infer_extents(parse(text), shapes, given) == extents


@pytest.mark.parametrize(
    ("text", "shapes", "given", "words"),
    [
        ("y[i] = A[i,j] * x[j]", {"A": (2, 3), "x": (4,)}, {}, "index j .* A, of size 3.* x, of"),
        ("s = A[i,i]", {"A": (2, 3)}, {}, "index i .*dimension 0 of A.*dimension 1 of A"),
        ("y[i] = A[i,j]", {"A": (2,)}, {}, r"A to have rank 2, but its shape is \(2,\)"),
        ("s = a", {"a": (2,)}, {}, "a to have rank 0"),
        ("y[i] = x[i]", {"x": (2,), "y": (2, 1)}, {}, "y to have rank 1"),
        ("y[i] = x[i]", {"x": (2,), "y": (3,)}, {}, "index i .* x, of size 2.* y, of size 3"),
        ("y[i] = x[i]", {"x": (3,), "y": (3,)}, {"i": 2}, "index i .* result y has size 3"),
        ("y[i] = x[i]", {"x": (3,)}, {"i": 4}, "index i has extent 4.* x, of size 3"),
        ("y[i] = x[i]", {"x": (3,)}, {"i": -1}, "index i must be from 0"),
        ("y[i] = i", {}, {"i": 2**63}, "index i must be from 0"),
        ("y[i] = A[i,3]", {"A": (0, 3)}, {}, "subscript 3 is outside dimension 1 of A"),
        ("s = x[-1]", {"x": (3,)}, {}, "from the end"),
        ("y[i] = x[i-1]", {"x": (3,)}, {}, "reaches -1 when index i is 0.*co.pad"),
        ("y[i] = x[i] + x[i+1]", {"x": (3,)}, {}, "reaches 3 when index i has extent 3"),
        ("y[i] = x[i+p]", {"x": (3,)}, {}, "i and p are ambiguous.* x,"),
        ("C[i,j] = x[i]", {"x": (3,)}, {}, "index j has no extent"),
        ("s = sum(j, j)", {}, {}, "index j has no extent"),
    ],
)
def test_shape_error_names_the_index_and_operands(text, shapes, given, words):
    with pytest.raises(ShapeError, match=words):
        infer_extents(parse(text), shapes, given)


@pytest.mark.parametrize("extent", [2.0, True, "2", None])
def test_given_extent_must_be_an_integer(extent):
    with pytest.raises(TypeError, match="index i"):
        infer_extents(parse("y[i] = i"), {}, {"i": extent})


def in_bounds(assignment, shapes, extents):
    for access in assignment.accesses:
        for subscript, size in zip(access.subscripts, shapes[access.name], strict=True):
            steps = [[scale * n for n in range(extents[k])] for k, scale in subscript.terms]
            if any(not 0 <= sum(at, subscript.constant) < size for at in itertools.product(*steps)):
                return False
    return True


def test_inferred_extents_are_in_bounds_and_cannot_grow():
    def subscript():
        indices = rng.sample("ijk", rng.choice([0, 1, 1, 1, 2]))
        terms = tuple((index, rng.choice([1, 1, 1, 2, -1, -2])) for index in indices)
        return Subscript(terms, rng.choice([0, 0, 0, 1, 4]))

    rng, n_accepted = random.Random(0), 0
    for _ in range(3000):
        assignment = parse(f"C[i,j,k] = A[{subscript()},{subscript()}] * x[{subscript()}]")
        shapes = {"A": (rng.randrange(9), rng.randrange(9)), "x": (rng.randrange(9),)}
        given = {index: rng.randrange(4) for index in "ijk" if rng.random() < 0.4}
        try:
            extents = infer_extents(assignment, shapes, given)
        except ShapeError:
            continue
        n_accepted += 1
        assert in_bounds(assignment, shapes, extents)
        assert extents.items() >= given.items()
        for index in extents.keys() - given if all(extents.values()) else ():
            assert not in_bounds(assignment, shapes, extents | {index: extents[index] + 1})
    assert n_accepted > 300

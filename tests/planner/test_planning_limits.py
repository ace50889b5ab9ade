"""Whatever text is given, planning ends with a plan or a declared error, after bounded work."""

import os
import random
import sys
import warnings

import numpy as np
import pytest
from text_samples import PIECES, mutated

import coiterate as co
from coiterate.planner.language.parser import parse

MOST_CALLS = 20_000_000  # a count of function calls, unlike a time, is the same on any machine
STACK_IN_USE = 200  # frames of the caller's own, out of Python's usual 1000


def balanced(terms, operators):
    if len(terms) == 1:
        return terms[0]
    half, inner = len(terms) // 2, operators[1:] + operators[:1]
    return f"({balanced(terms[:half], inner)} {operators[0]} {balanced(terms[half:], inner)})"


def nested(template, core, depth):
    for n in range(depth):
        core = template.format(core, n=n, m=n + 1)
    return core


def matrices(count):
    return [f"A{n}[i,j]" for n in range(count)]


def indices(count, form="i{}"):
    return ",".join(form.format(n) for n in range(count))


def outer(reduction, operator, term, count):
    terms = operator.join(term.format(n, n + 1) for n in range(count))
    return f"s = {reduction}({indices(count)}, {terms})"


PAIRS = [f"A[i{a},i{b}]" for a in range(32) for b in range(a)]
REVERSED = ",".join(f"i{n}" for n in range(32)[::-1])
WORST = {
    "a chain of sums": "C[i,j] = " + " + ".join(matrices(128)),
    "a chain of products": "C[i,j] = " + " * ".join(matrices(128)),
    "a tree of sums": "C[i,j] = " + balanced(matrices(256), "+"),
    "sums and products in turn": "C[i,j] = " + balanced(matrices(256), "*+"),
    "a product of sums": "C[i,j] = " + "*".join(f"(A{n}[i,j]+B{n}[j,i])" for n in range(127)),
    "a sum of contractions": "C[i,j] = " + "+".join(f"A{n}[i,k]*B{n}[k,j]" for n in range(126)),
    "nested functions": "C[i,j] = " + nested("exp({})", "A[i,j]", 127),
    "nested conditions": "C[i,j] = " + nested("where(A{n}[i,j], {}, B{n}[i,j])", "D[i,j]", 127),
    "nested tests": "C[i,j] = " + nested("where({}, A{n}[i,j], B{n}[i,j])", "D[i,j]", 127),
    "masked functions": "C[i,j] = where(m[i,j], " + nested("exp({} > 0)", "A[i,j]", 63) + ", 0)",
    "Horner's rule": "y[i] = sum(j, " + nested("({} * A{n}[i,j] + x[j])", "D[i,j]", 63) + ")",
    "nested powers": "C[i,j] = " + nested("({})**2", "A[i,j]", 126),
    "a chain of matrices": "C[i0,i31] = " + "*".join(f"A{n}[i{n},i{n + 1}]" for n in range(31)),
    "a ring": "s = " + "*".join(f"A[i{n},i{(n + 1) % 32}]" for n in range(32)),
    "a star": "y[i] = " + "*".join(f"A{n}[i,j{n}]" for n in range(31)),
    "a clique": "s = " + balanced(PAIRS[:253], "*"),
    "a random network": "s = " + balanced(random.Random(0).sample(PAIRS, 256), "*"),
    "an outer product": f"C[{indices(32)}] = " + "*".join(f"x[i{n}]" for n in range(32)),
    "an outer sum": outer("max", " + ", "x[i{}]", 6),
    "a reversed tensor": f"C[{indices(32)}] = T[{indices(32)}] + T[{REVERSED}]",
    "nested reductions": "y[i8] = " + nested("max(i{n}, A[i{m},i{n}] + {})", "x[i0]", 8),
    "a stencil": "C[i,j] = " + balanced([f"A[i+{n // 16},j+{n % 16}]" for n in range(256)], "+"),
    "a long subscript": "s = x[{}] * {}".format(
        indices(32).replace(",", "+"), indices(31, "k[i{}]").replace(",", "*")
    ),
    "a long outer sum": outer("max", " + ", "x[i{}]", 32),
    "outer squares": outer("sum", " - ", "(x{0}[i{0}] + 1)**2", 32),
    "a long path": outer("min", " + ", "A{0}[i{0},i{1}]", 31).replace("min(", "min(i31,"),
}


# No semiring takes these apart.
TOO_INTRICATE = [
    outer("max", " % ", "x[i{}]", 32),
    outer("prod", " + ", "(x{0}[i{0}] + 1)", 32),
    outer("min", " // ", "(A{0}[i{0},i{1}] + 1)", 31).replace("min(", "min(i31,"),
]


def formats_for(text, format):
    return {access.name: format for access in parse(text).accesses}


def at_depth(n_frames, work):
    return at_depth(n_frames - 1, work) if n_frames else work()


def explain_with_bounded_work(text, format):
    n_calls, previous = 0, sys.gettrace()

    def count(frame, event, argument):
        nonlocal n_calls
        n_calls += 1
        if n_calls > MOST_CALLS:
            pytest.fail("planning takes too long")

    sys.settrace(count)
    try:
        return at_depth(STACK_IN_USE, lambda: co.plan(text, **formats_for(text, format)).explain())
    finally:
        sys.settrace(previous)


@pytest.mark.parametrize("name", WORST)
@pytest.mark.parametrize("format", ["csf", "dense"])
def test_the_worst_expressions_within_the_limits_are_planned(name, format):
    assert explain_with_bounded_work(WORST[name], format).startswith(WORST[name])


@pytest.mark.parametrize("text", TOO_INTRICATE, ids=lambda text: text[4:7])
def test_a_plan_that_would_grow_exponentially_is_refused(text):
    with pytest.raises(co.ExpressionError, match="20,000 operations"):
        explain_with_bounded_work(text, "csf")


WORDS = [
    *["i", "j", "k", "0", "1", "-1", "2*i", "i+j", "i-j", "0*i", "i-i", f"{2**62 - 1}", f"{2**64}"],
    *["1e308", "1j", "True", "inf", "nan", "a", "x[j]", "x[0]", "A[i,j]", "A[j,j]", "stored(x[i])"],
]
FUNCTIONS = [
    *(name for name in dir(np) if isinstance(getattr(np, name), np.ufunc)),
    *["sum", "prod", "min", "max", "any", "all", "where", "real", "imag", "abs", "stored"],
    *["bool", "int8", "uint64", "float16", "complex64", "reduce", "object_", "str_"],
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "<", "==", "&", "|", "^", "<<", ">>"]
DTYPES = [float, float, np.float16, np.complex64, np.int8, np.int64, np.uint64, bool]


def grown(rng, depth):
    """Text that mostly parses, with no care for dtypes, ranks or extents."""
    kind = rng.randrange(6) if depth else rng.randrange(2)
    if kind == 0:
        return rng.choice(WORDS)
    if kind == 1:
        name, rank = rng.choice([("x", 1), ("A", 2), ("B", 2)])
        return f"{name}[{','.join(rng.choices(WORDS[:13], [9] * 3 + [1] * 10, k=rank))}]"
    a, b = grown(rng, depth - 1), grown(rng, depth - 1)
    if kind == 2:
        function = rng.choice(FUNCTIONS)
        n_inputs = getattr(getattr(np, function, None), "nin", rng.choice([1, 1, 3]))
        return f"{function}({', '.join([a, b, 'x[i]'][:n_inputs])})"
    if kind == 3:
        head = rng.choice(["sum(", "prod(", "min(", "any(", f"reduce({rng.choice(FUNCTIONS)}, "])
        return f"{head}k, x[k] {rng.choice(OPERATORS)} {a})"
    return f"({a} {rng.choice(OPERATORS)} {b})"


def random_text(rng):
    if rng.random() < 0.4:
        return mutated(rng)
    text = f"{rng.choice(['R', 'R[i]', 'R[i,j]', 'R[j,i]'])} = {grown(rng, rng.randint(1, 3))}"
    at = rng.randrange(len(text))
    return text[:at] + rng.choice(PIECES) + text[at:] if rng.random() < 0.1 else text


def random_operand(rng, rank):
    array = (np.arange(3**rank).reshape((3,) * rank) % 4).astype(rng.choice(DTYPES))
    if rank == 0:
        return rng.choice([array[()], 2, -0.5, 2**70, "dense"])
    format = rng.choice(["dense", "csf", "coo"])
    return format if rng.random() < 0.1 else co.astensor(array, format, fill_value=rng.randrange(2))


def plan_and_run(text, rng):
    try:
        accesses = parse(text).accesses
    except co.ExpressionError:
        accesses = ()
    names = {
        access.name: random_operand(rng, min(len(access.subscripts), 4))
        for access in accesses
        if access.name not in ("inf", "nan")
    }
    plan = co.plan(text, **names)
    assert plan.explain()
    if not any(isinstance(operand, str) for operand in names.values()):
        with co.config(max_bytes=1 << 24):
            assert plan(**names).dtype == plan.dtype


def test_any_text_gives_a_result_or_a_declared_error():
    """COITERATE_FUZZ sets the number of inputs."""
    n_run, escaped = 0, {}
    for seed in range(int(os.environ.get("COITERATE_FUZZ", "2000"))):
        rng = random.Random(seed)
        text = random_text(rng)
        try:
            with warnings.catch_warnings(action="error"):
                plan_and_run(text, rng)
            n_run += 1
        except (co.ExpressionError, co.ShapeError, co.FormatError, TypeError):
            pass
        except Exception as error:
            if "negative integer powers" not in str(error):  # NumPy's own error
                escaped.setdefault(repr(error)[:60], (seed, text))
    assert not escaped
    assert n_run

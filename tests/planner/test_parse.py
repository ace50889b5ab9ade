import os
import random
import warnings

import pytest
from text_samples import READINGS, mutated

from coiterate import ExpressionError
from coiterate.planner.language.parser import parse
from coiterate.planner.language.syntax import Access, Call, IndexValue, Number, Operator, Reduction


def show(node):
    match node:
        case Number():
            return repr(node.value)
        case IndexValue():
            return f"@{node.index}"
        case Access():
            return node.text
        case Operator(name, arguments) | Call(name, arguments):
            return f"{name}({' '.join(map(show, arguments))})"
        case Reduction():
            return f"{node.ufunc}<{' '.join(node.indices)}>({show(node.body)})"


@pytest.mark.parametrize(("text", "tree"), READINGS.items())
def test_reading(text, tree):
    assert show(parse(text).body) == tree


def test_names_are_listed_by_role():
    text = "y[i] += f(A[i,j]) * a + reduce(g, k, A[i,k] * sign(sign[k])) - where(a, A[i, 0], nan)"
    found = parse(text)
    assert (found.text, found.result, found.indices, found.update) == (text, "y", ("i",), "add")
    assert [a.text for a in found.accesses] == ["A[i,j]", "a", "A[i,k]", "sign[k]", "A[i,0]", "nan"]
    assert (found.functions, found.reduced, found.summed) == ({"f", "g"}, ("k",), ("j",))
    assert parse("s = reduce(add, j, x[j])").body.named
    assert not parse("s = sum(j, x[j])").body.named


@pytest.mark.parametrize(
    ("text", "terms", "constant"),
    [
        ("3", (), 3),
        ("i - p + 2", (("i", 1), ("p", -1)), 2),
        ("2*(i+1) - p*3", (("i", 2), ("p", -3)), 2),
        ("-(i - 4) * -2", (("i", 2),), -8),
        ("i + i + 0*p", (("i", 2),), 0),
        (f"{2**62 - 1}*i", (("i", 2**62 - 1),), 0),
    ],
)
def test_affine_subscripts(text, terms, constant):
    assert parse(f"C[i,p] = x[{text}]").body.subscripts == ((terms, constant),)


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("y[i] = a[i] and b[i]", "a[i] and b[i]", "&"),
        ("y[i] = a[i] or b[i]", "a[i] or b[i]", "|"),
        ("y[i] = not a[i]", "not a[i]", "logical_not"),
        ("y[i] = 0 < a[i] < 1", "0 < a[i] < 1", "(a < b) & (b < c)"),
        ("y[i] = a[i] if c else 0", "a[i] if c else 0", "where("),
        ("y = A @ x", "A @ x", "A[i,k] * B[k,j]"),
        ("y[i] = np.exp(x[i])", "np.exp(x[i])", "`exp(...)`"),
        ("y[i] = sum(A[i,j], axis=1)", "sum(A[i,j], axis=1)", "sum(j, body)"),
        ("y[i] = sum(A[i,j])", "sum(A[i,j])", "sum(j, body)"),
        ("y[i] = reduce(j, A[i,j])", "reduce(j, A[i,j])", "reduce(f, j, body)"),
        ("C[i,j] = min(s, A[i,j])", "s", "minimum(a, b)"),
        ("C[i,j] = max(A[i,j], 0)", "A[i,j]", "maximum(a, b)"),
        ("y[i] = sum(i, A[i,i])", "i", "on the left"),
        ("y[i] = sum(k, x[i])", "k", "does not use"),
        ("s = sum(j, sum(j, x[j]))", "j", "does not use"),
        ("s = sum(j, j, x[j])", "j", "twice"),
        (
            "y[i] = sqrt(X[i,j]**2)",
            "sqrt(X[i,j]**2)",
            "`sqrt(sum(j, X[i,j]**2))` or `sum(j, sqrt(X[i,j]**2))`",
        ),
        ("y[j] = d*(P[i,j]*r[i] + g)", "P[i,j]*r[i] + g", "d*(sum(i, P[i,j]*r[i]) + g)"),
        ("s = 1 / (x[j] + y[j])", "1 / (x[j] + y[j])", "1 / (sum(j, x[j] + y[j]))"),
        ("s = x[j] > y[j]", "x[j] > y[j]", "`sum(j, x[j] > y[j])`"),
        ("s = max(j, A[i,j])", "max(j, A[i,j])", "sum(i, max(j, A[i,j]))"),
        ("D[i,i] = x[i]; y[i] = D[i]", "D[i]", "defined with rank 2"),
        ("y[i**2] = x[i]", "i**2", "`+ - * // %`"),
        ("a, b = x[i]", "a, b", "one name"),
        ("i[i] = x[i]", "i[i]", "both the result and an index"),
        ("y[i] = A[i] * A[i,i]", "A[i,i]", "rank 2 here, but rank 1"),
        ("y[i] = p[i] * x[p]", "p[i]", "both an operand and an index"),
        ("y[i] = stored(2*x[i])", "stored(2*x[i])", "one access"),
        ("y[i] = stored(i)", "stored(i)", "one access"),
        ("y[i] = where(x[i], 1)", "where(x[i], 1)", "three"),
        ("y[i] = exp()", "exp()", "no arguments"),
        ("y[i] = x[1 + i/2]", "i/2", "`+ - * // %`"),
        ("y[i] = x[i // (2 - 2)]", "2 - 2", "must be positive"),
        ("y[i] = x[abs(i)]", "abs(i)", "index arrays"),
        ("y[i] = x[1.0]", "1.0", "integers"),
        ("y[i] = x[True]", "True", "integers"),
        ("y[j] = x[2j]", "2j", "`2*j`"),
        ("y[i] = x[2i]", "2", "`2*i`"),
        ("y[i] = 1if x[i] else 2", "1if", "runs into"),
        ("y[i] = A[i,:]", ":", "slice"),
        ("y[i] = A[i][j]", "A[i][j]", "A[i,j]"),
        ("y[i] = x[i + 0*j]", "i + 0*j", "cancels"),
        (f"y[i] = x[{2**61}*i*2]", f"{2**61}*i*2", "2**62"),
        ("y[i] = '\\d'", "'", "character"),
        ("y[i] = x[i]\0", "?", "character"),
        ("y[i] = x[i] # \ud800", "?", "character"),
        ("é[ü] = é2[ü] + None", "None", "not in the language"),
        ("y[i] = (x[i]", "(", "never closed"),
        ("y[i] = (x[i] +\n  +z[i])", "+z[i]", "unary"),
        ("y[i] = x[i]\n+ z[i]", "+ z[i]", "parentheses"),
        ("y[i] /= x[i]", "y[i] /= x[i]", "`+=`"),
        ("a = b = x[i]", "a = b = x[i]", "one assignment"),
        ("A[i,j] * x[j]", "A[i,j] * x[j]", "one assignment"),
        ("", "", "one assignment"),
    ],
    ids=ascii,
)
def test_error_points_at_the_place_and_gives_the_remedy(text, place, words):
    with pytest.raises(ExpressionError) as caught:
        parse(text)
    message, line, carets = str(caught.value).split("\n")
    assert words in message
    assert line[carets.index("^") : len(carets)] == place


@pytest.mark.parametrize("text", [None, b"s = x[i]", 3])
def test_text_must_be_a_str(text):
    with pytest.raises(TypeError, match="must be a str"):
        parse(text)


def nested_sums(n):
    return "".join(f"sum(i{k}, x[i{k}] * " for k in range(n)) + "2" + ")" * n


def balanced_sum(n):
    return "x[i]" if n == 1 else f"({balanced_sum(n // 2)} + {balanced_sum(n - n // 2)})"


@pytest.mark.parametrize(
    ("build", "limit", "words"),
    [
        (lambda n: "s = 1".ljust(n), 20_000, "characters"),
        (lambda n: "s = " + "-" * n + "a", 128, "nested"),
        (lambda n: "s = " + "exp(" * n + "a" + ")" * n, 128, "nested"),
        (lambda n: "s = x[" + "-" * n + "1]", 128, "nested"),
        (lambda n: "y[i] = " + " + ".join(["A[i,j] * x[j]"] * n), 128, "nested"),
        (lambda n: "y[i] = " + balanced_sum(n), 256, "accesses"),
        (lambda n: "s = " + "*".join(f"x[i{k}]" for k in range(n)), 32, "indices"),
        (lambda n: "s = A[" + "i," * n + "]", 32, "subscripts"),
        (lambda n: "s = " + nested_sums(n), 8, "reductions"),
        (lambda n: "s = x[j] * " + nested_sums(n), 7, "reductions"),
        (lambda n: f"s = x[{n}]", 2**62 - 1, "below"),
    ],
)
def test_limit_is_reached_and_not_passed(build, limit, words):
    assert parse(build(limit)).result in "sy"
    with pytest.raises(ExpressionError, match=words):
        parse(build(limit + 1))


@pytest.mark.parametrize(
    "body",
    [
        "-" * 19_000 + "a",
        "a" + "+a" * 9_000,
        "a" + "**a" * 6_000,
        "(" * 9_000 + "a" + ")" * 9_000,
        "A" + "[i]" * 6_000,
        "A[" * 150 + "i" + "]" * 150,
        "f(" * 150 + "a b" + ")" * 150,
        "[" * 150 + "a:" + "]" * 150,
        "9" * 10_000,
        "0x" + "f" * 10_000,
        "x[\n0x" + "f" * 10_000 + "]",
        "1." * 9_000,
    ],
    ids=lambda body: body[:8],
)
def test_huge_input_gets_a_short_error(body):
    with pytest.raises(ExpressionError) as caught:
        parse("s = " + body)
    assert len(str(caught.value)) < 800


def unbound(node):
    match node:
        case IndexValue():
            return {node.index}
        case Access():
            return {index for subscript in node.subscripts for index in subscript.indices}
        case Reduction():
            inside = unbound(node.body)
            assert inside >= set(node.indices)
            return inside - set(node.indices)
    return set().union(*map(unbound, getattr(node, "arguments", ())))


def test_mutated_text_parses_or_raises_an_expression_error():
    """COITERATE_FUZZ sets the number of inputs."""
    n_parsed = 0
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        for seed in range(int(os.environ.get("COITERATE_FUZZ", "4000"))):
            text = mutated(random.Random(seed))
            try:
                found = parse(text)
            except ExpressionError as error:
                assert str(error).encode().endswith(b"^") or len(text) > 20_000, ascii(text)
            else:
                n_parsed += 1
                assert unbound(found.body) <= {
                    *found.indices,
                    *(k for p in found.places for k in p.indices),
                }, ascii(text)
            assert not warned, ascii(text)
    assert n_parsed

"""Texts of expressions with their readings, and random damage to them."""

import re

READINGS = {
    "y[i] = A[i, j]*x[j] + b[i]": "add(add<j>(multiply(A[i,j] x[j])) b[i])",
    "y[i] = -(A[i,j] - x[k])": "negative(subtract(add<j>(A[i,j]) add<k>(x[k])))",
    "s = (A[k,j] - x[j]*y[k]) / 2": "add<k j>(divide(subtract(A[k,j] multiply(x[j] y[k])) 2))",
    "s = conj(x[j]) * x[j]**-2": "add<j>(multiply(conj(x[j]) power(x[j] negative(2))))",
    "s = 1 / abs(x[j])": "add<j>(divide(1 abs(x[j])))",
    "s = j * a * x[j]": "add<j>(multiply(multiply(@j a) x[j]))",
    "C[i,j] = where(i > j, -1.5, inf)": "where(greater(@i @j) negative(1.5) inf)",
    "d[i] = min(j, W[j,i] + x[j])": "minimum<j>(add(W[j,i] x[j]))",
    "s = any(i, all(j, k, A[i,j,k]))": "logical_or<i>(logical_and<j k>(A[i,j,k]))",
    "s = max(j, x[j] * prod(j, x[j]))": "maximum<j>(multiply(x[j] multiply<j>(x[j])))",
    "s = sum(j, x[j]) * x[j]": "add<j>(multiply(add<j>(x[j]) x[j]))",
    "s = sum(j, j)": "add<j>(@j)",
    "y[i] = ~stored(x[i]) | True": "bitwise_or(invert(stored(x[i])) True)",
    "y[i] = x[i] // 2 % 3 << 2j": "left_shift(remainder(floor_divide(x[i] 2) 3) 2j)",
    "\n  y[i] = (A[i,  # it's a row\r\n j]\n * x[j])\n": "add<j>(multiply(A[i,j] x[j]))",
    "é[ü] = 行[ü] * ß[ü + 1]": "multiply(行[ü] ß[ü+1])",
    "sum[i] = sum(j, max[i,j])": "add<j>(max[i,j])",
}


PIECES = [
    *"()[],+-*/%@&|^~<>=.:;#\\'\"{}!\n\r\t\f \0ijAx019_é行\ud800\ufeff",
    *re.findall(r"\S+", "** // == += := if in is or and not for else lambda await yield None ..."),
    *re.findall(r"\S+", "sum( min( reduce( where( stored( A[ [i] 1e 0x 2j 1. inf True f' ,j"),
]


def mutated(rng):
    text = rng.choice(list(READINGS))
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(text) + 1)
        end = start + rng.choice([0, 0, 1, 1, 2, 5])
        other = rng.choice(list(READINGS))
        cut = rng.randrange(len(other))
        piece = rng.choice(["", rng.choice(PIECES), rng.choice(PIECES), other[cut : cut + 7]])
        text = text[:start] + piece * rng.choice([1] * 30 + [3, 200]) + text[end:]
    return text

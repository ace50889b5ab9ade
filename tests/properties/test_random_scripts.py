"""Scripts of many lines give what NumPy gives line by line, whichever passes they share.

SCRIPT_CASES sets the number of random cases, and SCRIPT_FIRST the first seed.
"""

import random
import re

import numpy as np
from numpy.testing import assert_allclose
from seeded_runs import SEEDS_PER_TEXT, check_seeds, seeds_from_environment

import coiterate as co
from coiterate.base.settings import override

N, WIDTH = 11, 7
# Each line's text, and its value from the dense arrays. M, m and s stand for any matrix, vector and
# number so far, so that lines build on one another.
MATRICES = {
    "[i,j] = {M}[i,j] * {m}[j]": lambda M, m, **_: M * m,
    "[i,j] = {M}[i,j] * {s}": lambda M, s, **_: M * s,
    "[i,j] = sin({M}[i,j])": lambda M, **_: np.sin(M),
    "[i,j] = {M}[i,j] + B[i,j]": lambda M, B, **_: M + B,
    "[i,j] = {M}[i,j] * B[i,j]": lambda M, B, **_: M * B,
    "[i,j] = {M}[j,i]": lambda M, **_: M.T,
    "[i,j] = where(A[i,j] > 0, {M}[i,j], 0)": lambda A, M, **_: np.where(A > 0, M, 0),
    "[i,j] = A[i,k] * {M}[k,j]": lambda A, M, **_: A @ M,
    "[i,j] = A[i,j] * sum(k, {M}[i,k])": lambda A, M, **_: A * M.sum(1, keepdims=True),
    "[i,j] = T[i,j,k] * {m}[k]": lambda T, m, **_: T @ m,
    "[i,j] = T[i,j,k]**2": lambda T, **_: (T**2).sum(2),
    "[i,j] = T[i,k,j]": lambda T, **_: T.sum(1),
}
VECTORS = {
    "[i] = {M}[i,j]": lambda M, **_: M.sum(1),
    "[j] = {M}[i,j]**2": lambda M, **_: (M**2).sum(0),
    "[b] = {M}[a,b] * {m}[a]": lambda M, m, **_: m @ M,
    "[i] = {M}[i,j] * {m}[j]": lambda M, m, **_: M @ m,
    "[i] = max(j, {M}[i,j])": lambda M, **_: M.max(1),
    "[j] = min(i, {M}[i,j])": lambda M, **_: M.min(0),
    "[i] = sum(j, A[i,j] > 0) * {s}": lambda A, s, **_: (A > 0).sum(1) * s,
    "[i] = where(x[i] > 0, sum(j, {M}[i,j]), 1)": lambda x, M, **_: np.where(x > 0, M.sum(1), 1),
    "[i] = {m}[g[i]] - {s}": lambda m, g, s, **_: m[g] - s,
    "[i] = T[i,j,k]": lambda T, **_: T.sum((1, 2)),
    "[k] = T[i,j,k] * {m}[j]": lambda T, m, **_: (m @ T).sum(0),
    "[i] = sum(f, sum(j, {M}[i,j] * V[j,f])**2)": lambda M, V, **_: ((M @ V) ** 2).sum(1),
}
NUMBERS = {
    " = {M}[i,j]": lambda M, **_: M.sum(),
    " = max(i, j, {M}[i,j])": lambda M, **_: M.max(),
    " = {m}[i] * x[i]": lambda m, x, **_: m @ x,
    " = sum(i, j, float32(A[i,j]))": lambda A, **_: A.astype(np.float32).sum(),
    " = T[i,j,k] * {m}[i]": lambda T, m, **_: m @ T.sum((1, 2)),
}
OTHERS = {
    "[i,f] = {M}[i,j] * V[j,f]": lambda M, V, **_: M @ V,
    "[j,f] = {M}[i,j] * V[i,f]": lambda M, V, **_: M.T @ V,
    "[i,f] = tanh(sum(j, {M}[i,j] * V[j,f]))": lambda M, V, **_: np.tanh(M @ V),
    "[i,j,k] = T[i,j,k] * {m}[k]": lambda T, m, **_: T * m,
    "[i,j,k] = T[i,j,k] * sum(h, T[i,j,h])": lambda T, **_: T * T.sum(2, keepdims=True),
    " = any(i, j, A[i,j] > 1)": lambda A, **_: (A > 1).any(),
}
KINDS = {"M": MATRICES, "m": VECTORS, "s": NUMBERS, "": OTHERS}


def sparse_array(shape, density, seed):
    """Draws rows of many lengths. The arrays of one text have one pattern, so they share a plan."""
    patterns = np.random.default_rng([seed // SEEDS_PER_TEXT, len(shape), int(10 * density)])
    stored = patterns.random(shape) < density * patterns.choice([0, 1, 1, 2], (*shape[:-1], 1))
    return stored * np.random.default_rng(seed).choice([-1, -0.5, 0.5, 1, 1.5], shape)


class Case:
    def __init__(self, seed):
        self.texts, rng = random.Random(seed // SEEDS_PER_TEXT), np.random.default_rng(seed)
        self.start = {
            "A": sparse_array((N, N), 0.5, seed),
            "B": sparse_array((N, N), 0.3, seed),
            "T": sparse_array((N, N, N), 0.2, seed),
            "V": rng.integers(-2, 3, (N, WIDTH)) / 2,
            "x": rng.integers(-2, 4, N) / 2,
            "u": rng.integers(-2, 4, N) / 2,
            "v": rng.integers(-2, 4, N) / 2,
            "g": rng.integers(0, N, N),
            "c": 0.5,
        }
        pick = self.texts.choice
        self.formats = {
            "A": pick(["csr", "csr", "csr", "csc", "coo", "dcsr", "dense"]),
            "B": pick(["csr", "csr", "dcsr"]),
            "T": pick(["csf", "coo"]),
        }
        self.values, self.lines, self.asked = dict(self.start), {}, {}
        self.known = {"M": ["A", "A"], "m": ["x", "u", "v"], "s": ["c"], "": []}
        for number in range(self.texts.randint(2, 6)):
            self.add_line(f"r{number}")
        self.written = [name for name in self.lines if name in self.start]
        read = {word for line in self.lines.values() for word in self.words(line.split("=", 1)[1])}
        is_hidden = {k: k in read and k not in self.written and pick([0, 1]) for k in self.lines}
        self.returned = [name for name in self.lines if not is_hidden[name]]
        self.texts.shuffle(self.returned)
        self.asked = {k: format for k, format in self.asked.items() if k in self.returned}
        self.text = f"{'; '.join(self.lines.values())}; return {', '.join(self.returned)},"
        self.overhead = pick([0, 1e-3, 1])
        self.block, self.threads = int(rng.choice([2, 3, 8, 20, 64, 2048])), int(rng.choice([1, 3]))

    def words(self, text):
        return re.findall(r"\w+", text)

    def add_line(self, name):
        pick = self.texts.choice
        kind = pick(["M", "M", "m", "m", "m", "s", ""])
        template, function = pick(list(KINDS[kind].items()))
        chosen = {letter: pick(self.known[letter]) for letter in "Mms"}
        value = function(**self.values, **{k: self.values[n] for k, n in chosen.items()})
        line = template.format(**chosen)
        free = [array for array in "uv" if array not in self.lines]
        if kind == "m" and free and self.texts.random() < 0.35:
            name = pick(free)
            if pick([False, True]):
                line, value = line.replace(" = ", " += ", 1), self.values[name] + value
        elif kind == "M" and self.texts.random() < 0.4:
            self.asked[name] = pick(["csr", "csc", "dcsr", "coo", "dense"])
        self.lines[name], self.values[name] = name + line, value
        self.known[kind].append(name)

    def __str__(self):
        settings = f"overhead={self.overhead}, block={self.block}, threads={self.threads}"
        return f"{self.text} with {self.formats}, {self.asked}, {settings}"

    def operands(self, text):
        names = {k: np.copy(v) for k, v in self.start.items() if k in self.words(text)}
        return names | {k: co.astensor(names[k], f) for k, f in self.formats.items() if k in names}

    def check(self):
        operands = self.operands(self.text)
        with override(overhead=self.overhead, block=self.block, threads=self.threads):
            results = co.compute(self.text, **operands, **self.asked)
            planned = co.plan(self.text, **self.operands(self.text), **self.asked)
            assert "step 1" in planned.explain()
        for name, result, format in zip(self.returned, results, planned.format, strict=True):
            is_sparse = isinstance(result, co.Tensor)
            dense = result.toarray() if is_sparse else result
            assert_allclose(dense, self.values[name], rtol=1e-6, atol=1e-9, err_msg=name)
            assert result is operands[name] if name in self.written else True
            assert result.format == format if is_sparse else format == "dense" or not result.ndim
        buffers = [item.values if isinstance(item, co.Tensor) else item for item in results]
        for n, buffer in enumerate(buffers):
            assert not any(np.shares_memory(buffer, other) for other in buffers[:n])
        if not self.written:
            self.check_patterns(results)

    def check_patterns(self, results):
        """Holds each sparse result to the entries that it has when no other name is returned."""
        for name, result in zip(self.returned, results, strict=True):
            if not isinstance(result, co.Tensor):
                continue
            needed = [self.lines[name]]
            for other, line in reversed(self.lines.items()):
                if other != name and other in self.words(";".join(needed)):
                    needed.insert(0, line)
            text = "; ".join(needed)
            alone = co.compute(text, **self.operands(text), **{name: self.asked.get(name)})
            assert result.format == alone.format and result.dtype == alone.dtype
            assert np.array_equal(result.to_coords()[0], alone.to_coords()[0])


def test_random_scripts():
    check_seeds(Case, seeds_from_environment("SCRIPT", 800))

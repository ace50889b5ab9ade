"""Reads a format's levels from text: a list in dimension order, or MLIR's map or encoding."""

import re
from typing import NoReturn

from coiterate.planner.errors import FormatError
from coiterate.planner.formats.levels import STORED_TYPES, Layout, Level, LevelType
from coiterate.planner.limits import MAX_RANK

MAX_TEXT_LENGTH = 8192
MAX_BLOCK = 2**31 - 1

_TOKEN = re.compile(r"\w+|->|\S")
_MLIR_COMMENT = re.compile(r"//.*")
_WIDTHS = ("0", "8", "16", "32", "64")
_ZERO = re.compile(r"-?0(\.0*)?(e[+-]?[0-9]+)?(:\w+)?")
_PROPERTIES = ("nonunique", "nonordered", "soa")
_NAMES = "dense, csr, csc, dcsr, dcsc, coo, csf, bsr(rows, columns)"


def parse_layout(text: str) -> Layout:
    """Reads levels from text, or raises a `FormatError` that says what is wrong with it."""
    if len(text) > MAX_TEXT_LENGTH:
        raise FormatError(f"a format has at most {MAX_TEXT_LENGTH} characters, not {len(text)}")
    return _Parser(text).read_layout()


def bsr_layout(rows: int, columns: int) -> Layout:
    """Gives the levels of BSR with blocks of this shape."""
    return (
        Level(0, LevelType.DENSE, floordiv=rows),
        Level(1, LevelType.COMPRESSED, floordiv=columns),
        Level(0, LevelType.DENSE, mod=rows),
        Level(1, LevelType.DENSE, mod=columns),
    )


class _Parser:
    """Reads a format by recursive descent. `at` is the number of the next token."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = [*_TOKEN.findall(_MLIR_COMMENT.sub("", text)), ""]
        self.at = 0

    def fail(self, cause: str) -> NoReturn:
        """Raises a `FormatError` that quotes the text."""
        shown = self.text if len(self.text) <= 200 else self.text[:200] + "..."
        raise FormatError(f"format {shown!r}: {cause}")

    def fail_expecting(self, what: str) -> NoReturn:
        """Fails at the next token, and says what should have stood there."""
        found = self.tokens[self.at]
        self.fail(f"expected {what}, found {repr(found[:40]) if found else 'the end'}")

    def accept(self, word: str) -> bool:
        """Passes over the next token if it is `word`, in any case, and tells whether it was."""
        found: bool = self.tokens[self.at].lower() == word
        self.at += found
        return found

    def require(self, word: str) -> None:
        """Passes over `word`, or fails. The empty word is the end of the text."""
        if not self.accept(word):
            self.fail_expecting(repr(word) if word else "',' or the end")

    def read_number(self) -> int:
        """Reads a block size."""
        token = self.tokens[self.at]
        if not re.fullmatch(r"[0-9]{1,10}", token) or not 1 <= int(token) <= MAX_BLOCK:
            self.fail_expecting(f"a whole number from 1 to {MAX_BLOCK}")
        self.at += 1
        return int(token)

    def read_pair(self, opening: str, closing: str) -> tuple[int, int]:
        """Reads two numbers between these brackets, such as `(2, 3)`."""
        self.require(opening)
        first = self.read_number()
        self.require(",")
        second = self.read_number()
        self.require(closing)
        return first, second

    def read_layout(self) -> Layout:
        """Reads the whole text, in whichever notation it has, and checks its levels."""
        if self.accept("bsr"):
            if self.tokens[self.at] != "(":
                self.fail_expecting("a block shape, as in bsr(2,3)")
            layout = bsr_layout(*self.read_pair("(", ")"))
        elif self.accept("("):
            layout = self.read_map()
        elif self.accept("#"):
            layout = self.read_encoding()
        elif self.tokens[self.at] == "{":
            self.refuse_inverse()
        else:
            levels = [self.read_level(0)]
            while self.accept(","):
                levels.append(self.read_level(len(levels)))
            self.check_rank(len(levels))
            layout = tuple(levels)
        self.require("")
        self.check_sequence(layout)
        return layout

    def read_encoding(self) -> Layout:
        """Reads `sparse_tensor.encoding<{...}>` after its `#`, or an alias defined as that."""
        if self.tokens[self.at + 1 : self.at + 3] == ["=", "#"]:
            self.at += 3
        for word in ("sparse_tensor", ".", "encoding", "<", "{"):
            self.require(word)
        parts: dict[str, Layout] = {}
        while not parts or self.accept(","):
            if not (key := self.tokens[self.at]).isidentifier() or key in parts:
                self.fail_expecting("a new part of the encoding, such as map")
            self.at += 1
            self.require("=")
            parts[key] = self.read_encoding_part(key)
        self.require("}")
        self.require(">")
        if "map" not in parts:
            self.fail("the encoding has no map")
        return parts["map"]

    def read_encoding_part(self, key: str) -> Layout:
        """Reads the value of one key: the map's levels, or `()` for one that changes nothing."""
        if key == "map":
            if self.tokens[self.at] == "{":
                self.refuse_inverse()
            self.require("(")
            return self.read_map()
        start = self.at
        while self.tokens[self.at] not in (",", "}", ""):
            self.at += 1
        value = "".join(self.tokens[start : self.at]).lower()
        if key in ("posWidth", "crdWidth"):
            if value not in _WIDTHS:
                self.fail(f"{key} must be one of {', '.join(_WIDTHS)}")
        elif key == "implicitVal":
            if not _ZERO.fullmatch(value):
                self.fail("an implicitVal other than 0 is no part of a format; pass fill_value=")
        elif key == "explicitVal":
            self.fail("explicitVal is not supported: every entry stores its own value")
        else:
            self.fail(f"{key[:40]} is not supported; an encoding takes map, posWidth and crdWidth")
        return ()

    def refuse_inverse(self) -> NoReturn:
        """Fails on MLIR's inverse map, which starts with a brace."""
        self.fail("level variables in braces are not supported; leave out the inverse map")

    def read_map(self) -> Layout:
        """Reads a map such as `(i, j) -> (j : dense, i : compressed)`, after its first `(`."""
        names: list[str] = []
        while not self.accept(")"):
            if names:
                self.require(",")
            name = self.tokens[self.at]
            if not name.isidentifier() or name in names:
                self.fail_expecting("a new name for a dimension")
            names.append(name)
            self.check_rank(len(names))
            self.at += 1
            if self.tokens[self.at] == ":":
                self.fail(f"a slice of dimension {name} is no part of a format; slice the Tensor")
        if self.tokens[self.at] == "[":
            self.fail("symbols in a map are not supported")
        self.require("->")
        self.require("(")
        levels: list[Level] = []
        while not self.accept(")"):
            if levels:
                self.require(",")
            levels.append(self.read_mapped_level(names))
        for dimension, name in enumerate(names):
            self.check_dimension(name, [level for level in levels if level.dimension == dimension])
        return tuple(levels)

    def read_mapped_level(self, names: list[str]) -> Level:
        """Reads one level of a map, such as `i floordiv 2 : dense`."""
        if (name := self.tokens[self.at]) not in names:
            self.fail_expecting(f"one of the dimensions ({', '.join(names)})")
        self.at += 1
        floordiv = self.read_number() if self.accept("floordiv") else None
        mod = self.read_number() if floordiv is None and self.accept("mod") else None
        self.require(":")
        return self.read_level(names.index(name))._replace(floordiv=floordiv, mod=mod)

    def read_level(self, dimension: int) -> Level:
        """Reads a level's type and properties, such as `compressed(nonunique)`."""
        kind = next((kind for kind in STORED_TYPES if self.accept(kind.value)), None)
        if kind is None:
            levels = f"a level ({', '.join(STORED_TYPES)})"
            self.fail_expecting(levels if self.at else f"a name ({_NAMES}), a map or {levels}")
        structure = self.read_pair("[", "]") if kind is LevelType.STRUCTURED else None
        properties = set()
        if self.accept("("):
            properties.add(self.read_property())
            while self.accept(","):
                properties.add(self.read_property())
            self.require(")")
        unique, ordered = "nonunique" not in properties, "nonordered" not in properties
        return Level(dimension, kind, unique, ordered, structure=structure)

    def read_property(self) -> str:
        """Reads one property of a level."""
        for word in _PROPERTIES:
            if self.accept(word):
                return word
        self.fail_expecting(f"a property ({', '.join(_PROPERTIES)})")

    def check_rank(self, rank: int) -> None:
        """Refuses more dimensions than a tensor may have."""
        if rank > MAX_RANK:
            self.fail(f"a tensor has at most {MAX_RANK} dimensions")

    def check_dimension(self, name: str, levels: list[Level]) -> None:
        """Refuses a dimension unless it has one level, or a matching `floordiv` and `mod`."""
        parts = {(level.floordiv, level.mod) for level in levels}
        block = max((level.mod or 0 for level in levels), default=0)
        whole = len(levels) == 1 and parts == {(None, None)}
        if not whole and not (len(levels) == 2 and parts == {(block, None), (None, block)}):
            self.fail(
                f"dimension {name} needs one level, "
                f"or the two levels '{name} floordiv b' and '{name} mod b' with the same b"
            )

    def check_sequence(self, layout: Layout) -> None:
        """Refuses a level whose type cannot have its properties, or cannot stand where it is."""
        for depth, level in enumerate(layout):
            if level.dense and not (level.unique and level.ordered):
                self.fail(f"a {level.type} level cannot be nonunique or nonordered")
            if level.type is LevelType.BATCH and depth and layout[depth - 1].type != level.type:
                self.fail("batch levels must come first")
            if level.type is LevelType.SINGLETON and depth == 0:
                self.fail("a singleton level cannot come first")
            if level.structure is not None:
                n, m = level.structure
                if n > m:
                    self.fail(f"structured[{n}, {m}] keeps more entries than a group has")
                if level.mod != m or depth != len(layout) - 1:
                    self.fail(
                        f"structured[{n}, {m}] must be the last level, over a group of {m}: "
                        f"(i, j) -> (i : dense, j floordiv {m} : dense, "
                        f"j mod {m} : structured[{n}, {m}])"
                    )

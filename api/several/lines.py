"""Gives each result of a script the text and the keywords of an ordinary call."""

from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from coiterate.engine.keywords import Choices, Result, choices_of, recipe_for
from coiterate.engine.recipe import Recipe
from coiterate.planner.errors import ExpressionError
from coiterate.planner.formats.names import Format
from coiterate.planner.language.scripts import Script, read_script
from coiterate.planner.language.spellings import result_on_the_right
from coiterate.planner.records import record
from coiterate.storage.tensor_data import TensorData

_read_script = lru_cache(maxsize=256)(read_script)


def script_of(expression: object) -> Script | None:
    """Gives the script that a text is, or None unless it ends in `return`."""
    has_word = isinstance(expression, str) and "return" in expression
    return _read_script(expression) if has_word else None


@record
class LineText:
    """The text that computes one name of a script alone."""

    script: Script
    name: str
    text: str
    definitions: tuple[str, ...]  # the lines before its own in that text
    mentions: frozenset[str]  # the names whose keywords concern that text

    @cached_property
    def choices(self) -> Choices:
        """What its text chooses by itself."""
        return Choices(self.text)

    def keywords(self, names: Mapping[str, Any]) -> dict[str, Any]:
        """Picks out its own keywords. Of a returned definition's, only the shape concerns it."""
        own = {name: value for name, value in names.items() if name in self.mentions}
        for name in self.definitions:
            if name in self.script.returned and isinstance(value := own.pop(name, None), Result):
                own[name] = Result(shape=value.shape)
        return own


@lru_cache(maxsize=2048)
def line_text(script: Script, name: str, operands: frozenset[str] = frozenset()) -> LineText:
    """Gives a line with its definitions, but for `operands`, which it reads from memory."""
    definitions = script.definitions_of(name, operands)
    lines = [script.line_as_seen_from(name, other) for other in (*definitions, name)]
    # A keyword for the result `var` is not meant for a line that only calls the function `var`.
    foreign = script.variables.difference([name], definitions, *[line.reads for line in lines])
    return LineText(
        script=script,
        name=name,
        text=";".join(line.text for line in lines),
        definitions=tuple(definitions),
        mentions=frozenset().union(*[line.mentions for line in lines]) - foreign,
    )


def written_names(script: Script, names: Mapping[str, Any]) -> frozenset[str]:
    """Names the arrays and tensors that a call writes to, and refuses a keyword with no place."""
    written = set(script.existing)
    for name, value in names.items():
        if name not in script.mentions:
            raise TypeError(f"keyword {name} binds no name in the expression {script.text!r}")
        if name in script.lines and isinstance(value, np.ndarray | TensorData):
            if name not in script.returned:
                raise TypeError(f"{name} is given an array to write into, so it must be returned")
            written.add(name)
    return frozenset(written)


def with_remembered(remembered: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    """Adds a plan's keywords to a call's. A result's format and shape are overridden apart."""
    merged = {**remembered, **names}
    for name in remembered.keys() & names.keys():
        pair = remembered[name], names[name]
        if all(isinstance(item, str | Format | Result) for item in pair):
            old, new = (item if isinstance(item, Result) else Result(item) for item in pair)
            merged[name] = Result(new.format or old.format, new.shape or old.shape)
    return merged


def check_existing(script: Script, names: Mapping[str, Any]) -> None:
    """Refuses to read a result's old values, if it was given none."""
    for name, line in script.lines.items():
        is_read = any(name in other.reads for other in list(script.lines.values())[: line.number])
        if is_read and not isinstance(names.get(name), np.ndarray | TensorData):
            raise ExpressionError(result_on_the_right(name))


def results_of_script(
    script: Script, names: Mapping[str, Any]
) -> list[tuple[Recipe, dict[str, Any]]]:
    """Gives the recipe and the keywords that compute each returned name alone."""
    return [(recipe_for(choices_of(*line)), line[1]) for line in returned_lines(script, names)]


def returned_lines(script: Script, names: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Gives the text and the keywords that compute each returned name alone."""
    written_names(script, names)
    check_existing(script, names)
    lines = [line_text(script, name) for name in script.returned]
    return [(line.text, line.keywords(names)) for line in lines]

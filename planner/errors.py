"""The errors that users see."""


class ExpressionError(ValueError):
    """An expression is not in the language, or could be read in two ways."""

    __module__ = "coiterate"


class ShapeError(ValueError):
    """The operands' shapes do not fit the expression, or one another."""

    __module__ = "coiterate"


class FormatError(ValueError):
    """A format, buffer or file is malformed."""

    __module__ = "coiterate"

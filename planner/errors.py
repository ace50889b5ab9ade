"""The errors and the warning that users see."""


class ExpressionError(ValueError):
    """An expression is not in the language, or could be read in two ways."""

    __module__ = "coiterate"


class ShapeError(ValueError):
    """The operands' shapes do not fit the expression, or one another."""

    __module__ = "coiterate"


class FormatError(ValueError):
    """A format, buffer or file is malformed."""

    __module__ = "coiterate"


class DenseCostWarning(UserWarning):
    """A run is about to visit a great many coordinates at which its sparse operands are absent."""

    __module__ = "coiterate"

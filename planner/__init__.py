"""Turns the text of an expression and the kinds of its operands into an immutable program."""

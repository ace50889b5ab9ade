"""The stated limits of an expression, which keep planning time and recursion bounded."""

MAX_LENGTH = 20_000  # characters
MAX_DEPTH = 128  # operations inside one another
MAX_ACCESSES = 256  # repeated ones count each time
MAX_PARTS = 4_000  # accesses and operations, once definitions are written out
MAX_INDICES = 32
MAX_REDUCTION_DEPTH = 8  # an implicit sum counts as one
MAX_OPERATIONS = 20_000  # in a step; each index of a reduction of sparse terms can double them
MAX_RANK = 32
MAX_ARRAY_DEPTH = 8  # index arrays inside one another
SUBSCRIPT_BITS = 62  # coefficients and constants are smaller in magnitude than 2**62
INTEGER_BITS = 1024  # no float64 holds a longer integer literal

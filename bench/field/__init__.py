"""Users' own expressions, each timed beside the fastest of their usual tools.

`harness` declares, checks and times a case, and `samples` makes its operands. The other modules
hold the cases of one field each.
"""

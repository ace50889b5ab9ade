"""Turns an assignment into the assignments that give its vector-Jacobian products.

Read `reverse`, which passes adjoints from the result down to the operands, by the rules in
`derivatives`. `scopes` finds and renames indices for it. `gathers` turns a scattered adjoint
around, and `assignments` wraps each for planning.
"""

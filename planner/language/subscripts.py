"""Reads a subscript as an affine form."""

import ast
from types import EllipsisType

from coiterate.planner.language.syntax import Subscript
from coiterate.planner.language.text import Text
from coiterate.planner.limits import SUBSCRIPT_BITS

AFFINE = "a subscript is a sum of indices times integer literals, as in `2*i + p - 1`"


def read_subscript(node: ast.expr, source: Text) -> tuple[Subscript, list[str]]:
    """Gives the subscript, and the indices that are written in it but cancel, as in `0*i`."""
    if isinstance(node, ast.Name):
        return Subscript(((node.id, 1),)), []
    scales, constant = _read_affine(node, source)
    terms = tuple((index, scale) for index, scale in scales.items() if scale)
    return Subscript(terms, constant), [index for index, scale in scales.items() if not scale]


def _read_affine(node: ast.expr, source: Text) -> tuple[dict[str, int], int]:
    """Gives each index's coefficient and the constant, and refuses what is not affine."""
    scales: dict[str, int]
    match node:
        case ast.Name():
            return {node.id: 1}, 0
        case ast.Constant(value=int(constant)) if not isinstance(constant, bool):
            scales = {}
        case ast.UnaryOp(op=ast.USub()):
            scales, constant = _read_affine(node.operand, source)
            scales, constant = {index: -scale for index, scale in scales.items()}, -constant
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            scales, constant = _read_affine(node.left, source)
            others, other = _read_affine(node.right, source)
            sign = 1 if isinstance(node.op, ast.Add) else -1
            for index, scale in others.items():
                scales[index] = scales.get(index, 0) + sign * scale
            constant += sign * other
        case ast.BinOp(op=ast.Mult()):
            (left, m), (right, n) = (
                _read_affine(node.left, source),
                _read_affine(node.right, source),
            )
            if any(left.values()) and any(right.values()):
                raise source.error(node, f"a product of indices is not affine; {AFFINE}")
            scales = {k: left.get(k, 0) * n + right.get(k, 0) * m for k in left | right}
            constant = m * n
        case _:
            raise source.error(node, _why_not_affine(node))
    if any(number.bit_length() > SUBSCRIPT_BITS for number in (constant, *scales.values())):
        raise source.error(
            node, f"a subscript's coefficients and constant must be below 2**{SUBSCRIPT_BITS}"
        )
    return scales, constant


def _why_not_affine(node: ast.expr) -> str:
    match node:
        case ast.Slice() | ast.Constant(value=EllipsisType()):
            return "a subscript cannot be a slice; name an index, or pass a sliced view"
        case ast.Subscript():
            return "an index array must be the whole subscript; do the arithmetic on it first"
        case ast.Constant(value=complex()):
            return "this is an imaginary number; write a multiple of `j` with `*`, as in `2*j`"
    return f"this subscript is not affine; {AFFINE}"

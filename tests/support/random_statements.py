"""Spells the statements of a random case, and finds the extents that its call has to give."""

import ast
import itertools
import re

import oracle
import terms


class Statement:
    """A statement as it was drawn: every sum is written out, and each index has one extent."""

    def __init__(self, result, extents, scalars):
        self.result, self.scalars = result, scalars
        self.left, self.right = map(parsed, (result.left, result.term.text))
        self.nodes = [*ast.walk(self.left), *ast.walk(self.right)]
        self.names = {node.id for node in self.nodes if isinstance(node, ast.Name)}
        self.extents = {k: n for k, n in extents.items() if k in self.names}
        self.reductions = [node for node in self.nodes if oracle.bound_names(node)]

    def accesses(self):
        """Each name that has subscripts, on either side, with their affine forms."""
        nodes = (node for node in self.nodes if isinstance(node, ast.Subscript))
        return [oracle.access(node, self.scalars) for node in nodes]

    def wrong_extents(self, shapes, given):
        """The indices that would not have their extents, with those."""
        result, extents = self.result, self.extents
        uses = [
            use
            for name, forms in self.accesses()
            if name != result.name or result.into or result.gives_shape
            for use in zip(forms, shapes[name], strict=True)
        ]
        bare = {(oracle.alone(form), size) for form, size in uses}
        try:
            inferred = oracle.infer_extents(uses, given)
        except ValueError:
            inferred = {k: n for k, n in extents.items() if {s for b, s in bare if b == k} == {n}}
        for rank, defaults in self.default_ranks().items():
            sizes = {size for index, size in bare if index == rank}
            if sizes and rank in oracle.free_names(self.left):
                continue
            if not sizes and any(rank in form[0] and form[1] is not None for form, _ in uses):
                defaults.add(None)  # a window and the sort would both settle it
            inferred[rank] = extents[rank] if defaults | sizes == {extents[rank]} else None
        return [(k, n) for k, n in extents.items() if (inferred | given).get(k) != n]

    def default_ranks(self):
        """For each index that is a rank, the extents of the indices that are sorted along."""
        ranks = {}
        for node in self.reductions:
            if node.func.id in oracle.SORTS and isinstance(node.args[1], ast.Name):
                ranks.setdefault(node.args[1].id, set()).add(self.extents[node.args[0].id])
        return ranks

    def loose_factors(self):
        """The indices that would be taken for scalars if they were given an integer."""
        factors = {
            side.id
            for access in self.nodes
            if isinstance(access, ast.Subscript)
            for node in ast.walk(access)
            if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
            if oracle.free_names(node.left) and oracle.free_names(node.right)
            for side in (node.left, node.right)
            if isinstance(side, ast.Name)
        }
        alone = {oracle.alone(form) for _, forms in self.accesses() for form in forms}
        return factors - alone.union(*map(oracle.bound_names, self.reductions))

    def can_share_name(self, first, second):
        """Whether two reduced indices would keep their own meanings and extents under one name."""
        for node in self.reductions:
            if own := oracle.bound_names(node) & {first, second}:
                body = node.args[-1]
                if {first, second} <= own | oracle.free_names(node):
                    return False
                if not stands_alone(own.pop(), body):
                    return False
        return True

    def spell(self, given, omits_sums, shares_name):
        """The text. With `shares_name`, two reduced indices of different extents may become one."""
        right, written_out = self.right, set(given)
        reduced = sorted(self.extents.keys() - given.keys() - oracle.free_names(self.left))
        for first, second in itertools.combinations(reduced if shares_name else [], 2):
            if self.extents[first] != self.extents[second] and self.can_share_name(first, second):
                right = parsed(re.sub(rf"\b{second}\b", first, ast.unparse(right)))
                written_out.add(first)
                break
        right = implicit(right, written_out) if omits_sums else right
        return f"{self.result.left} {self.result.sign} {ast.unparse(right)}"


def parsed(text):
    return ast.parse(text, mode="eval").body


def stands_alone(index, node):
    """Whether the index is a whole subscript under the node, where no reduction hides it."""
    if isinstance(node, ast.Subscript) and index in map(ast.unparse, oracle.subscripts(node)):
        return True
    children = () if index in oracle.bound_names(node) else ast.iter_child_nodes(node)
    return any(stands_alone(index, child) for child in children)


def needed_extents(rng, statements, shapes, idle_share):
    """Extents to give, so that the others are inferred to be the ones drawn.

    Of those that would be inferred anyway, `idle_share` are given too.
    """
    drawn = {k: n for statement in statements for k, n in statement.extents.items()}
    given = {index: extent for index, extent in drawn.items() if rng.random() < idle_share}
    while wrong := [pair for item in statements for pair in item.wrong_extents(shapes, given)]:
        index, extent = rng.choice(wrong)
        terms.refuse(index in given)  # two statements differ on it, and a keyword binds both
        given[index] = extent
    terms.refuse(any(statement.loose_factors() & given.keys() for statement in statements))
    return given


def implicit(node, written_out):
    """The same right side, with the top-level sums that need not be written left out."""
    match node:
        case ast.BinOp(op=ast.Add() | ast.Sub()):
            left, right = (implicit(side, written_out) for side in (node.left, node.right))
            return ast.BinOp(left, node.op, right)
        case ast.Call(func=ast.Name(id="sum"), args=[*indices, body]):
            splits = isinstance(getattr(body, "op", None), ast.Add | ast.Sub | ast.USub)
            if not splits and all(
                k.id not in written_out and oracle.summable(body, k.id) for k in indices
            ):
                return body
    return node

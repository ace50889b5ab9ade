"""Renames indices, so that two reductions that use one name can be merged."""

from collections.abc import Collection, Iterable, Mapping

from coiterate.planner.algebra.expressions import Between, Coordinate, Node, Read, rewrite
from coiterate.planner.language.syntax import Indirect, Subscript


def fresh_names(indices: Iterable[str], taken: Collection[str]) -> dict[str, str]:
    """Gives a new name to each index that is taken. It is primed, and so keeps its extent."""
    names: dict[str, str] = {}
    for index in filter(taken.__contains__, indices := tuple(indices)):
        name = index
        while name in taken or name in indices or name in names.values():
            name += "'"
        names[index] = name
    return names


def rename(root: Node, names: Mapping[str, str]) -> Node:
    """Gives an expression with other names for some of its free indices."""

    def affine(form: Subscript) -> Subscript:
        return form._replace(terms=tuple((names.get(k, k), scale) for k, scale in form.terms))

    def subscript(item: Subscript | Indirect[Node]) -> Subscript | Indirect[Node]:
        if isinstance(item, Subscript):
            return affine(item)
        indices = tuple(names.get(index, index) for index in item.indices)
        return Indirect(rename(item.value, names), indices, item.text)

    def rule(node: Node) -> Node:
        common = node.dtype, node.fill, node.children
        match node:
            case Read():
                return Read(*common, node.source, tuple(map(subscript, node.subscripts)), node.text)
            case Coordinate():
                return Coordinate(*common, names.get(node.index, node.index))
            case Between():
                return Between(*common, affine(node.form), node.least, node.most)
        return node

    return root if root.indices.isdisjoint(names) else rewrite(root, rule)

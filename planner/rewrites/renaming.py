"""Puts other subscripts in the place of an expression's indices."""

from collections.abc import Collection, Iterable, Mapping

from coiterate.planner.algebra.elementwise import scalar
from coiterate.planner.algebra.expressions import Between, Coordinate, Node, Read, rewrite
from coiterate.planner.language.syntax import Indirect, Subscript
from coiterate.planner.program.constants import literal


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
    return _replace_indices(root, {old: Subscript(((new, 1),)) for old, new in names.items()})


def at_coordinate(root: Node, index: str, coordinate: int) -> Node:
    """Gives an expression for one value of a free index: `V[i,d]` at 2 is `V[i,2]`."""
    return _replace_indices(root, {index: Subscript((), coordinate)})


def with_subscripts(read: Read, subscripts: Iterable[Subscript | Indirect[Node]]) -> Read:
    """Gives a read of the same tensor at other subscripts, which its text then shows."""
    pairs = list(zip(subscripts, read.source.views, strict=True))
    shown = ",".join(str(subscript) for subscript, view in pairs if not view.kind.dropped)
    text = f"{read.text.partition('[')[0]}[{shown}]"
    return Read(read.dtype, read.fill, (), read.source, tuple(item for item, _ in pairs), text)


def _replace_indices(root: Node, meanings: Mapping[str, Subscript]) -> Node:
    """Replaces some free indices, each by another index or by a number."""
    if root.indices.isdisjoint(meanings):
        return root
    is_renaming = all(meant.bare for meant in meanings.values())

    def affine(form: Subscript) -> Subscript:
        pairs = [(meanings.get(k) or Subscript(((k, 1),)), scale) for k, scale in form.terms]
        terms = tuple((meant.bare, scale) for meant, scale in pairs if meant.bare)
        return Subscript(terms, form.constant + sum(m.constant * scale for m, scale in pairs))

    def subscript(item: Subscript | Indirect[Node]) -> Subscript | Indirect[Node]:
        if isinstance(item, Subscript):
            return affine(item)
        value = _replace_indices(item.value, meanings)
        indices = affine(Subscript(tuple((index, 1) for index in item.indices))).indices
        return Indirect(value, indices, item.text if is_renaming else _text_of_array(value, item))

    def rule(node: Node) -> Node:
        common = node.dtype, node.fill, node.children
        match node:
            case _ if node.indices.isdisjoint(meanings):
                pass
            case Read() if is_renaming:  # its text stays as the user wrote it
                return Read(*common, node.source, tuple(map(subscript, node.subscripts)), node.text)
            case Read():
                return with_subscripts(node, map(subscript, node.subscripts))
            case Coordinate(index=index) if other := meanings[index].bare:
                return Coordinate(*common, other)
            case Coordinate(index=index):
                return scalar(literal(node.dtype.type(meanings[index].constant)), node.dtype)
            case Between():
                return Between(*common, affine(node.form), node.least, node.most)
        return node

    return rewrite(root, rule)


def _text_of_array(value: Node, written: Indirect[Node]) -> str:
    """Spells a subscript whose value is one read, perhaps cast. Any other stays as written."""
    while len(value.children) == 1:
        value = value.children[0]
    return value.text if isinstance(value, Read) else written.text

"""Writes a sum of products as one `linalg.generic` with static shapes."""

import ast
from collections.abc import Iterable

import numpy as np

from bench.versus_mlir.operands import LEVELS, Problem, Sparse, level_map

OPERATIONS = {ast.Add: "arith.addf", ast.Mult: "arith.mulf"}


def result_buffers(format: str) -> list[tuple[str, str]]:
    """Gives the operation that reads each buffer of a sparse result, and its element type."""
    reads = [
        (f"sparse_tensor.{kind} %result {{level = {n} : index}}", "i32")
        for n, level in enumerate(LEVELS[format].split(","))
        if "compressed" in level
        for kind in ("positions", "coordinates")
    ]
    return [*reads, ("sparse_tensor.values %result", "f64")]


def _commas(parts: Iterable[str]) -> str:
    return ", ".join(parts)


def _array_type(array: np.ndarray) -> str:
    return f"tensor<{'x'.join(map(str, array.shape))}x{'f64' if array.dtype == float else 'i32'}>"


def _tensor_type(
    shape: tuple[int, ...], format: str | None, slices: list[range] | None = None
) -> str:
    dense = f"{'x'.join(map(str, shape))}xf64"
    if not format:
        return f"tensor<{dense}>"
    encoding = f"map = {level_map(format, slices)}, posWidth = 32, crdWidth = 32"
    return f"tensor<{dense}, #sparse_tensor.encoding<{{{encoding}}}>>"


def _indices(subscript: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(subscript) if isinstance(node, ast.Name)]


def _scalar(node: ast.expr, body: list[str]) -> str:
    """Appends the operations that compute one term, and gives the name of its value."""
    if isinstance(node, ast.Subscript):
        return f"%{node.value.id}.x"
    left, right = _scalar(node.left, body), _scalar(node.right, body)
    name = f"%{len(body)}"
    body.append(f"{name} = {OPERATIONS[type(node.op)]} {left}, {right} : f64")
    return name


class _Function:
    """The kernel's parameters and statements, as they are written."""

    def __init__(self) -> None:
        self.parameters: dict[str, str] = {}  # their types, by name
        self.lines = ["%zero = arith.constant 0.0 : f64"]

    def add_operand(self, name: str, operand: Sparse | np.ndarray) -> tuple[str, str]:
        """Takes an operand's buffers as parameters. Gives the name and type of what is read."""
        if not isinstance(operand, Sparse):
            self.parameters[name] = _array_type(operand)
            return name, self.parameters[name]
        buffers = {f"{name}.{n}": _array_type(array) for n, array in enumerate(operand.buffers)}
        self.parameters |= buffers
        (*levels, values), (*level_types, values_type) = buffers, buffers.values()
        base = _tensor_type(operand.base.shape, operand.format)
        self.lines.append(
            f"{name} = sparse_tensor.assemble ({_commas(levels)}), {values}"
            f" : ({_commas(level_types)}), {values_type} to {base}"
        )
        if slices := operand.slices:
            starts, steps = [kept.start for kept in slices], [kept.step for kept in slices]
            making = f"tensor.extract_slice {name}{starts}{list(operand.view.shape)}{steps}"
        elif operand.padding:
            widths = [operand.padding] * operand.base.ndim
            place = _commas(f"%d{n}: index" for n in range(len(widths)))
            filling = f"^bb({place}): tensor.yield %zero : f64"
            making = f"tensor.pad {name} low{widths} high{widths} {{ {filling} }}"
        else:
            return name, base
        view = _tensor_type(operand.view.shape, operand.format, slices)
        self.lines.append(f"{name}.view = {making} : {base} to {view}")
        return f"{name}.view", view

    def add_loops(self, problem: Problem, inputs: dict[str, str], output_type: str) -> None:
        """Computes `%result` from `%out` and the inputs, whose types are given by name."""
        left, right = (
            ast.parse(side, mode="eval").body for side in problem.expression.split(" = ")
        )
        reads = {a.value.id: a.slice for a in ast.walk(right) if isinstance(a, ast.Subscript)}
        subscripts = [*(reads[name] for name in problem.operands), left.slice]
        loops = list(dict.fromkeys(index for each in subscripts for index in _indices(each)))
        free = set(_indices(left.slice))
        body: list[str] = []
        value = _scalar(right, body)
        if len(loops) > len(free):
            body.append(f"%sum = arith.addf %old, {value} : f64")
            value = "%sum"
        places = (ast.unparse(subscript).strip("()") for subscript in subscripts)
        maps = _commas(f"affine_map<({_commas(loops)}) -> ({place})>" for place in places)
        kinds = _commas('"parallel"' if index in free else '"reduction"' for index in loops)
        self.lines += [
            f"%result = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}",
            f"ins({_commas(inputs)} : {_commas(inputs.values())}) outs(%out : {output_type}) {{",
            f"^bb({_commas(f'%{name}.x: f64' for name in problem.operands)}, %old: f64):",
            *body,
            f"linalg.yield {value} : f64 }} -> {output_type}",
        ]

    def text(self, results: dict[str, str]) -> str:
        parameters = _commas(f"{name}: {type}" for name, type in self.parameters.items())
        types = _commas(results.values())
        head = f"func.func @kernel({parameters}) -> ({types}) attributes {{llvm.emit_c_interface}}"
        return "\n".join([f"{head} {{", *self.lines, f"return {_commas(results)} : {types}", "}"])


def kernel_source(problem: Problem, shape: tuple[int, ...]) -> str:
    """Writes a function of the operands' buffers that gives a result of that shape.

    Its last parameter is a dense result full of zeros, or else the size of the sparse result, whose
    buffers it then returns. MLIR writes a dense result there only if the expression has a sum.
    """
    function, output_type = _Function(), _tensor_type(shape, problem.format)
    inputs = dict(function.add_operand(f"%{name}", item) for name, item in problem.operands.items())
    if not problem.format:
        function.parameters["%out"] = output_type
        function.add_loops(problem, inputs, output_type)
        return function.text({"%result": output_type})
    function.parameters["%size"] = "index"
    function.lines.append(f"%out = bufferization.alloc_tensor() size_hint=%size : {output_type}")
    function.add_loops(problem, inputs, output_type)
    results = {}
    for n, (read, element) in enumerate(result_buffers(problem.format)):
        results[f"%r{n}"] = f"memref<?x{element}>"
        function.lines.append(f"%r{n} = {read} : {output_type} to memref<?x{element}>")
    return function.text(results)

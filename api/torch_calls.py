"""What one node of torch's graph computes: an expression, or gradients of another such node."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from coiterate import plans
from coiterate.autodiff.backward import RESULT, Backward, reads_result
from coiterate.engine.recipe import Recipe
from coiterate.gradients import Forward, forward_of
from coiterate.interop.adopt import adopt
from coiterate.operand_changes import fingerprint_of
from coiterate.storage.tensor_data import TensorData
from coiterate.tensor import Tensor
from coiterate.torch_operands import exported, read_all, sparse_gradient


class Evaluation:
    """A call of an expression or a plan, and what its backward pass needs besides the tensors.

    Torch hides a tensor's memory from all but a node's forward pass, so `run` collects that.
    """

    forward: Forward

    def __init__(
        self,
        expression: str | plans.Plan,
        others: dict[str, Any],
        names: tuple[str, ...],
        is_recorded: bool,
    ) -> None:
        """`names` are those of the node's tensors, and `others` has the rest of the keywords."""
        self.expression, self.names = expression, names
        self.constants = {
            k: value for k, value in others.items() if isinstance(value, torch.Tensor)
        }
        self.others = {k: value for k, value in others.items() if k not in self.constants}
        self.is_recorded, self.is_batched = is_recorded, False
        self.held: dict[str, Any] | None = None  # the other operands, as they are kept
        self.fingerprints: dict[str, int] = {}  # of those whose changes torch would not notice
        self.flat: dict[str, str] = {}  # the tensors that are flat values, with the bound operand

    def run(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        read = self.read(dict(zip(self.names, tensors, strict=True)))
        names = self.others | read
        self.forward = forward_of(self.expression, names)
        if isinstance(self.expression, plans.Plan):
            made = self.expression(**names)
        else:
            made = plans.compute(self.expression, **names)
        if self.is_recorded and self.held is None:
            self.hold(read)
        return tuple(map(exported, made if self.forward.is_tuple else [made]))

    def read(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        """Reads these tensors and the constant ones."""
        plan = self.expression
        bound = plan._binding.fixed if isinstance(plan, plans.BoundPlan) else ()
        return read_all({**self.constants, **tensors}, bound)

    def hold(self, read: Mapping[str, Any]) -> None:
        """Keeps the operands that are not torch tensors, and starts to watch for changes."""
        forward = self.forward
        self.flat = {name: name for name, value in read.items() if forward.is_flat(name, value)}
        self.held = {
            name: value if forward.is_bound(name) else _held(name, value, forward.recipes)
            for name, value in forward.operands_in(self.others).items()
        }
        # Torch counts the writes to a dense tensor, but not those to a sparse tensor's parts.
        # What is left as a NumPy array here is such a dense tensor, or a copy.
        own = self.held | {k: value for k, value in read.items() if forward.is_operand(k)}
        unguarded = [name for name, value in own.items() if isinstance(value, TensorData)]
        operands = forward.with_fixed(self.held | forward.operands_in(read))
        self.fingerprints = {name: self.fingerprint(name, operands) for name in unguarded}

    def fingerprint(self, name: str, operands: Mapping[str, Any]) -> int:
        """Hashes an operand. Each item of a batch may gather other rows, so then all are hashed."""
        return fingerprint_of(name, () if self.is_batched else self.forward.recipes, operands)

    def check_unchanged(self, operands: Mapping[str, Any]) -> None:
        """Refuses to differentiate at other values than those of the forward pass."""
        for name, before in self.fingerprints.items():
            if self.fingerprint(name, operands) != before:
                raise RuntimeError(
                    f"operand {name} of {self.expression!r} has been modified in place since "
                    "the call, and the backward pass needs it as it was; pass a copy, or call "
                    "backward() before changing it"
                )

    def note_batch(self) -> None:
        self.is_batched = True

    def reads_result(self, wrt: tuple[str, ...]) -> bool:
        recipes = self.forward.recipes
        return bool(wrt) and len(recipes) == 1 and reads_result(recipes[0], wrt)

    def reversed(
        self, wrt: Sequence[str], has_cotangents: Sequence[bool], has_result: bool
    ) -> "Gradients":
        """Gives the node for some gradients. Its tensors are these, the result, and cotangents."""
        backward = Backward(self.forward.recipes).reversed(wrt, has_cotangents)
        names = *self.names, *[RESULT] * has_result, *filter(None, backward.reversals[0].cotangents)
        return Gradients(evaluation=self, backward=backward, names=names, flat=self.flat)


class Gradients:
    """The gradients of an evaluation, or those of other gradients."""

    def __init__(
        self,
        evaluation: Evaluation,
        backward: Backward,
        names: tuple[str, ...],
        flat: Mapping[str, str],
    ) -> None:
        self.evaluation, self.backward, self.names, self.flat = evaluation, backward, names, flat

    def run(self, tensors: Sequence[Any]) -> tuple[Any, ...]:
        evaluation, named = self.evaluation, dict(zip(self.names, tensors, strict=True))
        forward, last = evaluation.forward, self.backward.reversals[-1]
        for name in last.cotangents:  # that of a sum is one number, with strides of 0
            if name and named[name].layout == torch.strided:
                named[name] = named[name].contiguous()
        operands = dict(evaluation.held or {})
        for name, value in evaluation.read(named).items():
            operands[name] = forward.operand(self.flat.get(name, name), value)
        operands = forward.with_fixed(operands)
        evaluation.check_unchanged(operands)
        pairs = zip(last.wrt, forward.run(self.backward, operands), strict=True)
        return tuple([self.exported(name, named[name], gradient) for name, gradient in pairs])

    def exported(self, name: str, tensor: Any, gradient: Any) -> Any:
        """Gives a gradient in the form that its tensor has."""
        if not isinstance(gradient, TensorData):
            return torch.from_numpy(np.asarray(gradient))
        values = gradient._storage.values
        return torch.from_numpy(values) if name in self.flat else sparse_gradient(tensor, values)

    def note_batch(self) -> None:
        """Does nothing: the evaluation has taken its fingerprints already."""

    def reads_result(self, wrt: tuple[str, ...]) -> bool:
        return False

    def reversed(
        self, wrt: Sequence[str], has_cotangents: Sequence[bool], has_result: bool
    ) -> "Gradients":
        """Gives the node for some gradients of these. Its tensors are these, and cotangents."""
        backward = self.backward.reversed(wrt, has_cotangents)
        pairs = zip(self.backward.reversals[-1].wrt, backward.reversals[-1].cotangents, strict=True)
        given = {cotangent: name for name, cotangent in pairs if cotangent}
        flat = {own: self.flat[name] for own, name in given.items() if name in self.flat}
        return Gradients(self.evaluation, backward, (*self.names, *given), {**self.flat, **flat})


def _held(name: str, value: Any, recipes: Sequence[Recipe]) -> Any:
    """Gives an operand in the form that is kept for the backward pass.

    An index array is copied, since batches often refill one. So is an unsorted matrix, which SciPy
    may sort unasked. Any other array is kept by its buffers, so that assigning to a SciPy matrix's
    `data` does not reach the backward pass.
    """
    if isinstance(value, int | float | complex | np.generic):
        return value
    data = adopt(value)
    if any(name in recipe.assignment.index_arrays for recipe in recipes):
        return data.toarray()
    storage = data._storage
    is_coo = any(level.singleton for level in storage.layout)  # which SciPy sorts into new arrays
    if not (storage.canonical or is_coo):
        return copy.deepcopy(Tensor._wrap(data))
    return data

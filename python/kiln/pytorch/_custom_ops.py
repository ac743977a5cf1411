"""A user's kernel as a PyTorch op.

Eagerly, the op launches the kernel on the tensors that the user's function makes. The back end decomposes it
into that function's ops and `kiln::apply`, which writes nothing in place and lowers to `Kernel.apply`.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from kiln import ArgumentError, Kernel, Tensor

from ._lowering import Expected, lowers

CUSTOM_DECOMPOSITIONS: dict[object, Callable[..., Any]] = {}

_SCALAR, _IN, _OUT, _INOUT = range(4)  # kiln_role


class _KernelOp:
    def __init__(
        self, name: str, kernel: Kernel, defines: dict[str, float], function: Callable[..., Any]
    ) -> None:
        self.kernel, self.defines = kernel, defines
        self._name, self._function, self._signature = name, function, inspect.signature(function)
        roles = kernel._roles
        self._scalars = [each for each in roles if roles[each] == _SCALAR]
        self._tensors = [each for each in roles if roles[each] != _SCALAR]
        self.written = [each for each in roles if roles[each] in (_OUT, _INOUT)]
        if missing := roles.keys() - {*self.written, *self._signature.parameters}:
            raise ArgumentError(f"{name} must take a parameter {min(missing)!r}, since its kernel reads one")
        if clashing := defines.keys() & roles.keys():
            raise ArgumentError(
                f"{name}: {min(clashing)!r} is a parameter of the kernel, and cannot be a define"
            )

    def _bind(self, positional: Sequence[Any], keywords: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """The kernel's arguments by name, and what the function returned."""
        given = self._signature.bind(*positional, **keywords)
        given.apply_defaults()
        results = self._function(*positional, **keywords)
        outputs = [results] if isinstance(results, torch.Tensor) else results or []
        if len(outputs) != len(self.written):
            raise ArgumentError(
                f"{self._name} must return a tensor for each parameter that its kernel writes "
                f"({', '.join(self.written)}), but returned {len(outputs)}"
            )
        values = given.arguments | dict(zip(self.written, outputs, strict=True))
        return {each: values[each] for each in self._tensors + self._scalars}, results

    def launch(self, *positional: Any, **keywords: Any) -> Any:
        arguments, results = self._bind(positional, keywords)
        self.kernel(**arguments, **self.defines)
        return results

    def decompose(self, *positional: Any, **keywords: Any) -> Any:
        arguments, results = self._bind(positional, keywords)
        operands = ([arguments[each] for each in names] for names in (self._tensors, self._scalars))
        return tree_unflatten(_apply(self._name, *operands), tree_flatten(results)[1])

    def by_name(self, tensors: Sequence[Any], scalars: Sequence[Any]) -> dict[str, Any]:
        """The kernel's arguments, from the operands of `kiln::apply`."""
        return dict(zip(self._tensors + self._scalars, [*tensors, *scalars], strict=True))


_OPS: dict[str, _KernelOp] = {}


def _copy_written(name: str, tensors: Sequence[torch.Tensor], scalars: Sequence[Any]) -> list[torch.Tensor]:
    arguments = _OPS[name].by_name(tensors, scalars)
    return [arguments[each].clone() for each in _OPS[name].written]


def _apply_eagerly(name: str, tensors: Sequence[torch.Tensor], scalars: Sequence[Any]) -> list[torch.Tensor]:
    """This runs only as a fall-back, for operands that a traced function cannot take."""
    op, results = _OPS[name], _copy_written(name, tensors, scalars)
    op.kernel(**op.by_name(tensors, scalars) | dict(zip(op.written, results, strict=True)), **op.defines)
    return results


_APPLY_SCHEMA = "(str name, Tensor[] tensors, Scalar[] scalars) -> Tensor[]"
_apply = torch.library.custom_op("kiln::apply", _apply_eagerly, mutates_args=(), schema=_APPLY_SCHEMA)
_apply.register_fake(_copy_written)


@lowers("kiln::apply")
def _lower_apply(out: Expected, name: str, tensors: Sequence[Tensor], scalars: Sequence[Any]) -> Any:
    op = _OPS[name]
    results = op.kernel.apply(**op.by_name(tensors, scalars), **op.defines)
    return [results] if isinstance(results, Tensor) else results


def custom_op(name: str, kernel: Kernel, /, **defines: float) -> Callable[[Callable[..., Any]], Any]:
    """A decorator that makes the kernel a PyTorch op, called `name`, such as "mylib::matmul".

        @kiln.pytorch.custom_op("mylib::matmul", kernels.matmul)
        def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
            return a.new_empty(a.shape[0], b.shape[1])

    The function takes what the kernel reads, under the same names. It returns a new tensor for each `out` or
    `inout` parameter, made by ops that write nothing in place, and the kernel is then launched on those.
    `defines` set the kernel's `const`s or pin its `tune` names.

    The result is that of `torch.library.custom_op`, so it has `register_autograd` and the like.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"custom_op() takes a kiln.Kernel, not {type(kernel)}")

    def define(function: Callable[..., Any]) -> Any:
        op = _KernelOp(name, kernel, defines, function)
        schema = torch.library.infer_schema(function, mutates_args=())
        definition = torch.library.custom_op(name, op.launch, mutates_args=(), schema=schema)
        definition.register_fake(function)
        _OPS[name] = op
        CUSTOM_DECOMPOSITIONS[definition._opoverload] = op.decompose
        return functools.update_wrapper(definition, function, updated=())

    return define

"""Functions that are traced once, and then run as a whole."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

from . import _kiln
from ._backend import Backend, default_backend
from ._tensor import Tensor

__all__ = ["jit"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_MAX_TRACES = 64


class _Slot(NamedTuple):
    """A tensor's place in a tree, as its number among the tree's distinct tensors."""

    number: int


class _Branch(NamedTuple):
    """A tuple, a list or a dict. Only a dict has keys."""

    kind: type[Any]
    keys: tuple[object, ...]
    items: tuple["_Tree", ...]


class _Leaf(NamedTuple):
    """Anything else. The label tells apart what compares equal, such as 1 and 1.0, or 0.0 and -0.0."""

    value: object
    label: object


_Tree = _Slot | _Branch | _Leaf


def _flatten(value: object, tensors: dict[int, tuple[_Slot, Tensor]]) -> _Tree:
    """Adds the value's tensors to `tensors`, by their ids."""
    if isinstance(value, Tensor):
        return tensors.setdefault(id(value), (_Slot(len(tensors)), value))[0]
    if isinstance(value, dict):
        return _Branch(type(value), tuple(value), tuple(_flatten(item, tensors) for item in value.values()))
    if isinstance(value, tuple | list):
        return _Branch(type(value), (), tuple(_flatten(item, tensors) for item in value))
    return _Leaf(value, value.hex() if isinstance(value, float) else type(value))


def _unflatten(tree: _Tree, tensors: Sequence[Tensor]) -> Any:
    if isinstance(tree, _Slot):
        return tensors[tree.number]
    if isinstance(tree, _Leaf):
        return tree.value
    items = [_unflatten(item, tensors) for item in tree.items]
    if issubclass(tree.kind, dict):
        return tree.kind(zip(tree.keys, items, strict=True))
    return getattr(tree.kind, "_make", tree.kind)(items)


class _Trace:
    """The function for one tree of arguments with their types and shapes, which decide its results."""

    def __init__(self, function: Callable[..., object], arguments: _Tree, backend: Backend) -> None:
        self._function, self._arguments, self._backend = function, arguments, backend
        self._traced = _kiln.function_create(backend)
        self._results: _Tree = _Leaf(None, None)

    def _body(self, placeholders: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        positional, keywords = _unflatten(self._arguments, placeholders)
        tensors: dict[int, tuple[_Slot, Tensor]] = {}
        self._results = _flatten(self._function(*positional, **keywords), tensors)
        return tuple(tensor for _, tensor in tensors.values())

    def call(self, tensors: tuple[Tensor, ...]) -> Any:
        results = _kiln.function_call(self._traced, self._backend, self._body, tensors)
        return _unflatten(self._results, results)


def jit(
    function: Callable[_Parameters, _Result], /, *, device: Backend | str | None = None
) -> Callable[_Parameters, _Result]:
    """The function, traced on placeholders for each new kind of call, and then run in one step.

    Tensors may be nested in tuples, lists and dicts, and the function may write to them. Its other arguments
    must be hashable, and each new value is traced. Tensors that are no arguments are constants. `device` is
    needed only if no argument is a tensor.
    """

    @functools.lru_cache(_MAX_TRACES)
    def trace_for(arguments: _Tree, backend: Backend, _facts: Hashable) -> _Trace:
        return _Trace(function, arguments, backend)

    @functools.wraps(function)
    def call(*positional: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        if _kiln.is_tracing():
            return function(*positional, **keywords)
        found: dict[int, tuple[_Slot, Tensor]] = {}
        arguments = _flatten((positional, keywords), found)
        tensors = tuple(tensor for _, tensor in found.values())
        chosen = device or (tensors[0].device if tensors else "cpu")
        backend = chosen if isinstance(chosen, Backend) else default_backend(chosen)
        try:
            trace = trace_for(arguments, backend, tuple((tensor._type, tensor.shape) for tensor in tensors))
        except TypeError as error:
            raise TypeError(
                f"jit: an argument must be a kiln.Tensor or hashable, but one has an {error}"
            ) from None
        result: _Result = trace.call(tensors)
        return result

    return call

"""A run of a graph's ops that Kiln computes as one traced function, from PyTorch's memory into PyTorch's."""

import functools
import math
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import kiln
from kiln import Tensor, _kiln

from ._lowering import LOWERINGS, TYPES, Expected

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

_MAX_LAYOUTS = 64

# A call seeds its backend's random stream and then draws from it.
_random_lock = threading.Lock()


@functools.cache
def _backend_for(device: torch.device) -> kiln.Backend:
    """Not the default one, whose random stream is the user's."""
    return kiln.Backend(str(device) if device.type == "cuda" else "cpu")


def operands_of(node: Node) -> tuple[list[Any], dict[str, Any]]:
    """The node's arguments, with None for those that its lowering ignores."""
    if node.target not in LOWERINGS:
        return list(node.args), dict(node.kwargs)
    ignored = LOWERINGS[node.target].ignores
    named = zip(node.target._schema.arguments, node.args, strict=False)
    return (
        [None if parameter.name in ignored else value for parameter, value in named],
        {name: value for name, value in node.kwargs.items() if name not in ignored},
    )


def _number(value: Any, sizes: Mapping[object, int]) -> Any:
    if not isinstance(value, SYMBOLIC):
        return value
    kind = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}[type(value)]
    return kind(value.node.expr.subs(sizes))


def _numbers(values: Sequence[Any], sizes: Mapping[object, int]) -> tuple[int, ...]:
    return tuple(_number(value, sizes) for value in values)


class _Trace:
    """The values of a segment's nodes, for one value of each dynamic size."""

    def __init__(self, backend: kiln.Backend, sizes: Mapping[object, int], inputs: dict[Node, Any]) -> None:
        self._backend, self._sizes, self._values = backend, sizes, inputs

    def value_of(self, node: Node) -> Any:
        return self._values[node] if node in self._values else _number(node.meta["val"], self._sizes)

    def _expected(self, fake: torch.Tensor) -> Expected:
        return Expected(_numbers(fake.shape, self._sizes), TYPES[fake.dtype], self._backend)

    def _conformed(self, result: Any, expected: Expected) -> Tensor:
        if 0 in expected.shape:
            return kiln.empty(expected.shape, dtype=expected.dtype, device=self._backend)
        if result.shape != expected.shape:
            fits = result.size == math.prod(expected.shape)
            result = (kiln.reshape if fits else kiln.broadcast_to)(result, expected.shape)
        return kiln.astype(result, expected.dtype, copy=False)

    def add(self, node: Node) -> None:
        positional, keywords = map_arg(operands_of(node), self.value_of)
        if node.target is operator.getitem:
            self._values[node] = positional[0][positional[1]]
            return
        lowering, fakes = LOWERINGS[node.target], node.meta["val"]
        is_one = isinstance(fakes, torch.Tensor)
        wanted = [
            fake if fake is None else self._expected(fake)
            for fake in [fakes] * is_one or fakes[: lowering.results]
        ]
        present = [each for each in wanted if each]
        results: Any = [None] * len(wanted)
        if any(0 not in each.shape for each in present):
            results = lowering.function(present[0], *positional, **keywords)
            results = [results] if is_one else results
        values = [
            self._conformed(result, each) if each and (result is not None or 0 in each.shape) else None
            for result, each in zip(results, wanted, strict=True)
        ]
        self._values[node] = values[0] if is_one else values


class Segment:
    """It is called with the values of `symbols` and then of `inputs`, and gives those of `outputs`."""

    def __init__(
        self,
        nodes: list[Node],
        symbols: list[object],
        inputs: list[Node],
        outputs: list[Node],
        device: torch.device,
    ) -> None:
        self._nodes, self._symbols, self._inputs, self._outputs = nodes, symbols, inputs, outputs
        self._device, self._backend = device, _backend_for(device)
        self._is_random = any(node.target in LOWERINGS and LOWERINGS[node.target].is_random for node in nodes)
        self._prepared = functools.lru_cache(_MAX_LAYOUTS)(self._prepare)
        self.__name__ = "kiln_segment"  # FX names a call by it.

    def _prepare(self, values: tuple[int, ...]) -> tuple[object, Any, list[tuple[Any, ...]]]:
        """A function, its body, and the shape, strides and type of each output."""
        sizes = dict(zip(self._symbols, values, strict=True))

        def body(placeholders: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            trace = _Trace(self._backend, sizes, dict(zip(self._inputs, placeholders, strict=False)))
            for node in self._nodes:
                trace.add(node)
            return tuple(trace.value_of(node) for node in self._outputs)

        fakes = [node.meta["val"] for node in self._outputs]
        layouts = [(_numbers(x.shape, sizes), _numbers(x.stride(), sizes), x.dtype) for x in fakes]
        return _kiln.function_create(self._backend), body, layouts

    def __call__(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        count = len(self._symbols)
        function, body, layouts = self._prepared(arguments[:count])
        outputs = tuple(
            torch.empty_strided(shape, strides, dtype=dtype, device=self._device)
            for shape, strides, dtype in layouts
        )
        if self._is_random:
            with _random_lock:
                self._backend.seed(int(torch.randint(2**63 - 1, (), device="cpu")))
                _kiln.function_fill(function, self._backend, body, arguments[count:], outputs)
        else:
            _kiln.function_fill(function, self._backend, body, arguments[count:], outputs)
        return outputs

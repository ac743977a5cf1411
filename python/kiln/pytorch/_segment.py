"""A run of a graph's ops that Kiln computes as one traced function, from PyTorch's memory into PyTorch's.

A training step has hundreds of outputs, so they are made by the quick functions that Inductor's code calls.
"""

import functools
import math
import operator
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.node import map_arg

import kiln
from kiln import Tensor, _kiln

from ._lowering import LOWERINGS, TYPES, Expected, cast, memory_order
from ._nodes import number, numbers, operands_of

_MAX_VARIANTS = 64

_quick: Any = torch._C._dynamo.guards

_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]

# A call seeds its backend's random stream and then draws from it.
_random_lock = threading.Lock()


@functools.cache
def _backend_for(device: torch.device) -> kiln.Backend:
    """Not the default one, whose random stream is the user's."""
    return kiln.Backend(str(device) if device.type == "cuda" else "cpu")


class _Trace:
    """The values of a segment's nodes, for one value of each dynamic size."""

    def __init__(self, backend: kiln.Backend, sizes: Mapping[object, int], inputs: dict[Node, Any]) -> None:
        self._backend, self._sizes, self._values = backend, sizes, inputs
        self._known: dict[str, Any] = {}

    def value_of(self, node: Node) -> Any:
        return self._values[node] if node in self._values else number(node.meta["val"], self._sizes)

    def _expected(self, fake: torch.Tensor) -> Expected:
        return Expected(numbers(fake.shape, self._sizes), TYPES[fake.dtype], self._backend)

    def _conformed(self, result: Any, expected: Expected) -> Tensor:
        if 0 in expected.shape:
            return kiln.empty(expected.shape, dtype=expected.dtype, device=self._backend)
        if result.shape != expected.shape:
            fits = result.size == math.prod(expected.shape)
            result = (kiln.reshape if fits else kiln.broadcast_to)(result, expected.shape)
        converted: Tensor = cast(result, expected.dtype)
        return converted

    @staticmethod
    def _identity(value: Any) -> Any:
        return f"tensor {id(value)}" if isinstance(value, Tensor) else value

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
        # Equal ops on equal operands, such as each layer's work on a mask, share their values.
        operands = map_arg(operands_of(node), lambda each: self._identity(self.value_of(each)))
        key = repr(
            (node.target, operands, [each and each[:2] for each in wanted], lowering.is_random and node)
        )
        if key in self._known:
            self._values[node] = self._known[key]
            return
        present = [each for each in wanted if each]
        results: Any = [None] * len(wanted)
        if any(0 not in each.shape for each in present):
            results = lowering.function(present[0], *positional, **keywords)
            results = [results] if is_one else results
        values = [
            self._conformed(result, each) if each and (result is not None or 0 in each.shape) else None
            for result, each in zip(results, wanted, strict=True)
        ]
        self._values[node] = self._known[key] = values[0] if is_one else values


class Ports(NamedTuple):
    """What passes between a segment and PyTorch."""

    symbols: list[object]
    """The dynamic sizes."""
    inputs: list[Node]
    updates: dict[Node, Node]
    """The new value of each tensor that is written in place."""
    outputs: list[Node]
    saved: dict[Node, list[Node]]
    """The outputs that only a backward graph takes, and so may have any strides, with the views of each."""
    views: list[Node]
    """Those of the views that it takes. They follow the outputs."""


class _OtherStrides(Exception):
    """Outputs are allocated before a trace shows how they lie best, so the first trace may end in this."""


class _Variant:
    """A segment for one value of each dynamic size."""

    def __init__(self, nodes: list[Node], ports: Ports, device: torch.device, values: Sequence[int]) -> None:
        backend = _backend_for(device)
        self._nodes, self._ports, self._backend = nodes, ports, backend
        self._sizes = dict(zip(ports.symbols, values, strict=True))
        self._function = _kiln.function_create(backend)
        self._device = device
        self._allocate = _quick._empty_strided_cuda if device.type == "cuda" else _quick._empty_strided_cpu
        self._layouts = [self._expected_layout(node) for node in ports.outputs]
        self._views: list[tuple[int, Any, Any, int]] | None = None

    def _expected_layout(self, node: Node) -> _Layout:
        x = node.meta["val"]
        return numbers(x.shape, self._sizes), numbers(x.stride(), self._sizes), x.dtype

    def _views_on(self, owner: Node, strides: Sequence[int]) -> dict[Node, Any]:
        """The owner and its views, with no memory. It raises if those strides do not allow one."""
        values = {owner: torch.empty_strided(self._expected_layout(owner)[0], strides, device="meta")}
        for node in self._ports.saved[owner]:
            positional, keywords = map_arg(
                (node.args, node.kwargs),
                lambda each: values[each] if each in values else number(each.meta["val"], self._sizes),
            )
            is_reshape = node.target is torch.ops.aten._unsafe_view.default
            values[node] = (torch.ops.aten.view if is_reshape else node.target)(*positional, **keywords)
        return values

    def _adopt_strides(self, results: Sequence[Tensor]) -> None:
        """Gives each saved output the order in memory that the trace has."""
        views: dict[Node, tuple[int, Any]] = {}
        has_changed = False
        for index, (node, x) in enumerate(zip(self._ports.outputs, results, strict=True)):
            if node not in self._ports.saved:
                continue
            shape, expected, dtype = self._layouts[index]
            strides = torch.empty_permuted(shape, memory_order(x._strides), device="meta").stride()
            try:
                values = self._views_on(node, strides)
            except (RuntimeError, ValueError):
                values = self._views_on(node, strides := expected)
            views |= {view: (index, value) for view, value in values.items()}
            has_changed |= any(
                size > 1 and a != b for size, a, b in zip(shape, strides, expected, strict=True)
            )
            self._layouts[index] = shape, strides, dtype
        wanted = [views[node] for node in self._ports.views]
        self._views = [(index, tuple(x.shape), x.stride(), x.storage_offset()) for index, x in wanted]
        if has_changed:
            raise _OtherStrides

    def _body(self, placeholders: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        ports = self._ports
        given = dict(zip([*ports.inputs, *ports.updates], placeholders, strict=False))
        trace = _Trace(self._backend, self._sizes, given)
        for node in self._nodes:
            trace.add(node)
        results = [trace.value_of(node) for node in ports.outputs]
        if self._views is None:
            self._adopt_strides(results)
        updated = [
            kiln.broadcast_to(cast(trace.value_of(value), given[node].dtype), given[node].shape)
            for node, value in ports.updates.items()
        ]
        return *updated, *results

    def call(self, tensors: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        allocate, count = self._allocate, len(self._ports.inputs)
        with torch.cuda._DeviceGuard(-1 if self._device.index is None else self._device.index):
            outputs = tuple([allocate(*layout) for layout in self._layouts])
        try:
            _kiln.function_fill(
                self._function, self._backend, self._body, tensors[:count], tensors[count:] + outputs
            )
        except _OtherStrides:
            del outputs
        else:
            return *outputs, *[
                _quick._reinterpret_tensor(outputs[index], *view) for index, *view in self._views or ()
            ]
        return self.call(tensors)


class Segment:
    """It is called with the values of its symbols, its inputs and what it updates, and gives its outputs."""

    def __init__(self, nodes: list[Node], ports: Ports, device: torch.device) -> None:
        self._symbol_count, self._backend = len(ports.symbols), _backend_for(device)
        self._is_random = any(node.target in LOWERINGS and LOWERINGS[node.target].is_random for node in nodes)
        self._variant_for = functools.lru_cache(_MAX_VARIANTS)(
            functools.partial(_Variant, nodes, ports, device)
        )
        self.__name__ = "kiln_segment"  # FX names a call by it.

    def __call__(self, *arguments: Any) -> tuple[torch.Tensor, ...]:
        variant, tensors = self._variant_for(arguments[: self._symbol_count]), arguments[self._symbol_count :]
        if not self._is_random:
            return variant.call(tensors)
        with _random_lock:
            self._backend.seed(int(torch.randint(2**63 - 1, (), device="cpu")))
            return variant.call(tensors)

"""Cuts an ATen graph into segments for Kiln, around the ops that only PyTorch has.

A view computes nothing, so it is repeated wherever it is used: in each segment, and in PyTorch. Only the
tensors that own memory cross between the two, with the strides that PyTorch expects, so views alias as they
do eagerly. The exception is what a forward graph saves for its backward graph, which keeps Kiln's strides.
"""

import logging
import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from .._errors import ArgumentError
from ._eager import eager_op_for
from ._lowering import LOWERINGS, is_plain
from ._nodes import (
    SYMBOLIC,
    base_of,
    fake_of,
    is_view,
    numbers,
    operand_nodes,
    operands_of,
    symbols_in,
    tensors_among,
    values_around,
)
from ._rewrites import ASSERTIONS, rewrite
from ._segment import Ports, Segment
from ._strided import has_offset_in_storage


def _is_plumbing(node: Node) -> bool:
    """Communication, and copies between devices or back to an input, are PyTorch's jobs."""
    aten = torch.ops.aten
    if node.target is aten._to_copy.default:
        return bool(fake_of(node).device != fake_of(node.args[0]).device)
    if node.target is aten.copy_.default:
        return True
    return "c10d" in node.target.namespace or node.target.namespace == "_dtensor"


def _with_strides(x: torch.Tensor, strides: tuple[int, ...]) -> torch.Tensor:
    if x.stride() == strides:
        return x
    once = x[tuple(slice(None if stride else 1) for stride in strides)]
    return once.new_empty_strided(once.shape, strides).copy_(once).expand(x.shape)


class _Partition:
    def __init__(self, module: GraphModule, results: int | None, is_backward: bool) -> None:
        self.graph = Graph()
        self.fallbacks: set[str] = set()
        self._copies: dict[Node, Node] = {}  # the nodes whose values PyTorch has
        self._sizes: dict[object, Node] = {}  # by symbol
        self._lowered: set[Node] = set()
        self._pending: dict[Node, None] = {}  # the next segment's nodes, but for views
        self._order = {node: place for place, node in enumerate(module.graph.nodes)}
        self._device = torch.device("cpu")
        self._updates: dict[Node, Node] = {}  # the next segment's `copy_` ops, by what they write
        returned = tree_leaves(module.graph.output_node().args)
        self._saved = set() if results is None else set(returned[results:]) - set(returned[:results])
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        for node in placeholders:
            self._copy(node)
        self._given = dict(self._copies) if is_backward else {}
        self._owners = Counter(
            StorageWeakRef(x.untyped_storage())
            for x in tensors_among([*map(fake_of, placeholders)])
            if is_plain(x)
        )
        for node in placeholders:
            self._find_sizes(node)
        for node in placeholders:
            self._find_sizes(node, in_strides=True)
        for node in module.graph.nodes:
            if node.op != "placeholder":
                self._add(node)

    def _copy(self, node: Node) -> Node:
        """Views and numbers are computed in PyTorch once it needs them."""
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._as_expected)
        return self._copies[node]

    def _as_expected(self, node: Node) -> Node:
        """An operand of one of PyTorch's own ops, with the strides that the graph was traced for."""
        fake = fake_of(node)
        symbols = list(self._sizes)
        has_order = (
            node in self._given and isinstance(fake, torch.Tensor) and is_plain(fake) and fake.ndim > 1
        )
        if not has_order or symbols_in([fake]) - set(symbols):
            return self._copy(node)

        def with_expected_strides(x: torch.Tensor, *sizes: int) -> torch.Tensor:
            return _with_strides(x, numbers(fake.stride(), dict(zip(symbols, sizes, strict=True))))

        return self.graph.call_function(with_expected_strides, (self._given[node], *self._sizes.values()))

    def _find_sizes(self, node: Node, in_strides: bool = False) -> None:
        fake, aten = fake_of(node), torch.ops.aten
        found: list[tuple[Any, Any, int]] = [(fake, None, 0)]
        if isinstance(fake, torch.Tensor) and is_plain(fake):
            op, sizes = (
                (aten.sym_stride.int, fake.stride()) if in_strides else (aten.sym_size.int, fake.shape)
            )
            found = [(size, op, axis) for axis, size in enumerate(sizes)]
        for size, op, axis in found:
            if (
                isinstance(size, torch.SymInt)
                and size.node.expr.is_symbol
                and size.node.expr not in self._sizes
            ):
                source = self._copies[node]
                self._sizes[size.node.expr] = self.graph.call_function(op, (source, axis)) if op else source

    def _can_lower(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return node.args[0] in self._lowered
        if node.target not in LOWERINGS or fake_of(node) is None:
            return False
        if has_offset_in_storage(node) and base_of(node.args[0]).op == "placeholder":
            return False
        values, applies = values_around(node), LOWERINGS[node.target].applies
        tensors = tensors_among(values)
        if not all(map(is_plain, tensors)) or len({x.device for x in tensors}) != 1:
            return False
        if (
            any(value is None for value in map(fake_of, operand_nodes(node)))
            or symbols_in(values) - self._sizes.keys()
        ):
            return False
        if any(isinstance(leaf, complex) for leaf in tree_leaves(operands_of(node))):
            return False
        positional, keywords = map_arg((node.args, node.kwargs), fake_of)
        return not applies or applies(*positional, **keywords)

    def _add_unread_result(self, node: Node) -> bool:
        """Gives PyTorch zeros for a result that the lowering leaves out."""
        source = node.args[0] if node.target is operator.getitem else None
        count = LOWERINGS[source.target].results if source in self._lowered and source else None
        if count is None or node.args[1] < count:
            return False
        fake = fake_of(node)
        if isinstance(fake, torch.Tensor):
            shape = [size if isinstance(size, int) else 0 for size in fake.shape]
            self._copies[node] = self.graph.call_function(torch.empty, (shape,), {"dtype": fake.dtype})
        else:
            self._copies[node] = self.graph.call_function(int)
        return True

    def _can_update(self, copy: Node) -> bool:
        """Whether the next segment can write an input's new value in place. Such copies end the graph."""
        target, source = copy.args[:2]
        fakes = [fake_of(target), fake_of(source)]
        if target.op != "placeholder" or not all(isinstance(x, torch.Tensor) and is_plain(x) for x in fakes):
            return False
        is_alone = self._owners[StorageWeakRef(fakes[0].untyped_storage())] == 1
        is_last = not self._outlives(target, copy.next, counts_output=False)
        return is_alone and is_last and self._is_pending(source) and fakes[0].device == self._device

    def _add(self, node: Node) -> None:
        if node in self._lowered or node in self._copies or self._add_unread_result(node):
            return
        if node.target is torch.ops.aten.copy_.default and self._can_update(node):
            self._updates[node.args[0]] = node
            return
        if self._can_lower(node):
            self._lowered.add(node)
            if not is_view(node) and tensors_among(fake_of(node)):
                device = tensors_among(fake_of(node))[0].device
                if device != self._device and node.target is not operator.getitem:
                    self._flush(node)
                    self._device = device
                self._pending[node] = None
                # Only tensors can leave a segment, so several results are taken apart within theirs.
                for user in node.users:
                    if user.target is operator.getitem:
                        self._add(user)
            return
        fake = fake_of(node)
        if isinstance(fake, SYMBOLIC) and fake.node.expr in self._sizes:
            self._copies[node] = self._sizes[fake.node.expr]
            return
        is_op = isinstance(node.target, torch._ops.OperatorBase)
        computes = (
            is_op and not is_view(node) and bool(tensors_among([fake, *map(fake_of, operand_nodes(node))]))
        )
        eager_op = eager_op_for(node)
        only_reads = isinstance(fake, SYMBOLIC) or node.target in ASSERTIONS
        if computes and not eager_op and not only_reads and not _is_plumbing(node):
            self.fallbacks.add(str(node.target))
        if computes or node.op == "output" or any(map(self._is_pending, node.all_input_nodes)):
            self._flush(node)
        copy = self._copy(node)
        copy.target = eager_op or copy.target
        self._find_sizes(node)

    def _is_pending(self, node: Node) -> bool:
        is_repeated = node in self._lowered and is_view(node)
        return (
            node in self._pending
            or node in self._updates.values()
            or (is_repeated and self._is_pending(node.args[0]))
        )

    def _outlives(self, node: Node, end: Node, counts_output: bool = True) -> bool:
        """Whether anything from `end` on uses the node, or a view of it."""
        return any(
            (self._order[user] >= self._order[end] and (counts_output or user.op != "output"))
            or (is_view(user) and self._outlives(user, end, counts_output))
            for user in node.users
        )

    def _is_only_saved(self, node: Node, end: Node) -> bool:
        """Whether nothing from `end` on could tell the node's strides, but a backward graph."""

        def is_blind(user: Node) -> bool:
            if user.op == "output":
                return node in self._saved
            if not is_view(user):
                return self._order[user] < self._order[end]
            is_strided = user.target is torch.ops.aten.as_strided.default
            return user in self._lowered and not is_strided and self._is_only_saved(user, end)

        return all(map(is_blind, node.users))

    def _views_of(self, node: Node, end: Node) -> list[Node]:
        """Those that outlive the segment, each after its source."""
        views = [user for user in node.users if is_view(user) and self._outlives(user, end)]
        return [each for view in views for each in (view, *self._views_of(view, end))]

    def _flush(self, end: Node) -> None:
        """Ends the segment before that node."""
        owners = [node for node in self._pending if isinstance(fake_of(node), torch.Tensor)]
        outputs = [node for node in owners if self._outlives(node, end)]
        nodes: set[Node] = set()
        inputs: dict[Node, None] = {}
        copies, self._updates = self._updates, {}
        updates = {target: copy.args[1] for target, copy in copies.items()}
        work = [*outputs, *updates.values()]
        while work:
            node = work.pop()
            if node in self._pending or (node in self._lowered and is_view(node)):
                work += operand_nodes(node) if node not in nodes else []
                nodes.add(node)
            elif isinstance(fake_of(node), torch.Tensor) and node not in updates:
                inputs[node] = None
        self._pending = {}
        if not outputs and not updates:
            return
        saved = {node: self._views_of(node, end) for node in outputs if self._is_only_saved(node, end)}
        views = [view for each in saved.values() for view in each if view in self._saved]
        around = [node for node in nodes.union(*saved.values()) if node.target in LOWERINGS]
        used = symbols_in([value for node in around for value in values_around(node)])
        symbols = [symbol for symbol in self._sizes if symbol in used]
        ports = Ports(symbols, list(inputs), updates, outputs, saved, views)
        segment = Segment(sorted(nodes, key=self._order.__getitem__), ports, self._device)
        call = self.graph.call_function(
            segment, (*(self._sizes[each] for each in symbols), *map(self._copy, [*inputs, *updates]))
        )
        self._copies |= {copy: self._copies[target] for target, copy in copies.items()}
        for index, node in enumerate([*outputs, *views]):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, index))


def partition(
    module: GraphModule, allows_fallback: bool, results: int | None = None, is_backward: bool = False
) -> GraphModule:
    """A module with the same results, which calls a Segment for each run of ops that Kiln has.

    A forward graph's outputs past so many `results` are for its backward graph.
    """
    rewrite(module)
    cut = _Partition(module, results, is_backward)
    names = ", ".join(sorted(cut.fallbacks))
    if names and not allows_fallback:
        raise ArgumentError(f"Kiln cannot run these ops on such operands, and fallback is off: {names}")
    if names:
        logging.getLogger("kiln").warning("torch.compile: these ops run in PyTorch: %s", names)
    return GraphModule(module, cut.graph)

"""Cuts an ATen graph into segments for Kiln, around the ops that only PyTorch has.

A view computes nothing, so it is repeated wherever it is used: in each segment, and in PyTorch. Only the
tensors that own memory cross between the two, with the strides that PyTorch expects, so views alias as they
do eagerly.
"""

import logging
import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_symbols
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .._errors import ArgumentError
from ._eager import eager_op_for
from ._lowering import LOWERINGS, is_plain
from ._segment import SYMBOLIC, Segment, operands_of

_ASSERTIONS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


def _fake(node: Node) -> Any:
    return node.meta.get("val")


def _operands(node: Node) -> list[Node]:
    return [leaf for leaf in tree_leaves(operands_of(node)) if isinstance(leaf, Node)]


def _values_around(node: Node) -> list[Any]:
    """The fake operands and results of a node that has a lowering."""
    results = tree_leaves(_fake(node))[: LOWERINGS[node.target].results]
    return [*results, *map(_fake, _operands(node))]


def _tensors_among(values: Any) -> list[torch.Tensor]:
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _symbols_in(values: list[Any]) -> set[object]:
    sizes = [size for x in _tensors_among(values) for size in (*x.shape, *x.stride())]
    return {
        symbol for value in (*sizes, *values) if isinstance(value, SYMBOLIC) for symbol in free_symbols(value)
    }


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


def _is_collective(node: Node) -> bool:
    """Communication is the job of PyTorch's process groups, and so no op that Kiln lacks."""
    return "c10d" in node.target.namespace or node.target.namespace == "_dtensor"


class _Partition:
    def __init__(self, module: GraphModule) -> None:
        self.graph = Graph()
        self.fallbacks: set[str] = set()
        self._copies: dict[Node, Node] = {}  # the nodes whose values PyTorch has
        self._sizes: dict[object, Node] = {}  # by symbol
        self._lowered: set[Node] = set()
        self._pending: dict[Node, None] = {}  # the next segment's nodes, but for views
        self._order = {node: place for place, node in enumerate(module.graph.nodes)}
        self._device = torch.device("cpu")
        placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
        for node in placeholders:
            self._copy(node)
        for node in placeholders:
            self._find_sizes(node)
        for node in module.graph.nodes:
            if node.op != "placeholder":
                self._add(node)

    def _copy(self, node: Node) -> Node:
        """Views and numbers are computed in PyTorch once it needs them."""
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._copy)
        return self._copies[node]

    def _find_sizes(self, node: Node) -> None:
        fake, aten = _fake(node), torch.ops.aten
        found: list[tuple[Any, Any, int]] = [(fake, None, 0)]
        if isinstance(fake, torch.Tensor) and is_plain(fake):
            found = [(size, aten.sym_size.int, axis) for axis, size in enumerate(fake.shape)]
            found += [(stride, aten.sym_stride.int, axis) for axis, stride in enumerate(fake.stride())]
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
        if node.target not in LOWERINGS or _fake(node) is None:
            return False
        values, applies = _values_around(node), LOWERINGS[node.target].applies
        tensors = _tensors_among(values)
        if not all(map(is_plain, tensors)) or len({x.device for x in tensors}) != 1:
            return False
        if (
            any(value is None for value in map(_fake, _operands(node)))
            or _symbols_in(values) - self._sizes.keys()
        ):
            return False
        if any(isinstance(leaf, complex) for leaf in tree_leaves(operands_of(node))):
            return False
        positional, keywords = map_arg((node.args, node.kwargs), _fake)
        return not applies or applies(*positional, **keywords)

    def _add_unread_result(self, node: Node) -> bool:
        """Gives PyTorch zeros for a result that the lowering leaves out."""
        source = node.args[0] if node.target is operator.getitem else None
        count = LOWERINGS[source.target].results if source in self._lowered and source else None
        if count is None or node.args[1] < count:
            return False
        fake = _fake(node)
        if isinstance(fake, torch.Tensor):
            shape = [size if isinstance(size, int) else 0 for size in fake.shape]
            self._copies[node] = self.graph.call_function(torch.empty, (shape,), {"dtype": fake.dtype})
        else:
            self._copies[node] = self.graph.call_function(int)
        return True

    def _add(self, node: Node) -> None:
        if node in self._lowered or node in self._copies or self._add_unread_result(node):
            return
        if self._can_lower(node):
            self._lowered.add(node)
            if not _is_view(node) and _tensors_among(_fake(node)):
                device = _tensors_among(_fake(node))[0].device
                if device != self._device and node.target is not operator.getitem:
                    self._flush(node)
                    self._device = device
                self._pending[node] = None
                # Only tensors can leave a segment, so several results are taken apart within theirs.
                for user in node.users:
                    if user.target is operator.getitem:
                        self._add(user)
            return
        fake = _fake(node)
        if isinstance(fake, SYMBOLIC) and fake.node.expr in self._sizes:
            self._copies[node] = self._sizes[fake.node.expr]
            return
        is_op = isinstance(node.target, torch._ops.OperatorBase)
        computes = is_op and not _is_view(node) and bool(_tensors_among([fake, *map(_fake, _operands(node))]))
        eager_op = eager_op_for(node)
        only_reads = isinstance(fake, SYMBOLIC) or node.target in _ASSERTIONS
        if computes and not eager_op and not only_reads and not _is_collective(node):
            self.fallbacks.add(str(node.target))
        if computes or any(map(self._is_pending, node.all_input_nodes)):
            self._flush(node)
        self._copy(node).target = eager_op or node.target
        self._find_sizes(node)

    def _is_pending(self, node: Node) -> bool:
        is_repeated = node in self._lowered and _is_view(node)
        return node in self._pending or (is_repeated and self._is_pending(node.args[0]))

    def _outlives(self, node: Node, end: Node) -> bool:
        """Whether anything from `end` on uses the node, or a view of it."""
        return any(
            self._order[user] >= self._order[end] or (_is_view(user) and self._outlives(user, end))
            for user in node.users
        )

    def _flush(self, end: Node) -> None:
        """Ends the segment before that node."""
        owners = [node for node in self._pending if isinstance(_fake(node), torch.Tensor)]
        outputs = [node for node in owners if self._outlives(node, end)]
        nodes: set[Node] = set()
        inputs: dict[Node, None] = {}
        work = list(outputs)
        while work:
            node = work.pop()
            if node in self._pending or (node in self._lowered and _is_view(node)):
                work += _operands(node) if node not in nodes else []
                nodes.add(node)
            elif isinstance(_fake(node), torch.Tensor):
                inputs[node] = None
        self._pending = {}
        if not outputs:
            return
        used = _symbols_in(
            [value for node in nodes if node.target in LOWERINGS for value in _values_around(node)]
        )
        symbols = [symbol for symbol in self._sizes if symbol in used]
        segment = Segment(
            sorted(nodes, key=self._order.__getitem__), symbols, list(inputs), outputs, self._device
        )
        call = self.graph.call_function(
            segment, (*(self._sizes[each] for each in symbols), *map(self._copy, inputs))
        )
        for index, node in enumerate(outputs):
            self._copies[node] = self.graph.call_function(operator.getitem, (call, index))


def partition(module: GraphModule, allows_fallback: bool) -> GraphModule:
    """A module with the same results, which calls a Segment for each run of ops that Kiln has."""
    cut = _Partition(module)
    names = ", ".join(sorted(cut.fallbacks))
    if names and not allows_fallback:
        raise ArgumentError(f"Kiln cannot run these ops on such operands, and fallback is off: {names}")
    if names:
        logging.getLogger("kiln").warning("torch.compile: these ops run in PyTorch: %s", names)
    return GraphModule(module, cut.graph)

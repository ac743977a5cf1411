"""Rewrites of an ATen graph that spare it from being cut into several segments."""

from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._lowering import LOWERINGS
from ._nodes import base_of, fake_of, tensors_among

ASSERTIONS = (torch.ops.aten._assert_async.default, torch.ops.aten._assert_async.msg)


def _defer_assertion(node: Node) -> None:
    """PyTorch checks it, so it would end a segment. One on an input stays, since that may be written."""
    if base_of(node.args[0]).op != "placeholder":
        node.graph.output_node().prepend(node)


def _moved(module: GraphModule, scalar: Node, device: torch.device) -> Node:
    """A constant is made on the device, and anything else is copied as early as it can be."""
    aten, graph, fake = torch.ops.aten, module.graph, fake_of(scalar)
    source: Any = scalar.args[0] if scalar.target is aten.lift_fresh_copy.default else None
    last_input = graph.find_nodes(op="placeholder")[-1:]
    with graph.inserting_after(max([scalar, *last_input])):
        if source is not None and source.op == "get_attr":
            with torch._subclasses.fake_tensor.unset_fake_temporarily():
                number = getattr(module, source.target).item()
            moved = graph.call_function(
                aten.full.default, ([], number), {"dtype": fake.dtype, "device": device}
            )
        else:
            moved = graph.call_function(aten._to_copy.default, (scalar,), {"device": device})
    with fake.fake_mode:
        moved.meta["val"] = torch.empty((), dtype=fake.dtype, device=device)
    return moved


def _move_scalars(module: GraphModule, node: Node, moved: dict[tuple[Node, torch.device], Node]) -> None:
    """An op on a GPU may take a CPU's tensors of rank 0."""
    results = tensors_among(fake_of(node))
    if not results or results[0].is_cpu or node.target is torch.ops.aten._to_copy.default:
        return
    for operand in node.all_input_nodes:
        fake, key = fake_of(operand), (operand, results[0].device)
        if isinstance(fake, torch.Tensor) and fake.is_cpu and fake.ndim == 0:
            if key not in moved:
                moved[key] = _moved(module, *key)
            node.replace_input_with(operand, moved[key])
            if not operand.users and operand.target is torch.ops.aten.lift_fresh_copy.default:
                module.graph.erase_node(operand)


def rewrite(module: GraphModule) -> None:
    moved: dict[tuple[Node, torch.device], Node] = {}
    for node in list(module.graph.nodes):
        if node.target in ASSERTIONS:
            _defer_assertion(node)
        elif node.target in LOWERINGS:
            _move_scalars(module, node, moved)

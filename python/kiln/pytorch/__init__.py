"""Kiln as a back end of `torch.compile`. Importing this imports PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from .._errors import ArgumentError
from . import (  # noqa: F401
    _attention,
    _decompositions,
    _indexing,
    _layers,
    _losses,
    _normalization,
    _pointwise,
    _random,
    _reductions,
    _shapes,
    _spatial,
    _special,
    _transformer,
)
from ._custom_ops import CUSTOM_DECOMPOSITIONS, custom_op
from ._lowering import decompositions
from ._partition import partition
from ._substitutes import substitute_functions

__all__ = ["backend", "custom_op"]


def backend(
    graph: torch.fx.GraphModule, examples: Sequence[object], *, options: Mapping[str, object] | None = None
) -> Callable[..., Any]:
    """What `torch.compile(model, backend="kiln")` calls.

    An op that Kiln lacks runs in PyTorch, with a warning in the log, unless `options={"fallback": False}`
    makes that an error.
    """
    settings = {"fallback": True, **(options or {})}
    if unknown := settings.keys() - {"fallback"}:
        raise ArgumentError(f"the back end has no option {min(unknown)!r}")

    results: int | None = None

    def split_graph(joint: torch.fx.GraphModule, examples: Any, *, num_fwd_outputs: int, **rest: Any) -> Any:
        nonlocal results
        results = num_fwd_outputs
        return min_cut_rematerialization_partition(joint, examples, num_fwd_outputs=num_fwd_outputs, **rest)

    def compile_forward(module: torch.fx.GraphModule, _examples: Sequence[object]) -> Any:
        return make_boxed_func(partition(module, bool(settings["fallback"]), results).forward)

    def compile_backward(module: torch.fx.GraphModule, _examples: Sequence[object]) -> Any:
        return make_boxed_func(partition(module, bool(settings["fallback"]), is_backward=True).forward)

    substitute_functions(graph)
    compile_model = aot_autograd(
        fw_compiler=compile_forward,
        bw_compiler=compile_backward,
        decompositions=decompositions() | CUSTOM_DECOMPOSITIONS,
        partition_fn=split_graph,
        keep_inference_input_mutations=True,
    )
    compiled: Callable[..., Any] = compile_model(graph, examples)
    return compiled

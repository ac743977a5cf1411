"""The two suites of kernels written as a new user would write them, and the sizes at which they run each.

A kernel of examples/kernels joins the workloads by a row here and a function of the same name in problems.py,
and gains a Triton peer by a launcher in triton_twins.py. The held-out suite has held_out_problems.py and
held_out_twins.py in their place. This module needs no PyTorch.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from results import ResultsError


class Workload(NamedTuple):
    sizes: str
    """Their names, as "MxNxK"."""
    on_cpu: Sequence[str]
    on_gpu: Sequence[str]
    gpu_type: str = "bf16"
    """On a CPU the type is f32."""


WORKLOADS = {
    "matmul": Workload(
        "MxNxK",
        ["64x64x65536 A^T", "256x768x4096 A^T", "384x384x384", "333x777x555", "1000x200x1500"],
        ["256x256x65536 A^T", "128x4096x14336 B^T", "3072x768x768 B^T", "1024x1024x1024", "2000x3000x7000"],
    ),
    "matmul_int4": Workload(
        "MxNxK",
        ["1x4096x4096", "16x4096x4096", "256x4096x4096"],
        ["1x14336x4096", "16x14336x4096", "2048x14336x4096"],
    ),
    "paged_decode": Workload("BxTOKENS", ["4x2048"], ["64x4096", "1x32768"]),
    "attention": Workload("BxHxSxD", [], ["4x32x4096x128", "4x16x4096x64", "2x8x4096x256"]),
    "attention_backward": Workload("BxHxSxD", ["1x12x1024x64"], ["2x16x4096x128", "4x16x2048x64"]),
    "gated_mlp": Workload("MxNxK", ["512x1536x576"], ["4096x14336x4096"]),
    "kmeans": Workload("POINTSxCENTRESxD", ["32768x256x64"], [f"{2**20}x1024x64"]),
    "nbody": Workload("N", ["4096"], ["16384"], gpu_type="f32"),
    "dropout_residual": Workload("N", [f"{2**23}"], [f"{2**27}"]),
    "segment_sum": Workload("NxDxSEGMENTS", ["8192x512x1024"], ["65536x1024x8192"], gpu_type="f32"),
}

# These show how the compiler does on kinds of kernel that it was not tuned for. One that guides a change to
# the compiler no longer shows that, and belongs among the workloads.
HELD_OUT = {
    "cross_entropy": Workload("ROWSxVOCABULARY", ["256x50257"], ["4096x128256"]),
    "rms_norm_backward": Workload("RxN", ["4096x4096"], ["16384x4096"]),
    "rotary": Workload("BxSxHxD", ["2x2048x32x128"], ["8x4096x32x128"]),
    "selective_scan": Workload("BxCHANNELSxLxSTATES", ["1x1536x1024x16"], ["8x4096x2048x16"]),
    "grouped_matmul": Workload("TOKENSxEXPERTSxCHOSENxNxK", ["512x8x2x1024x1024"], ["4096x64x8x2048x2048"]),
    "linear_attention": Workload("BxHxSxD", ["2x16x2048x64"], ["8x16x4096x128"]),
}


def convolutions(*layers: str) -> Workload:
    return Workload(
        "NxCxSIZExFILTERSxTAPSxSTRIDExGROUPS",
        [f"4x{each}" for each in layers],
        [f"64x{each}" for each in layers],
    )


LAYERS = "64x56x64x3x1x1", "3x224x64x7x2x1", "256x56x64x1x1x1", "144x56x144x3x1x144"
DECODING = Workload("BxHxKV_HEADSxKEYSxD", ["1x32x8x4096x128"], ["1x32x8x32768x128", "64x32x8x4096x128"])
EXPERTS = Workload("ROWSxEXPERTSxNxK", ["1024x8x1024x1024"], ["32768x64x2048x2048"])

# Tensor ops, whose problems are in op_problems.py and attention_problems.py.
OPS = {
    "conv_nchw": convolutions(*LAYERS),
    "conv_nhwc": convolutions(*LAYERS),
    "conv_input_grad_nchw": convolutions("128x28x128x3x1x1"),
    "conv_input_grad_nhwc": convolutions("128x28x128x3x1x1"),
    "conv_weight_grad_nchw": convolutions("128x28x128x3x1x1"),
    "conv_weight_grad_nhwc": convolutions("128x28x128x3x1x1"),
    "max_pool_nchw": Workload("NxCxSIZE", ["4x64x112"], ["64x64x112"]),
    "max_pool_nhwc": Workload("NxCxSIZE", ["4x64x112"], ["64x64x112"]),
    "bilinear_nchw": Workload("NxCxSIZE", ["4x64x56"], ["64x64x56"]),
    "bilinear_nhwc": Workload("NxCxSIZE", ["4x64x56"], ["64x64x56"]),
    "channel_variance": Workload("NxCxSIZE", ["4x256x56"], ["64x256x56"]),
    "sort": Workload("ROWSxLENGTH", [f"1x{2**20}", "1024x1024"], [f"1x{2**24}", "16384x1024"]),
    "argsort": Workload("ROWSxLENGTH", [f"1x{2**20}", "1024x1024"], [f"1x{2**24}", "16384x1024"], "f32"),
    "cumulative_sum": Workload("ROWSxLENGTH", [f"1x{2**22}"], [f"1x{2**25}"], "f32"),
    "nonzero": Workload("N", [f"{2**22}"], [f"{2**25}"]),
    "attention_of_one_token": DECODING,
    "attention_over_pages": DECODING,
    "attention_with_padding": Workload("BxHxSxD", ["4x12x512x64"], ["64x12x512x64"]),
    "attention_gradients": WORKLOADS["attention_backward"],
    "experts_forward": EXPERTS,
    "experts_weight_grad": EXPERTS,
}


def row_name(operation: str, workload: Workload, sizes: str, device: str) -> str:
    return f"{operation} {'f32' if device == 'cpu' else workload.gpu_type} {sizes}"


def row_names(suite: Mapping[str, Workload], device: str) -> list[str]:
    return [
        row_name(operation, workload, sizes, device)
        for operation, workload in suite.items()
        for sizes in (workload.on_cpu if device == "cpu" else workload.on_gpu)
    ]


def parse(suite: Mapping[str, Workload], word: str, device: str) -> str:
    """The name of the row that a word such as "nbody:1000" adds."""
    operation, _, sizes = word.partition(":")
    if operation not in suite:
        raise ResultsError(f"a workload is one of {', '.join(suite)}; not '{operation}'")
    names = suite[operation].sizes
    if not re.fullmatch("x".join("[1-9][0-9]*" for _ in names.split("x")), sizes):
        raise ResultsError(f"expected {operation}:{names} with positive sizes, not '{word}'")
    return row_name(operation, suite[operation], sizes, device)

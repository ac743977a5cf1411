"""Each workload of the benchmark accepts every side's result, and refuses a wrong one.

With no GPU, the Triton twins run in Triton's interpreter.
"""

import os
import sys
from pathlib import Path

import pytest
import torch

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as it is imported.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))

from torch_measure import check, implementations, make_problem, triton_runs  # noqa: E402
from workloads import HELD_OUT, WORKLOADS  # noqa: E402

# No size is a multiple of a tile, but TMA needs rows of a multiple of 16 bytes.
SIZES = {
    "matmul_int4": "19x72x384",
    "paged_decode": "1x75",
    "attention": "1x2x141x32",
    "attention_backward": "1x2x141x32",
    "gated_mlp": "37x136x72",
    "kmeans": "301x77x16",
    "nbody": "141",
    "dropout_residual": "4133",
    "segment_sum": "37x133x5",
    "cross_entropy": "3x4133",
    "rms_norm_backward": "37x133",
    "rotary": "2x3x11x16",
    "selective_scan": "2x2x37x2",
    "grouped_matmul": "101x3x2x40x72",
    "linear_attention": "1x2x141x32",
}
BOTH_SUITES = WORKLOADS | HELD_OUT
each_workload = pytest.mark.parametrize("operation", [name for name in BOTH_SUITES if name != "matmul"])


def problem_of(operation, on_cpu):
    type_name = BOTH_SUITES[operation].gpu_type
    if type_name == "bf16" and DEVICE == "cpu":
        type_name = on_cpu
    return make_problem(f"{operation} {type_name} {SIZES[operation]}", DEVICE)


@each_workload
def test_kiln_and_pytorch_pass_the_check_and_a_wrong_result_fails(operation, monkeypatch):
    monkeypatch.setenv("KILN_TUNING", "off")
    problem = problem_of(operation, on_cpu="f32")
    variants = implementations(operation, problem)
    for name in variants.keys() - {"torch.compile", "Triton"}:  # These two compile slowly.
        check(problem, variants[name][0])
    with pytest.raises(ArithmeticError, match="wrong result"):
        check(problem, lambda: None)
    check(problem, variants["Kiln"][0])
    with pytest.raises(ArithmeticError, match="wrong result"):
        problem.verify(*(output.flip(-1) for output in problem.outputs))


@each_workload
def test_a_triton_twin_passes_the_check_in_every_configuration(operation):
    pytest.importorskip("triton")
    problem = problem_of(operation, on_cpu="f16")  # The interpreter has no arithmetic in bf16.
    runs = triton_runs(operation, problem)
    assert runs
    for run in runs:
        check(problem, run)

"""PyTorch's own samples of its ops, through the back end with fall-back off.

Some of the ops run, or with `--all-ops` every one, each on `--rounds` samples. An op counts as skipped if any
of those needs what Kiln lacks. The interpreter stands in for the CPU, since it compiles nothing.
"""

import random
import re
import warnings

import pytest
import torch
from torch._functorch.aot_autograd import aot_function, make_boxed_func
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import kiln
from kiln.pytorch import _lowering, _partition, _segment

MAX_ELEMENTS = 30_000
TOLERANCES = {
    torch.float32: 1e-4,
    torch.bfloat16: 0.04,
    torch.int64: None,
    torch.uint8: None,
    torch.bool: None,
}

# Their results are random or undefined, or they are out of scope.
LEFT_OUT = (
    "bernoulli|cauchy|empty|exponential$|fft|geometric|jiterator|multinomial|normal$|rand|dropout|rrelu"
)
LEFT_OUT += "|sparse|uniform|lowrank"
OPS = {op.formatted_name: op for op in op_db if not re.search(LEFT_OUT, op.name)}
del OPS["as_strided_partial_views"]  # It reads outside its operand, which is copied here.

# PyTorch's decompositions of these round otherwise than its eager kernels do.
DECOMPOSED = {
    "linspace_tensor_overload",
    "masked_prod",  # Eager mode divides the product by each factor, which may be NaN.
    "nn_functional_interpolate_bilinear",
    "nn_functional_upsample_bilinear",
}
# In bfloat16, PyTorch's eager kernels for these round at each step, so float32 is the reference.
WIDENED = ("addbmm", "index_put_accumulate", "conv_transpose", "grid_sample", "histc")

UNTRACEABLE = (DataDependentOutputException, DynamicOutputShapeException, GuardOnDataDependentSymNode)


class Lacking(Exception):
    pass


def compile_graph(module, _examples):
    try:
        return make_boxed_func(_partition.partition(module, allows_fallback=False).forward)
    except kiln.ArgumentError as error:
        raise Lacking(str(error)) from None


def pytest_generate_tests(metafunc):
    cases = [
        (name, dtype)
        for name, op in OPS.items()
        for dtype in TOLERANCES
        if dtype in op.supported_dtypes("cpu")
    ]
    if not metafunc.config.getoption("all_ops"):
        cases = random.Random(metafunc.config.getoption("seed")).sample(cases, 45)
    metafunc.parametrize(("name", "dtype"), cases, ids=str)


def results_and_gradients(function, tensors, differentiates):
    copies = [x.clone().requires_grad_(differentiates and x.is_floating_point()) for x in tensors]
    results = function(*copies)
    roots = [y for y in tree_leaves(results) if isinstance(y, torch.Tensor) and y.requires_grad]
    if roots:
        torch.autograd.backward(roots, [torch.linspace(-1, 2, y.numel()).view(y.shape).to(y) for y in roots])
    return results, [x.grad for x in copies]


def compiled_outcome(function, tensors, differentiates, dynamic=False):
    """Only dynamic shapes can stand for one that depends on elements."""
    compiled = aot_function(
        function, compile_graph, decompositions=_lowering.decompositions(), dynamic=dynamic
    )
    try:
        return results_and_gradients(compiled, tensors, differentiates)
    except DynamicOutputShapeException:
        if dynamic:
            raise
    return compiled_outcome(function, tensors, differentiates, dynamic=True)


def test_an_op_matches_eager_mode(name, dtype, device, request, monkeypatch):
    if device == "cpu":
        backend = kiln.default_backend("interp")
        monkeypatch.setattr(_segment, "_backend_for", lambda _: backend)
    op, compared, reason = OPS[name], 0, None
    torch.manual_seed(0)
    warnings.simplefilter("ignore")
    samples = list(op.sample_inputs("cpu" if device == "interp" else device, dtype))
    random.Random(request.config.getoption("seed")).shuffle(samples)
    for sample in samples[: request.config.getoption("rounds")]:
        leaves, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        drops = sample.kwargs.get("dropout_p") or name.endswith("multi_head_attention_forward")
        if drops or sample.kwargs.get("sparse") or sum(x.numel() for x in tensors) > MAX_ELEMENTS:
            continue

        def function(*given, leaves=leaves, tree=tree):
            rest = iter(given)
            first, others, keywords = tree_unflatten(
                [next(rest) if isinstance(x, torch.Tensor) else x for x in leaves], tree
            )
            results = op.op(first, *others, **keywords)
            # The order of ties is unspecified.
            return results.values if name in ("kthvalue", "topk") else results

        differentiates = dtype is torch.float32 and op.supports_autograd
        reference, operands = function, tensors
        if name in DECOMPOSED:
            reference = aot_function(
                function, lambda graph, _: make_boxed_func(graph), decompositions=_lowering.decompositions()
            )
        if widens := dtype is torch.bfloat16 and any(word in name for word in WIDENED):
            operands = [x.float() if x.is_floating_point() else x for x in tensors]
        try:
            wanted = results_and_gradients(reference, operands, differentiates)
        except (RuntimeError, NotImplementedError):
            wanted = results_and_gradients(reference, operands, differentiates := False)
        try:
            got = compiled_outcome(function, tensors, differentiates)
        except Lacking as error:
            reason = str(error)
            continue
        except UNTRACEABLE:
            reason = "PyTorch cannot trace it"
            continue
        tolerance = TOLERANCES[dtype]
        torch.testing.assert_close(
            got, wanted, equal_nan=True, rtol=tolerance, atol=tolerance, check_dtype=not widens
        )
        compared += 1
    if reason or not compared:
        pytest.skip(reason or "it has no sample to compare")

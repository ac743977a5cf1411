"""A new tensor function needs a conformance case, a Python form and a comparison with PyTorch."""

import re
from pathlib import Path

import kiln

ROOT = Path(__file__).parents[2]


def code_in(*patterns):
    text = "\n".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def functions():
    names = set(
        re.findall(r"^(?!typedef)\w[\w ]* \*?kiln_(\w+)\(", code_in("include/kiln/tensor/*.h"), re.MULTILINE)
    )
    assert {"add", "backend_sync", "tensor_shape"} < names
    return names


def test_each_function_has_a_conformance_case(symbols):
    assert {f"kiln_{name}" for name in functions()} - symbols("libkiln_conformance.so") == set()


def test_each_function_is_bound_in_python(symbols):
    # Python counts references itself, and its numbers have one way in.
    left_out = {"scope_begin", "scope_end", "scalar", "scalar_int", "tensor_backend"}
    assert {f"kiln_{name}" for name in functions() - left_out} - symbols("python/kiln/_kiln.abi3.so") == set()


def test_each_binding_has_a_python_form():
    bound = {name for ops in (kiln._kiln.ops, kiln._kiln.tuple_ops) for name in vars(ops) if name[0] != "_"}
    assert bound - set(re.findall(r"ops\.(\w+)", code_in("python/kiln/*.py"))) == set()


def test_each_python_op_is_compared_with_pytorch():
    no_peer = {"compile", "default_backend", "devices", "evaluate", "load"}
    no_peer |= {"memory_usage", "profile", "set_memory_limit", "trim"}
    public = {name: op for name, op in vars(kiln).items() if name[0] != "_"}
    ops = {name for name, op in public.items() if callable(op) and not isinstance(op, type)} - no_peer
    words = set(re.findall(r"\w+", code_in("tests/peers/*.py")))
    assert {name for name in ops if re.sub(r"[123]d$", "", name) not in words and name not in words} == set()

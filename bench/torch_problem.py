"""What frameworks.py measures: a kernel's arguments, the check of its result, and its peers in PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import kiln

KERNELS = Path(__file__).resolve().parent.parent / "examples" / "kernels"

Result: TypeAlias = Tensor | Sequence[Tensor] | Sequence[kiln.Tensor]

Run = Callable[[], Result | None]
"""Returns its result, or None if that is in the problem's outputs."""

Peers = dict[str, list[Run]]
"""Each peer's variants, of which the fastest counts."""


@dataclass
class Problem:
    inputs: list[Tensor]
    outputs: list[Tensor]
    verify: Callable[..., None]
    """Takes a tensor for each output, and raises ArithmeticError unless they are right."""
    peers: Peers
    scalars: Sequence[float] = ()
    flops: float = 0
    """0 where memory is the bound."""
    initial: float = torch.nan
    """What the outputs hold before a run that is verified."""
    launch: Callable[..., Result | None] | None = None
    """Takes the arguments, and replaces the launch of the operation's one kernel."""

    @property
    def arguments(self) -> list[Tensor | float]:
        return [*self.inputs, *self.outputs, *self.scalars]


@dataclass(frozen=True)
class Data:
    """Makes tensors on a row's device, by default of the row's type."""

    dtype: torch.dtype
    device: str

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, dtype=self.dtype, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, dtype=self.dtype, device=self.device)

    def integers(self, end: int, *shape: int) -> Tensor:
        return torch.randint(end, shape, device=self.device)

    def empty(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        return torch.empty(shape, dtype=dtype or self.dtype, device=self.device)


def op_problem(
    op: Callable[..., kiln.Tensor | Sequence[kiln.Tensor]],
    inputs: list[Tensor],
    verify: Callable[..., None],
    peers: Peers,
    flops: float = 0,
) -> Problem:
    """Kiln's side is a tensor op. Like its peers, it allocates its results in each run."""
    operands = [kiln.from_dlpack(each, assume_unchanged=True) for each in inputs]

    def run(*_: object) -> Sequence[kiln.Tensor]:
        result = op(*operands)
        results = [result] if isinstance(result, kiln.Tensor) else result
        kiln.evaluate(*results)
        return results

    outputs = [torch.from_dlpack(each, copy=True) for each in run()]  # These only give the results' bytes.
    return Problem(inputs, outputs, verify, peers, flops=flops, initial=0, launch=run)


def load_kernels(operation: str) -> list[kiln.Kernel]:
    return list(vars(kiln.load(KERNELS / f"{operation}.kiln")).values())


def widen(tensor: Tensor) -> Tensor:
    """To the precision of a reference."""
    return tensor.to(torch.float64 if tensor.dtype == torch.float32 else torch.float32)


def assert_close(result: Tensor, reference: Tensor) -> None:
    """The tolerance is that of the type which was widened to the reference's."""
    tolerance = 1e-4 if reference.dtype == torch.float64 else 2e-2
    # Rows differ in scale, as in causal attention.
    typical = reference.square().mean(-1, keepdim=True).sqrt().maximum(reference.square().mean().sqrt())
    wrong = ~((result - reference).abs() <= tolerance * (reference.abs() + 2 * typical))
    if wrong.any():
        raise ArithmeticError(f"wrong result in {int(wrong.sum())} of {wrong.numel()} elements")


def close_to(*references: Tensor) -> Callable[..., None]:
    def verify(*results: Tensor) -> None:
        for result, reference in zip(results, references, strict=True):
            assert_close(result, reference)

    return verify


def eager_and_compiled(formulas: Sequence[Callable[..., Result]], *inputs: Tensor) -> Peers:
    return {
        "PyTorch": [partial(formula, *inputs) for formula in formulas],
        "torch.compile": [partial(torch.compile(formula, dynamic=False), *inputs) for formula in formulas],
    }


def on_backend(backend: SDPBackend, run: Run) -> Result | None:
    with sdpa_kernel(backend):
        return run()


def attention_peers(device: str, *runs: Run, name: str = "PyTorch") -> Peers:
    """Runs of scaled_dot_product_attention, on the back end that it picks and on a GPU's fastest two."""
    if device == "cpu":
        return {name: list(runs)}
    return {
        name: [*runs, *(partial(on_backend, SDPBackend.FLASH_ATTENTION, run) for run in runs)],
        "cuDNN": [partial(on_backend, SDPBackend.CUDNN_ATTENTION, run) for run in runs],
    }

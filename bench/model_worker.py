"""One model on one back end, in a process of its own, which models.py drives."""

import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torch_models import TASKS, Maker, Task


@dataclass(frozen=True)
class Subject:
    name: str
    device: str
    task: Task
    forward: Callable[..., Tensor]

    def step(self) -> Tensor:
        if not self.task.trains:
            with torch.no_grad():
                return self.forward(*self.task.inputs)
        self.task.module.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, enabled=self.task.autocasts):
            loss = self.forward(*self.task.inputs)
        loss.backward()
        return loss

    def seconds(self, calls: int) -> float:
        """Of one call, in a run of so many."""
        self.task.reset()
        self.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            self.step()
        self.synchronize()
        return (time.perf_counter() - start) / calls

    def synchronize(self) -> None:
        if self.device != "cpu":
            torch.cuda.synchronize()

    def outcome(self) -> Tensor:
        """The result, or all of the gradients."""
        self.task.reset()
        result = self.step()
        gradients = [each.grad.flatten() for each in self.task.module.parameters() if each.grad is not None]
        return (torch.cat(gradients) if self.task.trains else result).double()


subject: Subject


def peers_for(name: str, device: str) -> list[str]:
    """ONNX has no form of a cache that is updated in place, nor of training."""
    is_exported = device == "cpu" and not name.endswith(("decode", "training"))
    return ["Kiln", "Inductor", *["ONNX Runtime"] * is_exported]


def make_task(name: str, device: str, is_exact: bool = False) -> Task:
    torch.manual_seed(0)
    return TASKS[name](Maker(device, is_exact))


def onnx_session(task: Task, folder: str) -> Callable[..., Tensor]:
    import onnxruntime

    path = f"{folder}/model.onnx"
    torch.onnx.export(task.module, task.inputs, path, verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options)
    names = [each.name for each in session.get_inputs()]
    return lambda *inputs: torch.from_numpy(
        session.run(None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)})[0]
    )


def compiled(task: Task, peer: str, device: str, folder: str) -> Any:
    if peer == "Inductor":
        return torch.compile(task.module, mode=None if device == "cpu" else "reduce-overhead")
    if peer == "ONNX Runtime":
        return onnx_session(task, folder)
    import kiln.pytorch

    return torch.compile(task.module, backend=kiln.pytorch.backend, options={"fallback": False})


def start(name: str, peer: str, device: str, caches: str) -> float:
    """Gives the seconds of the first call."""
    global subject
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for variable in ["KILN_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"]:
        os.environ[variable] = f"{caches}/{variable}"
    os.environ.update(CUDA_CACHE_DISABLE="1", TMPDIR=caches)
    tempfile.tempdir = caches
    if device != "cpu":
        torch.cuda.set_device(device)
    task = make_task(name, device)
    began = time.perf_counter()
    subject = Subject(name, device, task, compiled(task, peer, device, caches))
    subject.seconds(1)
    seconds = time.perf_counter() - began
    subject.seconds(4)
    return seconds


def sample() -> float:
    time.sleep(0.1 if subject.device == "cpu" else 0)  # until the last back end's threads stop spinning
    once = subject.seconds(1)
    return subject.seconds(max(1, min(round(0.1 / once), 30)))


def peak_bytes() -> int:
    if subject.device == "cpu":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss << 10
    kiln = sys.modules.get("kiln")
    return int(torch.cuda.max_memory_reserved() + (kiln.memory_usage(subject.device).peak if kiln else 0))


def check() -> None:
    torch.backends.cudnn.allow_tf32 = False
    name, device, task = subject.name, subject.device, subject.task
    exact = make_task(name, device, is_exact=True)
    reference = Subject(name, device, exact, exact.module).outcome()
    own, eager = (
        float((each.outcome() - reference).norm() / reference.norm())
        for each in (subject, Subject(name, device, task, task.module))
    )
    if not own <= 2 * eager + 1e-5:
        raise ArithmeticError(f"Kiln's relative error is {own:.2g}, and eager mode's is {eager:.2g}")

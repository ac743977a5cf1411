"""Checks and times Kiln, PyTorch, torch.compile and Triton on one problem, by kiln-bench's method."""

import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor

from torch_operations import FORMULAS, make_operation
from torch_problem import Data, Peers, Problem, Run, load_kernels
from workloads import attention_problems, held_out_problems, op_problems, problems

TYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}

Outcomes = dict[str, float | str]
"""Each implementation's seconds, or why it has none."""


def make_problem(name: str, device: str) -> Problem:
    """From a row's name, such as "matmul f32 512x512x512"."""
    operation, type_name, text = name.split()
    data, sizes = Data(TYPES[type_name], device), [int(size) for size in text.split("x")]
    torch.manual_seed(0)
    if operation in FORMULAS:
        return make_operation(operation, data, sizes)
    modules = problems, held_out_problems, op_problems, attention_problems
    make: Callable[..., Problem] = next(vars(each)[operation] for each in modules if operation in vars(each))
    return make(data, *sizes)


def synchronize(problem: Problem) -> None:
    if problem.outputs[0].is_cuda:
        torch.cuda.synchronize()


def check(problem: Problem, run: Run) -> float:
    """Raises unless the run gives the right result. Returns the seconds that it took."""
    for output in problem.outputs:
        output.fill_(problem.initial)
    synchronize(problem)
    start = time.perf_counter()
    result = run()
    synchronize(problem)
    seconds = time.perf_counter() - start
    results = problem.outputs if result is None else [result] if torch.is_tensor(result) else result
    problem.verify(*(each if torch.is_tensor(each) else torch.from_dlpack(each) for each in results))
    return seconds


@cache
def flush_buffer() -> Tensor:
    return torch.empty(1 << 28, dtype=torch.int32, device="cuda")


def time_on_gpu(run: Run) -> float:
    start, stop = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    # The device waits until the host has enqueued the whole run, so that, as in a CUDA graph, no launch
    # leaves it idle. Then it evicts its L2 cache.
    torch.cuda._sleep(10**6)
    flush_buffer().zero_()
    start.record()
    run()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) * 1e-3


def time_on_cpu(run: Run) -> float:
    time.sleep(0.02)  # until the last implementation's threads stop spinning
    run()
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < 0.015:
        run()
        count += 1
    return elapsed / count


def time_on_host(problem: Problem, run: Run) -> float:
    """The caller's time in one call, in a batch that a GPU's queue takes without blocking."""
    start = time.perf_counter()
    for _ in range(256):
        run()
    seconds = time.perf_counter() - start
    synchronize(problem)
    return seconds / 256


def time_in_alternation(runs: list[Run], timer: Callable[[Run], float], seconds: float) -> list[float]:
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < 3 or (len(rounds) < 101 and time.perf_counter() < deadline):
        rounds.append([timer(run) for run in runs])
    return [statistics.median(samples) for samples in zip(*rounds, strict=True)]


def triton_runs(operation: str, problem: Problem) -> list[Run]:
    import triton_kernels  # PyTorch's CPU builds come without Triton
    from workloads import held_out_twins, triton_twins  # noqa: F401 (the import enters its launchers)

    launchers = (triton_kernels.LAUNCHERS | triton_twins.LAUNCHERS).get(operation, [])
    return [partial(launcher, *problem.arguments) for launcher in launchers]


def implementations(operation: str, problem: Problem) -> Peers:
    """The variants in which Kiln and each peer can solve the problem."""
    launch = problem.launch or load_kernels(operation)[0]
    variants: Peers = {"Kiln": [partial(launch, *problem.arguments)], **problem.peers}
    if problem.outputs[0].is_cuda and (runs := triton_runs(operation, problem)):
        variants["Triton"] = runs
    return variants


def describe_failure(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def compare(operation: str, problem: Problem, timer: Callable[[Run], float]) -> Outcomes:
    outcomes: Outcomes = {}
    best: dict[str, Run] = {}
    for name, runs in implementations(operation, problem).items():
        working = []
        for run in runs:
            try:
                check(problem, run)
                working.append(run)
            except Exception as error:
                outcomes[name] = describe_failure(error)
        if working:
            trials = time_in_alternation(working, timer, 0.1) if len(working) > 1 else [0.0]
            best[name] = working[trials.index(min(trials))]
    outcomes.update(zip(best, time_in_alternation(list(best.values()), timer, 1), strict=True))
    return outcomes


def first_calls(operation: str, problem: Problem, device: str) -> Outcomes:
    """The first call of each implementation's first variant, after it has compiled one other kernel."""
    warm_up_variants = implementations("add", make_problem("add f32 40", device))
    outcomes: Outcomes = {}
    for name, runs in implementations(operation, problem).items():
        if name != "PyTorch":
            try:
                warm_up_variants[name][0]()
                outcomes[name] = check(problem, runs[0])
            except Exception as error:
                outcomes[name] = describe_failure(error)
    return outcomes


def first_tuned_calls(operation: str, problem: Problem, device: str) -> Outcomes:
    """Beside torch.compile's first call, although for a matmul that only calls PyTorch's library."""
    outcomes = first_calls(operation, problem, device)
    torch.compile(torch.neg)(problem.inputs[0])
    compiled = torch.compile(FORMULAS[operation], dynamic=False)
    outcomes["torch.compile"] = check(problem, partial(compiled, *problem.inputs))
    return outcomes


def measure(kind: str, workload: str, device: str) -> tuple[Outcomes, float, float]:
    """Returns the outcomes, then the operations and the bytes of one run, of which at most one is not 0."""
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    if device != "cpu":
        torch.cuda.set_device(device)
    operation, problem = workload.split()[0], make_problem(workload, device)
    if kind == "compile":
        return first_calls(operation, problem, device), 0, 0
    if kind == "tune":
        return first_tuned_calls(operation, problem, device), 0, 0
    if kind == "launch":
        return compare(operation, problem, partial(time_on_host, problem)), 0, 0
    outcomes = compare(operation, problem, time_on_cpu if device == "cpu" else time_on_gpu)
    size = sum(tensor.nbytes for tensor in [*problem.inputs, *problem.outputs])
    return outcomes, problem.flops, 0 if problem.flops else size

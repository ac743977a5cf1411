#!/usr/bin/env python3
"""Times GPT-2's prefill and decoding at batch 1, beside PyTorch eager and torch.compile."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Figures = dict[str, float]

# Of the logits, beside PyTorch's in f32: see gpt2_torch.relative_error.
TOLERANCES = {"f32": 1e-3, "bf16": 0.25, "int8": 0.25}

# PyTorch's allocator would otherwise spend its time on page faults. These are read when a process starts.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


class Kiln:
    """A process of gpt2.c, with the allocator's defaults."""

    def __init__(self, options: argparse.Namespace, type_name: str):
        arguments = [options.model, options.device, type_name, str(options.prompt), str(options.steps)]
        self.process = subprocess.Popen(
            [options.build.resolve() / "kiln-bench-gpt2", *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={name: value for name, value in os.environ.items() if name not in KEEP_PAGES},
        )

    def ask(self, command: str) -> Figures:
        assert self.process.stdin and self.process.stdout
        print(command, file=self.process.stdin, flush=True)
        reply: Figures = json.loads(self.process.stdout.readline() or sys.exit("gpt2.py: Kiln failed"))
        return reply

    def finish(self) -> Figures:
        memory = self.ask("memory")
        self.process.communicate()
        return memory


def race(contenders: dict[str, Callable[[], Figures]], rounds: int) -> dict[str, Figures]:
    times: dict[str, list[Figures]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, run in contenders.items():
            time.sleep(0.05)  # until the last contender's threads stop spinning
            times[name].append(run())
    return {
        name: {phase: statistics.median(run[phase] for run in runs) for phase in runs[0]}
        for name, runs in times.items()
    }


def print_times(medians: dict[str, Figures]) -> None:
    for phase, own in medians["Kiln"].items():
        peers = [
            f"{name}: {times[phase] * 1e3:.2f} ms ({times[phase] / own:.2f}x)"
            for name, times in medians.items()
            if name != "Kiln"
        ]
        print(f"  {phase:8} Kiln: {own * 1e3:.2f} ms", *peers, sep="   ")


def print_memory(warm: Figures, cold: Figures, device: str) -> None:
    model = warm["weights"] + warm["cache"]
    peaks = {"the pool's peak": warm["pool"], "held by the pool": warm["reserved"]}
    if device == "cpu":
        peaks |= {"peak resident": warm["resident"], "in the first process": cold["resident"]}
    print(
        f"  memory   weights {warm['weights'] * 1e-6:.0f} MB + KV cache {warm['cache'] * 1e-6:.0f} MB",
        *(f"{name}: {size * 1e-6:.0f} MB ({size / model:.2f}x)" for name, size in peaks.items()),
        sep="   ",
    )


def measure(options: argparse.Namespace, type_name: str, folder: Path) -> None:
    import gpt2_torch

    def peer(peer_type: str, compiles: bool) -> gpt2_torch.Contender:
        contender = gpt2_torch.Contender(
            options.model, options.device, peer_type, options.prompt, options.steps, compiles
        )
        contender.time()
        return contender

    print(f"{type_name}{', beside PyTorch in f32' if type_name == 'int8' else ''}")
    start, first = time.perf_counter(), Kiln(options, type_name)
    first.ask("time")
    cold = first.finish()
    print(f"  the first process, which compiles and tunes, takes {time.perf_counter() - start:.1f} s")

    kiln, reference = Kiln(options, type_name), peer("f32", compiles=False)
    kiln.ask(f"logits {folder / 'logits'}")
    peers = {"PyTorch": peer(type_name, compiles=False) if type_name == "bf16" else reference}
    if not options.no_compile:
        try:
            peers["torch.compile"] = peer(type_name, compiles=True)
        except Exception as error:
            print(f"  torch.compile FAILED: {error!r:.300}")
    logits = {"Kiln": gpt2_torch.read_logits(folder / "logits")} | {
        name: peers[name].logits for name in peers
    }
    errors = {name: gpt2_torch.relative_error(values, reference.logits) for name, values in logits.items()}
    print("  error   ", "   ".join(f"{name}: {error:.1e}" for name, error in errors.items()))
    if not all(error <= TOLERANCES[type_name] for error in errors.values()):
        sys.exit("gpt2.py: some logits are wrong, so nothing is timed")

    contenders = {"Kiln": lambda: kiln.ask("time")} | {name: peers[name].time for name in peers}
    print_times(race(contenders, options.rounds))
    if options.profile:
        kiln.ask("profile")
    print_memory(kiln.finish(), cold, options.device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="a GPT-2's folder; by default, 124M random weights")
    parser.add_argument("--device", default="cpu", help="cpu (default) or cuda:N")
    parser.add_argument(
        "--type", nargs="+", choices=TOLERANCES, help="f32 on a CPU and else bf16, by default"
    )
    parser.add_argument("--prompt", type=int, default=512, help="tokens in the prefill")
    parser.add_argument("--steps", type=int, default=64, help="tokens decoded after it")
    parser.add_argument("--rounds", type=int, default=5, help="turns of each contender")
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which takes minutes"
    )
    parser.add_argument("--profile", action="store_true", help="also print what each of Kiln's kernels takes")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parent.parent / "build")
    options = parser.parse_args()
    if not (options.build / "kiln-bench-gpt2").exists():
        parser.error(f"{options.build} has no kiln-bench-gpt2; run ./dev build, or pass --build")
    if min(options.prompt, options.steps, options.rounds) < 1:
        parser.error("--prompt, --steps and --rounds must be positive")
    if not KEEP_PAGES.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, "-u", *sys.argv], os.environ | KEEP_PAGES)
    try:
        import gpt2_torch
    except ModuleNotFoundError as error:
        parser.error(f"{error.name} is not installed for {sys.executable}")

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ.setdefault("KILN_CACHE_DIR", str(folder / "cache"))
        if not options.model:
            options.model = folder / "model"
            gpt2_torch.save_random_model(options.model)
        print(f"GPT-2 on {options.device}: a prefill of {options.prompt} tokens, then {options.steps} singly")
        for type_name in options.type or ["f32" if options.device == "cpu" else "bf16"]:
            measure(options, type_name, folder)


if __name__ == "__main__":
    main()

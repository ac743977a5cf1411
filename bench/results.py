"""The JSON that every timing program prints, and what can be done with it without knowing the rows.

A results file holds one report, or a list of them that `report.py record` made on one machine. A figure that
does not apply, or is not known, is left out.
"""

import json
import math
import statistics
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from shlex import join
from typing import Any, NamedTuple, Required, TypedDict, cast

ROOT = Path(__file__).resolve().parent.parent


class Timing(TypedDict, total=False):
    name: Required[str]
    seconds: float
    """The median time of one run."""
    gflops: float
    gbytes: float
    """GB/s, counting each input and output once."""
    first_launch_seconds: float
    """With every cache cold, so with compiling and autotuning."""
    peak_bytes: float


class Peer(Timing, total=False):
    speedup: float
    """Kiln's speed over this peer's."""
    note: str
    """Why it has no time."""


class Row(Timing, total=False):
    """Kiln's figures for one workload, or those of one of the machine's ceilings."""

    of_ceiling: float
    of_fastest_peer: float
    memory_ratio: float
    """A model's peak memory over the size of its weights and its KV cache."""
    choice: str
    """The configuration that autotuning chose."""
    error: str
    peers: list[Peer]
    methods: list[Peer]
    """Of a ceiling, whose own figures are those of its fastest method."""


class Report(TypedDict, total=False):
    """What one command measured, with all that is needed to repeat it."""

    suite: str
    """The name that suites.py has for the command, in a recorded file."""
    command: str
    environment: dict[str, str]
    """The variables that were set, of those that change a speed."""
    commit: str
    clean: bool
    """Whether the sources that were built had no uncommitted change."""
    transcribed: bool
    """The command and the rounded figures were copied from the manual, and `commit` added them there."""
    date: str
    device: Required[str]
    model: str
    host: str
    versions: dict[str, str]
    """Of the peers."""
    method: str
    runs: int
    """Each figure is the median of this many runs of the command; 1 if it is left out."""
    rows: Required[list[Row]]


class ResultsError(Exception):
    """Results cannot be had, or do not say what is asked of them."""


def parse(text: bytes, origin: object) -> list[Report]:
    try:
        content = json.loads(text.decode(errors="replace"))  # C may cut a message inside a character
    except ValueError as error:
        raise ResultsError(f"{origin} is not JSON: {error}") from None
    reports = content if isinstance(content, list) else [content]
    if not reports or not all(isinstance(each, dict) and {"device", "rows"} <= set(each) for each in reports):
        raise ResultsError(f"{origin} holds no benchmark results")
    return reports


def load(path: Path) -> list[Report]:
    return parse(path.read_bytes(), path)


def dumps(report: Report) -> str:
    """With a line for each row, so that a diff shows which rows changed."""
    fields = [f" {json.dumps(key)}: {json.dumps(value)},\n" for key, value in report.items() if key != "rows"]
    rows = ",\n".join(f"  {json.dumps(row)}" for row in report["rows"])
    return f'{{\n{"".join(fields)} "rows": [\n{rows}\n ]\n}}'


def save(path: Path, reports: Iterable[Report]) -> None:
    path.write_text("[" + ",\n".join(map(dumps, reports)) + "]\n")


def run(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None, quiet: bool = False
) -> Report:
    """The report that a timing program prints. It exits with 1 if a row failed, and the report says which.

    With `quiet`, its standard error is shown only if it gives no report.
    """
    errors = subprocess.PIPE if quiet else None
    process = subprocess.run(command, stdout=subprocess.PIPE, stderr=errors, env=environment, check=False)
    if not process.stdout:
        sys.stderr.buffer.write(process.stderr or b"")
        raise ResultsError(f"{join(map(str, command))} exited with {process.returncode}, and gave no results")
    return parse(process.stdout, f"the output of {command[0]}")[0]


def begin_report(build: Path, device: str, method: str, *arguments: str) -> Report:
    """The running script's report, with the commit, the machine and the rows that kiln-bench gives."""
    report = run([build / "kiln-bench", "--device", device, "--json", *arguments])
    report["command"] = join([f"bench/{Path(sys.argv[0]).name}", *sys.argv[1:]])
    report["method"] = method
    return report


def package_versions(**packages: str) -> dict[str, str]:
    """From each peer's name and its Python package's, for those that are installed."""
    installed = {
        name: next(iter(metadata.distributions(name=package)), None) for name, package in packages.items()
    }
    return {name: found.version for name, found in installed.items() if found}


def rounded(figure: float) -> float:
    return float(f"{figure:.6g}")


def median(figures: Sequence[float]) -> float:
    """Between two middle values it takes the geometric mean, so that a time and its rate still agree."""
    return math.sqrt(statistics.median_low(figures) * statistics.median_high(figures))


def median_entry(entries: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Merges the same row, or the same peer, of several runs. An error in any run is kept."""
    merged: dict[str, Any] = {}
    for key in dict.fromkeys(key for entry in entries for key in entry):
        values = [entry[key] for entry in entries if key in entry]
        if isinstance(values[0], list):
            merged[key] = median_by_name(values)
        elif isinstance(values[0], str):
            merged[key] = statistics.mode(values)
        else:
            merged[key] = rounded(median(values))
    return merged


def median_by_name(runs: Iterable[Iterable[Mapping[str, Any]]]) -> list[dict[str, Any]]:
    by_name: dict[str, list[Mapping[str, Any]]] = {}
    for entries in runs:
        for entry in entries:
            by_name.setdefault(entry["name"], []).append(entry)
    return [median_entry(entries) for entries in by_name.values()]


def median_report(runs: Sequence[Report]) -> Report:
    """Each figure is its own median, so a ratio need not be the quotient of the speeds beside it."""
    merged = runs[0].copy()
    merged["runs"] = len(runs)
    merged["rows"] = cast(list[Row], median_by_name(report["rows"] for report in runs))
    return merged


class Summary(NamedTuple):
    """Of some rows' ratios to their fastest peers."""

    mean: float
    """The geometric mean."""
    least: float
    worst: str
    """The name of the row that has the least."""


def summarize(rows: Sequence[Row]) -> Summary | None:
    """None unless every row has a ratio, since leaving out a row that failed would flatter the rest."""
    if not rows or not all("of_fastest_peer" in row and "error" not in row for row in rows):
        return None
    ratios = {row["name"]: row["of_fastest_peer"] for row in rows}
    worst = min(ratios, key=ratios.__getitem__)
    return Summary(statistics.geometric_mean(ratios.values()), ratios[worst], worst)


MODEL_RATIOS = ["Speed over Inductor's", "Over ONNX Runtime's", "First call, times sooner", "Peak memory"]


def model_ratios(row: Row) -> dict[str, float]:
    """Those of MODEL_RATIOS that a row of models.py has. The last two are beside Inductor too."""
    if "peers" not in row:
        return {}
    inductor, *others = row["peers"]
    ratios = [
        inductor["speedup"],
        others[0]["speedup"] if others else 0,
        inductor["first_launch_seconds"] / row["first_launch_seconds"],
        row["peak_bytes"] / inductor["peak_bytes"],
    ]
    return {heading: ratio for heading, ratio in zip(MODEL_RATIOS, ratios, strict=True) if ratio}


def is_ceiling(row: Row) -> bool:
    return row["name"].endswith(" ceiling")


def format_seconds(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:g} {unit}"


def format_rate(rate: float) -> str:
    return f"{rate:.0f}" if rate >= 100 else f"{rate:.3g}"


def format_speed(timing: Timing) -> str:
    """A rate if the work is known, or else a time. It is empty if there is neither."""
    if "gflops" in timing:
        rate = timing["gflops"]
        return f"{format_rate(rate / 1000)} TFLOP/s" if rate >= 1e4 else f"{format_rate(rate)} GFLOP/s"
    if "gbytes" in timing:
        return f"{format_rate(timing['gbytes'])} GB/s"
    return format_seconds(timing["seconds"]) if "seconds" in timing else ""


def format_line(row: Row) -> str:
    """A row as a script shows it while it measures."""
    ratio = f"{row['of_fastest_peer']:.2f}x" if "of_fastest_peer" in row else ""
    own = f"FAILED: {row['error']}" if "error" in row else f"{format_speed(row):>15} {ratio:>8}"
    peers = [f"{peer['name']}: {format_speed(peer) or peer.get('note')}" for peer in row.get("peers", [])]
    return "  ".join([f"{row['name']:38} {own}", *peers]).rstrip()


def make_row(name: str, outcomes: Mapping[str, float | str], flops: float = 0, size: float = 0) -> Row:
    """From the seconds of Kiln and of each peer, or the reason that one has none, and the work of one run."""

    def timing(name: str, seconds: float) -> Peer:
        entry = Peer(name=name, seconds=rounded(seconds))
        if flops:
            entry["gflops"] = rounded(flops / seconds * 1e-9)
        elif size:
            entry["gbytes"] = rounded(size / seconds * 1e-9)
        return entry

    own = outcomes["Kiln"]
    if isinstance(own, str):
        return Row(name=name, error=own)
    row, peers = cast(Row, timing(name, own)), []
    for peer, outcome in outcomes.items():
        if isinstance(outcome, str):
            peers.append(Peer(name=peer, note=outcome))
        elif peer != "Kiln":
            peers.append(timing(peer, outcome))
            peers[-1]["speedup"] = rounded(outcome / own)
    if speedups := [peer["speedup"] for peer in peers if "speedup" in peer]:
        row["of_fastest_peer"] = min(speedups)
    row["peers"] = peers
    return row

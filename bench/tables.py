"""The tables of docs/performance.md.

A line such as `<!-- matmul on cpu -->` in the page names a table and a kind of device. All that follows it,
up to `<!-- end -->`, is replaced by that table for each machine of the kind that has the figures.
"""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import results
from results import Report, ResultsError, Row, format_seconds, format_speed

Grid = list[list[str]]
"""The headings, then a list of cells for each row. The first cell names the row."""


class Machine:
    """A recorded file. It notes which reports a table reads, since the table's caption describes those."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self.reports = {report.get("suite", ""): report for report in results.load(path)}
        self.kind = "cpu" if next(iter(self.reports.values()))["device"] == "cpu" else "gpu"
        self.used: dict[str, Report] = {}

    def rows(self, suite: str, pattern: str = "") -> list[Row]:
        """The suite's rows whose names start with a match of the pattern."""
        if suite not in self.reports:
            return []
        rows = [row for row in self.reports[suite]["rows"] if re.match(pattern, row["name"])]
        if rows:
            self.used[suite] = self.reports[suite]
        return rows

    def row(self, suite: str, name: str) -> Row:
        """A row with no figures, if there is no such row."""
        return next(iter(self.rows(suite, f"{re.escape(name)}$")), Row(name=name))

    def thread_counts(self, *suites: str) -> list[int]:
        parts = (name.partition("@") for name in self.reports)
        return sorted({int(threads) for suite, _, threads in parts if threads and suite in suites})


def speed(row: Row) -> str:
    return "failed" if "error" in row else format_speed(row)


def ratio(row: Row) -> str:
    return f"{row['of_fastest_peer']:.2f}" if "of_fastest_peer" in row else ""


def share(row: Row) -> str:
    return f"{row['of_ceiling']:.0%}" if "of_ceiling" in row else ""


def fastest_peer(row: Row) -> str:
    timed = [peer for peer in row.get("peers", []) if format_speed(peer)]
    timed.sort(key=lambda peer: peer.get("seconds", 0))
    return f"{timed[0]['name']}: {format_speed(timed[0])}" if timed else ""


def all_peers(row: Row) -> str:
    return "; ".join(
        f"{peer['name']}: {format_speed(peer)}" for peer in row.get("peers", []) if format_speed(peer)
    )


def speed_grid(rows: Iterable[Row]) -> Grid:
    headings = ["", "Kiln", "Share of ceiling", "Fastest peer", "Ratio"]
    return [headings, *([row["name"], speed(row), share(row), fastest_peer(row), ratio(row)] for row in rows)]


def geometric_mean(rows: Sequence[Row]) -> str:
    summary = results.summarize(rows)
    return f"{summary.mean:.2f}" if summary else ""


def worst(rows: Sequence[Row]) -> str:
    """A row that failed is worse than any ratio."""
    if failed := [row["name"] for row in rows if "error" in row]:
        return f"failed: {failed[0]}"
    summary = results.summarize(rows)
    return f"{summary.least:.2f}: {summary.worst}" if summary else ""


COMPUTE_BOUND = "matmul|attention|conv2d"
MEMORY_BOUND = "softmax|layer_norm|bias_gelu|scale_bias_gelu|column_sum|transpose"


def matmul_table(machine: Machine) -> Grid:
    rows = machine.rows("kernels", f"FMA ceiling|{COMPUTE_BOUND}")
    rows += machine.rows("narrow", "matmul") + machine.rows("i8", "matmul")

    def variants(row: Row) -> list[Row]:
        return [machine.row("transposed", f"{row['name']} B^T"), machine.row("avx2", row["name"])]

    headings, *lines = speed_grid(rows)
    lines = [[*line, *map(ratio, variants(row))] for line, row in zip(lines, rows, strict=True)]
    if machine.kind == "cpu":
        standard = machine.rows("kernels", "matmul f32")
        columns = zip(*([row, *variants(row)] for row in standard), strict=True)
        means = [geometric_mean(column) for column in columns] or [""] * 3
        lines.append(["Geometric mean of the standard `f32` matmuls", "", "", "", *means])
    return [[*headings, "Bᵀ", "AVX2"], *lines]


def workloads_table(machine: Machine, suite: str) -> Grid:
    rows = [row for row in machine.rows(suite) if not results.is_ceiling(row)]
    endings = [["Geometric mean", "", "", "", geometric_mean(rows)], ["Worst", "", "", "", worst(rows)]]
    return speed_grid(rows) + endings


LAYOUTS = {"A B": "", "A Bᵀ": " B^T", "Aᵀ B": " A^T", "Aᵀ Bᵀ": " A^T B^T"}


def random_table(machine: Machine) -> Grid:
    grid = [["", "Matmuls", "Geometric mean", "Worst"]]
    patterns = {layout: rf"matmul \w+ \w+{re.escape(suffix)}$" for layout, suffix in LAYOUTS.items()}
    for suite, target in {"random": "", "random-avx2": ", AVX2"}.items():
        for layout, pattern in (patterns | {"All layouts": "matmul"}).items():
            if rows := machine.rows(suite, pattern):
                grid.append([layout + target, str(len(rows)), geometric_mean(rows), worst(rows)])
    return grid


def first_launch_table(machine: Machine) -> Grid:
    rows = [row for row in machine.rows("kernels", COMPUTE_BOUND) if "first_launch_seconds" in row]
    lines = [[row["name"], format_seconds(row["first_launch_seconds"])] for row in rows]
    measured = {row["name"].split()[0] for row in rows}
    missing = [[name, "not measured"] for name in COMPUTE_BOUND.split("|") if lines and name not in measured]
    return [["", "First launch, with autotuning"], *lines, *missing]


def latency_table(machine: Machine) -> Grid:
    """Both programs time the first compilations. Those from Python have peers, so they are the ones shown."""
    pattern = "compile|launch|first|new process"
    rows: dict[str, Row] = {}
    for row in machine.rows("frameworks", pattern) + machine.rows("kernels", pattern):
        rows.setdefault(row["name"], row)
    return [["", "Kiln", "Beside it"], *([name, speed(row), all_peers(row)] for name, row in rows.items())]


def threads_table(machine: Machine) -> Grid:
    patterns = {"kernels": r"matmul \w+ 2048", "i8": "matmul", "frameworks": "attention"}
    counts = machine.thread_counts(*patterns)
    cells: dict[str, dict[int, str]] = {}
    for suite, pattern in patterns.items():
        for count in counts:
            for row in machine.rows(f"{suite}@{count}", pattern):
                cells.setdefault(row["name"], {})[count] = speed(row) + (ratio(row) and f" ({ratio(row)})")
    lines = [[name, *(line.get(count, "") for count in counts)] for name, line in cells.items()]
    return [["Threads", *map(str, counts)], *lines]


def gpt2_table(machine: Machine) -> Grid:
    grid = [["", "Kiln", "Over PyTorch eager", "Over torch.compile"]]
    threaded = {f"gpt2@{count}": f", {count} threads" for count in machine.thread_counts("gpt2")}
    for suite, suffix in ({"gpt2": ""} | threaded).items():
        for row in machine.rows(suite):
            own = f"{row['memory_ratio']:.2f}" if "memory_ratio" in row else speed(row)
            over = {
                peer["name"]: f"{peer['speedup']:.2f}" for peer in row.get("peers", []) if "speedup" in peer
            }
            grid.append([row["name"] + suffix, own, over.get("PyTorch", ""), over.get("torch.compile", "")])
    return grid


def models_table(machine: Machine) -> Grid:
    rows, headings = machine.rows("models"), results.MODEL_RATIOS
    ratios = [results.model_ratios(row) for row in rows]

    def cells(figures: dict[str, float]) -> list[str]:
        return [f"{figures[heading]:.2f}" if heading in figures else "" for heading in headings]

    lines = [
        [row["name"], speed(row), format_seconds(row["first_launch_seconds"]) if each else "", *cells(each)]
        for row, each in zip(rows, ratios, strict=True)
    ]
    columns = {heading: [each[heading] for each in ratios if heading in each] for heading in headings}
    means = {
        heading: statistics.geometric_mean(each) for heading, each in columns.items() if each and all(ratios)
    }
    return [["", "Kiln", "First call", *headings], *lines, ["Geometric mean", "", "", *cells(means)]]


TABLES: dict[str, Callable[[Machine], Grid]] = {
    "matmul": matmul_table,
    "unseen": lambda machine: speed_grid(machine.rows("unseen", "matmul")),
    "memory-bound": lambda machine: speed_grid(machine.rows("kernels", f"copy ceiling|{MEMORY_BOUND}")),
    "frameworks": lambda machine: speed_grid(machine.rows("frameworks", f"{COMPUTE_BOUND}|{MEMORY_BOUND}")),
    "workloads": lambda machine: workloads_table(machine, "workloads"),
    "held-out": lambda machine: workloads_table(machine, "held-out"),
    "ops": lambda machine: workloads_table(machine, "ops"),
    "random": random_table,
    "threads": threads_table,
    "first-launch": first_launch_table,
    "latency": latency_table,
    "tensors": lambda machine: speed_grid(machine.rows("kernels", "tensors:")),
    "gpt2": gpt2_table,
    "models": models_table,
}


def caption(machine: Machine) -> str:
    """Says where the figures that were just read come from, and refuses those of more than one commit."""
    reports = machine.used.values()
    origins = {(report.get("commit", "")[:7], report.get("transcribed", False)) for report in reports}
    suites = f"{machine.name}.json: {', '.join(machine.used)}"
    if len(origins) > 1:
        raise ResultsError(f"{suites} share a table, but come from different commits; record them together")
    if not all("commit" in report and report.get("clean", True) for report in reports):
        raise ResultsError(f"{suites} must be recorded from a build of a commit, with no changes")
    ((commit, is_transcribed),) = origins
    facts = [f"as published in commit {commit}" if is_transcribed else f"at commit {commit}"]
    if (runs := {report.get("runs", 1) for report in reports}) != {1}:
        facts.append(f"medians of {' or '.join(map(str, sorted(runs)))} runs")
    return f"**{machine.name}**, {', '.join(facts)}:"


def markdown(grid: Grid) -> str:
    """Leaves out the rows and the columns that have no figure. It is empty if none is left."""
    headings, *lines = grid
    lines = [line for line in lines if any(line[1:])]
    kept = [index for index in range(len(headings)) if any(line[index] for line in lines)]

    def join(cells: Sequence[str]) -> str:
        return "|" + "".join(f" {cells[i]} |".replace("  ", " ") for i in kept)

    escaped = [[re.sub(r"([|\\<*])", r"\\\1", cell) for cell in line] for line in lines]
    return "\n".join([join(headings), "|" + "---|" * len(kept), *map(join, escaped)]) if lines else ""


def table_block(machine: Machine, table: str) -> str:
    machine.used = {}
    text = markdown(TABLES[table](machine))
    return text and f"{caption(machine)}\n\n{text}"


CHARTS = {"chart": "kernels", "models-chart": "models"}
"""The suite that each marker draws."""


def chart_file(machine: Machine, suite: str) -> str:
    return f"{machine.name}.svg" if suite == "kernels" else f"{machine.name}-{suite}.svg"


def chart_block(machine: Machine, suite: str) -> str:
    machine.used = {}
    image = f"![The ratios of each {suite[:-1]} on {machine.name}](charts/{chart_file(machine, suite)})"
    return f"{caption(machine)}\n\n{image}" if machine.rows(suite) else ""


def machines_block(machines: Iterable[Machine]) -> str:
    grid = [["", "Device", "Host", "Peers", "Date"]]
    for machine in machines:
        reports = machine.reports.values()
        versions = [
            f"{name} {version}" for report in reports for name, version in report.get("versions", {}).items()
        ]
        plain = next(iter(reports))  # a later suite may restrict the device's features
        dates = sorted({report["date"] for report in reports if "date" in report})
        facts = [
            plain.get("model", ""),
            plain.get("host", ""),
            ", ".join(dict.fromkeys(versions)),
            ", ".join(dates),
        ]
        grid.append([machine.name, *facts])
    return markdown(grid)


def load_machines(folder: Path) -> list[Machine]:
    return [Machine(path) for path in sorted(folder.glob("*.json"))]


def fill_page(page: str, machines: Sequence[Machine]) -> str:
    def fill(match: re.Match[str]) -> str:
        name, _, kind = match["marker"].partition(" on ")
        if name not in ("machines", *CHARTS, *TABLES) or kind not in ("", "cpu", "gpu"):
            raise ResultsError(f"there is no table '{match['marker']}'")
        chosen = [machine for machine in machines if kind in ("", machine.kind)]
        if name == "machines":
            blocks = [machines_block(chosen)]
        else:
            blocks = [
                chart_block(each, CHARTS[name]) if name in CHARTS else table_block(each, name)
                for each in chosen
            ]
        return "\n\n".join([f"<!-- {match['marker']} -->", *filter(None, blocks), "<!-- end -->"])

    return re.sub(r"^<!-- (?P<marker>[^\n]+) -->$.*?^<!-- end -->$", fill, page, flags=re.M | re.S)

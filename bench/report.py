#!/usr/bin/env python3
"""Records benchmark results, compares them, and writes the manual's tables and charts from them.

Only `chart` and `docs` need matplotlib. The other commands need nothing but Python and a finished build.
"""

import argparse
import sys
from pathlib import Path

import results
import suites
import tables
from compare import compare
from results import ROOT, Report, ResultsError


def draw(report: Report) -> str:
    try:
        import charts
    except ModuleNotFoundError as error:
        raise ResultsError(
            f"a chart needs {error.name}, which is not installed for {sys.executable}"
        ) from None
    return charts.draw_svg(report)


def record(options: argparse.Namespace) -> bool:
    return suites.record(options.file, options.words, options.build, options.device, options.runs)


def compare_files(options: argparse.Namespace) -> bool:
    return compare(results.load(options.old), results.load(options.new), options.tolerance / 100)


def compare_builds(options: argparse.Namespace) -> bool:
    old, new = suites.run_in_alternation(
        [options.old, options.new], options.words, options.device, options.runs
    )
    return compare([old], [new], options.tolerance / 100)


def chart(options: argparse.Namespace) -> bool:
    sys.stdout.buffer.write(draw(results.load(options.file)[0]).encode())
    return True


def write_docs(options: argparse.Namespace) -> bool:
    page, folder = options.root / "docs/performance.md", options.root / "docs/charts"
    machines = tables.load_machines(options.root / "bench/results")
    text = tables.fill_page(page.read_text(), machines)
    drawn = {
        tables.chart_file(each, suite): draw(each.reports[suite])
        for each in machines
        for suite in tables.CHARTS.values()
        if each.rows(suite)
    }
    page.write_text(text)
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.svg"):
        stale.unlink()
    for name, svg in drawn.items():
        (folder / name).write_text(svg)
    return True


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    running, comparing = argparse.ArgumentParser(add_help=False), argparse.ArgumentParser(add_help=False)
    running.add_argument("--device", default="cpu", help="cpu (default) or cuda:N")
    running.add_argument(
        "--runs", type=positive, default=1, help="take each figure's median over so many runs"
    )
    comparing.add_argument("old", type=Path)
    comparing.add_argument("new", type=Path)
    comparing.add_argument(
        "--tolerance", type=float, default=2, help="the percentage that a row may lose (2)"
    )

    command = commands.add_parser("record", parents=[running], help="measure suites into a results file")
    command.add_argument(
        "file", type=Path, help="such as bench/results/MACHINE.json; its other suites are kept"
    )
    command.add_argument("words", nargs="*", metavar="SUITE[@THREADS]", help="all of them by default")
    command.add_argument("--build", type=Path, default=ROOT / "build")
    command.set_defaults(action=record)

    command = commands.add_parser(
        "compare", parents=[comparing], help="compare two results files, row by row"
    )
    command.set_defaults(action=compare_files)

    summary = "run two build folders' kiln-bench in alternation, and compare them"
    command = commands.add_parser("compare-builds", parents=[comparing, running], help=summary)
    command.add_argument("words", nargs="*", metavar="FILTER | OPERATION:SIZES", help="as for kiln-bench")
    command.set_defaults(action=compare_builds)

    command = commands.add_parser("chart", help="print the chart of a file's first report, as SVG")
    command.add_argument("file", type=Path)
    command.set_defaults(action=chart)

    command = commands.add_parser(
        "docs", help="write docs/performance.md's tables and charts from bench/results"
    )
    command.add_argument("--root", type=Path, default=ROOT, help="the checkout")
    command.set_defaults(action=write_docs)

    # argparse takes a command's words in one piece, so it leaves over those that follow an option.
    options, rest = parser.parse_known_args()
    if rest and ("words" not in options or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        options.words += rest
    return options


def main() -> int:
    """Exits with 0 on success, 1 if a row failed or lost speed, and 2 if the command could not be done."""
    options = parse_options()
    try:
        return 0 if options.action(options) else 1
    except (ResultsError, OSError) as error:
        print(f"report.py: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())

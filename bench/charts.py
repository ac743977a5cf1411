"""A report as a bar chart: kernels beside their fastest peers and the machine's ceilings, or models."""

import io
from collections.abc import Callable
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

from results import MODEL_RATIOS, Report, Row, model_ratios


@dataclass(frozen=True)
class Panel:
    heading: str
    ratio_of: Callable[[Row], float | None]
    label: str
    colour: str
    limit: float
    """Longer bars are cut here, and their labels tell the rest."""


PANELS = [
    Panel("Speed over the fastest peer's", lambda row: row.get("of_fastest_peer"), "{:.2f}x", "#c8552d", 2),
    Panel("Share of the FMA or copy ceiling", lambda row: row.get("of_ceiling"), "{:.0%}", "#4a6f8a", 1.25),
]


def model_panel(heading: str, colour: str, limit: float) -> Panel:
    return Panel(heading, lambda row: model_ratios(row).get(heading), "{:.2f}x", colour, limit)


MODEL_PANELS = list(
    map(model_panel, MODEL_RATIOS, ["#c8552d", "#c8552d", "#4a6f8a", "#7a7a7a"], [2.5, 2.5, 7, 2])
)

# Text stays text, which can be searched, and the same report always gives the same file.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "kiln", "font.size": 9, "text.parse_math": False}


def draw_svg(report: Report) -> str:
    rows = [row for row in report["rows"] if "gflops" in row or "gbytes" in row or "of_ceiling" in row]
    panels = PANELS
    if any("peak_bytes" in row for row in report["rows"]):
        rows = report["rows"]
        panels = [panel for panel in MODEL_PANELS if any(map(panel.ratio_of, rows))]
    rows = [row for row in rows if any(panel.ratio_of(row) for panel in panels)]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 0.9 + 0.23 * max(len(rows), 1)), layout="constrained")
        figure.suptitle(f"{report['device']}: {report.get('model', '')}", x=0.01, ha="left", weight="bold")
        for axes, panel in zip(figure.subplots(1, len(panels), sharey=True), panels, strict=True):
            for position, row in enumerate(rows):
                if ratio := panel.ratio_of(row):
                    length = min(ratio, panel.limit)
                    axes.barh(position, 1, height=0.8, color="#e6e6e6")  # the track is a ratio of 1
                    axes.barh(position, length, height=0.6, color=panel.colour)
                    axes.text(
                        max(length, 1) + 0.02 * panel.limit, position, panel.label.format(ratio), va="center"
                    )
            axes.set_title(panel.heading, loc="left", fontsize="medium")
            axes.set(
                xlim=(0, 1.2 * panel.limit), ylim=(max(len(rows), 1) - 0.5, -0.5), xticks=[], frame_on=False
            )
            axes.set_yticks(range(len(rows)), [row["name"] for row in rows])
            axes.tick_params(left=False)
        svg = io.StringIO()
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()

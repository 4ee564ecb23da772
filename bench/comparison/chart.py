"""Draws the main rows as an SVG of bar charts, which follows the reader's light or dark theme."""

from collections.abc import Iterator
from html import escape
from itertools import zip_longest
from statistics import median
from typing import NamedTuple

from .brokers import BROKERS
from .results import FIGURES, Results
from .text import name_of, quantity, title_of
from .workloads import COMPARISON, RELAY, Entrant, Workload

#: A workload, a figure and a heading. Neighbours have about as many bars.
PANELS = (
    ("throughput", "rate", "Durable throughput"),
    ("throughput", "cpu", "Broker CPU per message"),
    ("hundred", "rate", "Many waiting producers"),
    ("lone", "rate", "One waiting producer"),
    ("latency-5000", "p99", "p99 from send to delivery"),
    ("non-durable", "rate", "Non-durable throughput"),
    ("backlog", "fill", "Filling a backlog"),
    ("backlog", "rss", "Memory under a backlog"),
)
WIDTH, MARGIN, GAP = 880, 28, 36
PANEL_WIDTH = (WIDTH - 2 * MARGIN - GAP) // 2
LABEL_WIDTH, VALUE_WIDTH, ROW_HEIGHT, BAR_HEIGHT, HEADING_HEIGHT = 124, 78, 21, 13, 46
BAR_WIDTH = PANEL_WIDTH - LABEL_WIDTH - VALUE_WIDTH
#: A bar of more than this many times the middle one is cut short, or it would flatten the rest.
OUTLIER = 4

# The card has a background of its own, so it stays readable on a page whose theme is not the system's.
STYLE = """
text { font: 12px -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.card { fill: #fff; stroke: #d1d9e0 } .cut { stroke: #fff; stroke-width: 3 }
.title { font-size: 19px } .heading { font-size: 14px } .title, .heading, .strong { font-weight: 600 }
.note { fill: #59636e; font-size: 11.5px }
.ours { fill: #0b7bd6 } .peer { fill: #98a3b0 } .unsynced { fill: #98a3b0; fill-opacity: .18; stroke: #98a3b0 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .card { fill: #0d1117; stroke: #3d444d } .cut { stroke: #0d1117 }
  .ours { fill: #4cb0ff } .peer { fill: #687483 }
}
"""


class Panel(NamedTuple):
    workload: Workload
    figure: str
    heading: str
    #: The best comes first.
    bars: list[tuple[Entrant, float]]


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(content, quote=False)}</text>'


def bar(x: float, y: float, width: float, style: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" class="{style}"/>'


def panels(results: Results) -> Iterator[Panel]:
    workloads = {workload.name: workload for workload in COMPARISON}
    for name, figure, heading in PANELS:
        workload = workloads[name]
        entrants = (entrant for entrant in workload.entrants if entrant != RELAY)
        bars = [(entrant, value) for entrant in entrants if (value := results.median(workload, entrant, figure))]
        if bars:
            bars.sort(key=lambda pair: pair[1], reverse=FIGURES[figure].more_is_better)
            yield Panel(workload, figure, heading, bars)


def draw(panel: Panel, results: Results, left: int, top: int) -> Iterator[str]:
    more_is_better = FIGURES[panel.figure].more_is_better
    yield text(left, top + 14, panel.heading, "heading")
    yield text(left + PANEL_WIDTH, top + 14, f"{'more' if more_is_better else 'less'} is better", "note", "end")
    yield text(left, top + 32, title_of(panel.workload, results), "note")
    values = [value for _, value in panel.bars]
    full = max(values) if more_is_better else min(max(values), OUTLIER * median(values))
    for row, (entrant, value) in enumerate(panel.bars):
        x, y = left + LABEL_WIDTH, top + HEADING_HEIGHT + row * ROW_HEIGHT
        is_ours = entrant.product == "spillway"
        skips_syncs = panel.workload.shape.durable and not BROKERS[entrant.broker].syncs
        width, weight = max(1.5, BAR_WIDTH * min(1, value / full)), "strong" if is_ours else ""
        yield text(x - 8, y + 11, name_of(entrant), weight, "end")
        yield bar(x, y, width, "ours" if is_ours else "unsynced" if skips_syncs else "peer")
        if value > full:
            yield f'<path d="M{x + width - 14:.0f} {y - 1}l-5 {BAR_HEIGHT + 2}" class="cut"/>'
        yield text(x + width + 6, y + 11, quantity(panel.figure, value), weight)


def legend(top: int) -> Iterator[str]:
    for x, style, meaning in (
        (0, "ours", "Spillway"),
        (84, "peer", "Peer"),
        (148, "unsynced", "Peer that does not sync"),
    ):
        left = WIDTH - MARGIN - 303 + x
        yield bar(left, top - 11, BAR_HEIGHT, style)
        yield text(left + BAR_HEIGHT + 6, top, meaning, "note")


def svg(results: Results) -> str:
    title = "Spillway beside its peers"
    shapes, top = [text(MARGIN, 42, title, "title"), *legend(41)], 66
    remaining = panels(results)
    for pair in zip_longest(remaining, remaining):
        present = [panel for panel in pair if panel]
        for column, panel in enumerate(present):
            shapes += draw(panel, results, MARGIN + column * (PANEL_WIDTH + GAP), top)
        top += HEADING_HEIGHT + max(len(panel.bars) for panel in present) * ROW_HEIGHT + 18
    runs = results.runs_in_use()
    versions = {
        name: version for run in runs for name, version in run.versions.items() if name not in ("Java", "Qpid JMS")
    }
    machine = "{Processor}, shared by client and broker; {System}; {File system}".format(**runs[-1].machine)
    shapes.append(text(MARGIN, top + 8, f"Medians; every message confirmed and verified. {machine}", "note"))
    shapes.append(text(MARGIN, top + 25, " · ".join(f"{name} {version}" for name, version in versions.items()), "note"))
    height = top + 46
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
            f"<title>{title}</title><style>{STYLE}</style>",
            f'<rect x=".5" y=".5" width="{WIDTH - 1}" height="{height - 1}" rx="10" class="card"/>',
            *shapes,
            "</svg>\n",
        ]
    )

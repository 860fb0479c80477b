"""The report as one self-contained page, and the topology as a drawing. The templates escape all text."""

import datetime
from collections.abc import Iterator
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from auditor import __version__
from auditor.audit.full_report import FullReport
from auditor.audit.topology import Branch, Topology
from auditor.model import pci
from auditor.render import faults, gaps, load_tables, phrases
from auditor.wording import printable

BOX_WIDTH, BOX_HEIGHT, ROW_HEIGHT, COLUMN_WIDTH, MARGIN = 168, 32, 38, 300, 8
CHART_WIDTH, CHART_HEIGHT = 240, 96
_LINE_COLOURS = ("#1f77b4", "#d62728", "#2ca02c", "#9467bd", "#ff7f0e", "#17becf", "#8c564b", "#e377c2")
_templates = Environment(
    loader=PackageLoader("auditor.render"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    # Control characters are not allowed in XML. A macro's own output is markup, and is left alone.
    finalize=lambda value: printable(value) if type(value) is str else value,
)


class Box(NamedTuple):
    branch: Branch
    x: int
    y: int
    parent_y: int | None

    @property
    def caption(self) -> str:
        branch = self.branch
        place = ", ".join(
            filter(
                None, [branch.address and pci.short(branch.address), branch.slot and f"slot {branch.slot}"]
            )
        )
        return place or branch.model or ""


def _boxes(branch: Branch, depth: int, row: int, parent_y: int | None) -> Iterator[Box]:
    """A parent shares its first child's row, so the drawing is as tall as it has devices."""
    y = MARGIN + row * ROW_HEIGHT
    yield Box(branch, MARGIN + depth * COLUMN_WIDTH, y, parent_y)
    for child in branch.children:
        yield from _boxes(child, depth + 1, row, y)
        row += _rows(child)


def _rows(branch: Branch) -> int:
    return sum(map(_rows, branch.children)) or 1


def _drawing(places: list[Branch], columns_of: list[Branch]) -> dict[str, object]:
    def depth(branch: Branch) -> int:
        return 1 + max(map(depth, branch.children), default=0)

    boxes, row = list[Box](), 0
    for place in places:
        boxes += _boxes(place, 0, row, None)
        row += _rows(place)
    width = (max(map(depth, columns_of), default=1) - 1) * COLUMN_WIDTH + BOX_WIDTH + 2 * MARGIN
    sizes = {"box_width": BOX_WIDTH, "box_height": BOX_HEIGHT, "gap": COLUMN_WIDTH - BOX_WIDTH}
    return {"boxes": boxes, "width": width, "height": max(row, 1) * ROW_HEIGHT + 2 * MARGIN - 6, **sizes}


def svg(topology: Topology) -> str:
    return (
        _templates.get_template("topology.svg").render(drawing=_drawing(topology.tree, topology.tree)) + "\n"
    )


class Chart(NamedTuple):
    title: str
    top: float
    lines: list[tuple[str, str, str]]  # Name, colour and points.
    limit_y: float | None


def _chart(
    full: FullReport, title: str, field: str, least_top: int, limit: float | None = None
) -> Chart | None:
    readings = [getattr(series, field) for series in full.series]
    known = [value for values in readings for value in values if value is not None]
    if not known:
        return None
    top, span = max(least_top, -(-max(known) // least_top) * least_top), full.seconds[-1]

    def y(value: float) -> float:
        return round(CHART_HEIGHT * (1 - value / top), 1)

    lines = []
    for number, (series, values) in enumerate(zip(full.series, readings, strict=True)):
        points = [
            (CHART_WIDTH * s / (span or 1), y(v))
            for s, v in zip(full.seconds, values, strict=True)
            if v is not None
        ]
        points += [(CHART_WIDTH, points[0][1])] if points and not span else []
        lines.append(
            (
                series.name,
                _LINE_COLOURS[number % len(_LINE_COLOURS)],
                " ".join(f"{px:.1f},{py}" for px, py in points),
            )
        )
    return Chart(title, top, lines, None if limit is None else y(limit))


def html(full: FullReport) -> str:
    report, tree = full.report, full.topology.tree
    charts = (
        _chart(full, "Temperature, °C", "celsius", 100, full.hot_celsius),
        _chart(full, "Clock, MHz", "megahertz", 500),
        _chart(full, "Fan, %", "fan_percent", 100),
    )
    when = None
    if report.time and 0 < report.time < 1e11:
        when = datetime.datetime.fromtimestamp(report.time, datetime.timezone.utc).strftime(
            "%Y-%m-%d %H:%M UTC"
        )
    return _templates.get_template("report.html").render(
        full=full,
        report=report,
        phrases=phrases,
        load_tables=load_tables,
        gaps=gaps,
        fault_groups=faults.similar_faults(report),
        when=when,
        version=__version__,
        drawings=[
            _drawing([place], tree) for place in tree if place.children
        ],  # One for each socket, to break pages between.
        charts=list(filter(None, charts)),
        chart_width=CHART_WIDTH,
        chart_height=CHART_HEIGHT,
    )

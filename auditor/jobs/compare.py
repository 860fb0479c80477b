"""Sorts machines into groups that are built alike."""

import re
from collections.abc import Hashable, Iterable
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from auditor.audit.report import SCHEMA
from auditor.dumps import files, importer
from auditor.errors import InputError
from auditor.jobs import baseline
from auditor.model.claims import Kind
from auditor.model.drift import Change, Difference, Verb, differences
from auditor.model.layout import Device, Layout, project, shape
from auditor.sources import assemble

MAX_MERGE_TARGETS = 8  # Holding every shape against every other would take a large fleet minutes.
_BASELINE = re.compile(
    r"^[ \t]*(?:\[{1,2}(?:gpus|nics|drives)\]|(?:format|gpus|nics|drives|memory|sockets) *=)", re.M
)


class Group(Struct):
    machines: list[str]
    differences: list[str]


class Unreadable(Struct):
    path: str
    error: str


class Comparison(Struct):
    schema: int
    groups: list[Group]
    unreadable: list[Unreadable]
    # Between two machines: firmware and slots, which do not split a group.
    remarks: list[str] = []


class _ReportedGpu(Struct):
    address: str | None = None
    name: str | None = None
    numa_node: int | None = None


class _SavedReport(Struct):
    """The parts of a JSON report that a comparison needs."""

    schema: int
    gpus: list[_ReportedGpu]
    layout: Layout | None = None


def layout_of(path: Path) -> tuple[Layout, bool]:
    """A machine's layout, and whether it is a baseline, where silence means "any"."""
    reader, name = importer.Importer(), str(path)
    if path.is_dir():
        reader.add_path(path)
    else:
        text, cut_short = files.read_text(path)
        if text.lstrip().startswith("{") and '"dl_audit_recording"' not in text[:200]:
            return _reported(text, name), False
        if len(text) < 1 << 20 and _BASELINE.search(text):
            return baseline.parse(text, name), True
        reader.add_text(text, cut_short, name=name)
    return project(*assemble.replay(reader.finish())), False


def _reported(text: str, name: str) -> Layout:
    try:
        report = msgspec.json.decode(text, type=_SavedReport)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{name} is not a report from `dl-audit now --format json` ({error})") from error
    if report.schema > SCHEMA:
        raise InputError(f"{name} is a report of schema {report.schema}; upgrade dl-audit to read it")
    gpus = [Device(Kind.GPU, model=gpu.name, node=gpu.numa_node, address=gpu.address) for gpu in report.gpus]
    return report.layout or Layout(gpus, [Kind.GPU])


def _as_built(layout: Layout) -> Layout:
    """Only what the fingerprint sees, and the names to tell of it by."""
    devices = [
        replace(device, serial=None, vbios=None, bar=None, nvlinks=None, memory=None)
        for device in layout.devices
    ]
    return replace(layout, devices=devices, bios=None)


class Alike(Struct):
    """Machines that are built alike."""

    layout: Layout
    is_baseline: bool
    machines: list[str]

    def against(self, other: "Alike") -> list[Difference]:
        ignored = (Change.REPLACED, Change.UNKNOWN) if self.is_baseline else (Change.REPLACED,)
        found = [each for each in differences(other.layout, self.layout) if each.change not in ignored]
        if other.is_baseline:
            return found
        hidden = [each for each in differences(self.layout, other.layout) if each.change is Change.UNKNOWN]
        return found + [
            each._replace(verb=Verb.SHOWS, what=f"{each.what}, which the others do not")
            for each in hidden[:1]
        ]


class Fleet(Struct):
    groups: list[Alike]  # The largest first.
    unreadable: list[Unreadable]
    remarks: list[Difference]

    def differences(self, group: Alike) -> list[Difference]:
        return group.against(self.groups[0])

    def as_comparison(self) -> Comparison:
        return Comparison(
            schema=1,
            groups=[Group(g.machines, [each.text() for each in self.differences(g)]) for g in self.groups],
            unreadable=self.unreadable,
            remarks=[each.text() for each in self.remarks],
        )


def compare(paths: Iterable[Path]) -> Fleet:
    by_shape: dict[Hashable, Alike] = {}
    unreadable: list[Unreadable] = []
    first_layouts: list[Layout] = []
    for path in paths:
        try:
            layout, is_baseline = layout_of(path)
        except InputError as error:
            unreadable.append(Unreadable(str(path), str(error)))
            continue
        if len(first_layouts) <= 2:
            first_layouts.append(layout)
        key = shape(layout), is_baseline
        if key not in by_shape:
            by_shape[key] = Alike(_as_built(layout), is_baseline, [])
        by_shape[key].machines.append(str(path))
    fleet = Fleet(_merged(by_shape.values()), unreadable, [])
    if len(first_layouts) == 2:
        told = {each.text() for each in fleet.differences(fleet.groups[-1])}
        found = differences(*map(_without_serials, first_layouts))
        fleet.remarks = [
            each for each in found if each.text() not in told and each.change is not Change.UNKNOWN
        ]
    return fleet


def _merged(shapes: Iterable[Alike]) -> list[Alike]:
    """Shapes can differ where nothing does: a baseline leaves things out, and memory is rounded."""
    groups: list[Alike] = []
    for candidate in sorted(shapes, key=lambda each: -len(each.machines)):
        if same := next((each for each in groups[:MAX_MERGE_TARGETS] if not candidate.against(each)), None):
            same.machines += candidate.machines
        else:
            groups.append(candidate)
    return sorted(groups, key=lambda each: -len(each.machines))


def _without_serials(layout: Layout) -> Layout:
    return replace(layout, devices=[replace(device, serial=None) for device in layout.devices])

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
from auditor.model.drift import Change, differences
from auditor.model.layout import Device, Layout, project, shape
from auditor.sources import assemble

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


class _Class(Struct):
    layout: Layout
    is_baseline: bool
    machines: list[str]

    def against(self, other: "_Class") -> list[str]:
        forward = differences(other.layout, self.layout)
        found = [
            d.text
            for d in forward
            if d.change is not Change.REPLACED and not (self.is_baseline and d.change is Change.UNKNOWN)
        ]
        if not other.is_baseline:
            unread = [d.text for d in differences(self.layout, other.layout) if d.change is Change.UNKNOWN]
            found += [
                text.replace("does not show", "shows", 1) + ", which the others do not" for text in unread[:1]
            ]
        return found


def compare(paths: Iterable[Path]) -> Comparison:
    by_shape: dict[Hashable, _Class] = {}
    unreadable: list[Unreadable] = []
    layouts: list[Layout] = []
    for path in paths:
        try:
            layout, is_baseline = layout_of(path)
        except InputError as error:
            unreadable.append(Unreadable(str(path), str(error)))
            continue
        layouts = [*layouts[:2], layout]
        key = shape(layout), is_baseline
        if key not in by_shape:
            by_shape[key] = _Class(_as_built(layout), is_baseline, [])
        by_shape[key].machines.append(str(path))
    classes: list[_Class] = []
    for candidate in sorted(by_shape.values(), key=lambda each: -len(each.machines)):
        # Two sizes of memory can round apart and still be the same DIMMs.
        if same := next((each for each in classes[:8] if not candidate.against(each)), None):
            same.machines += candidate.machines
        else:
            classes.append(candidate)
    classes.sort(key=lambda each: -len(each.machines))
    comparison = Comparison(
        1, [Group(each.machines, each.against(classes[0])) for each in classes], unreadable
    )
    if len(layouts) == 2:
        told = comparison.groups[-1].differences
        found = differences(
            *(replace(each, devices=[replace(d, serial=None) for d in each.devices]) for each in layouts)
        )
        comparison.remarks = [d.text for d in found if d.text not in told and d.change is not Change.UNKNOWN]
    return comparison

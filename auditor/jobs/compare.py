"""Sorts machines into groups that are built alike."""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from auditor.audit.report import SCHEMA
from auditor.dumps import files, fleet, importer
from auditor.dumps.files import Text
from auditor.dumps.fleet import Input
from auditor.errors import InputError
from auditor.jobs import baseline
from auditor.model.claims import Kind
from auditor.model.drift import Change, Difference, Verb, differences
from auditor.model.layout import Device, Layout, project, shape
from auditor.sources import assemble

MAX_MERGE_TARGETS = 8  # Holding every shape against every other would take a large fleet minutes.
_REPORT = re.compile(
    r'\{\s*"(?!dl_audit_recording|card\d|gpu"|gpu_data|system")'
)  # Not a recording, nor AMD's.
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


def _layouts(source: Input) -> Iterator[tuple[str, Layout, bool] | Unreadable]:
    """Of each machine in it: its name, its layout, and whether that is a baseline, which may omit things."""
    name, content = source
    try:
        if not isinstance(content, Text) and not files.is_folder(content):
            content = files.read(content)
        if isinstance(content, Text):
            text = content.text
            if _REPORT.match(text.lstrip()):
                yield name, _reported(text, name), False
                return
            if len(text) < 1 << 20 and _BASELINE.search(text):
                yield name, baseline.parse(text, name), True
                return
            if len(several := fleet.in_text(name, content)) > 1:
                for each in several:
                    yield from _layouts(each)
                return
        reader = importer.Importer()
        reader.add_content(content, name)
        yield name, project(*assemble.replay(reader.finish())), False
    except InputError as error:
        yield Unreadable(name, str(error))


def inputs_of(paths: Sequence[Path]) -> list[Input]:
    """A folder or an archive that is given alone holds one machine in each of its entries."""
    if len(paths) > 1:
        return [Input(files.name_of(path), path) for path in paths]
    content = paths[0] if files.is_folder(paths[0]) else files.read(paths[0])
    return (
        [Input(files.name_of(paths[0]), content)] if isinstance(content, Text) else fleet.in_folder(content)
    )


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


def compare(inputs: Iterable[Input]) -> Fleet:
    by_shape: dict[Hashable, Alike] = {}
    unreadable: list[Unreadable] = []
    first_layouts: list[Layout] = []
    for found in chain.from_iterable(map(_layouts, inputs)):
        if isinstance(found, Unreadable):
            unreadable.append(found)
            continue
        name, layout, is_baseline = found
        if len(first_layouts) <= 2:
            first_layouts.append(layout)
        key = shape(layout), is_baseline
        if key not in by_shape:
            by_shape[key] = Alike(_as_built(layout), is_baseline, [])
        by_shape[key].machines.append(name)
    compared = Fleet(_merged(by_shape.values()), unreadable, [])
    if len(first_layouts) == 2:
        told = {each.text() for each in compared.differences(compared.groups[-1])}
        between = differences(*map(_without_serials, first_layouts))
        compared.remarks = [
            each for each in between if each.text() not in told and each.change is not Change.UNKNOWN
        ]
    return compared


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

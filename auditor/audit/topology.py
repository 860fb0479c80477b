"""The machine as a drawing: its branches, and the paths between its parts."""

from itertools import combinations, product

from msgspec import Struct, field

from auditor import wording
from auditor.audit.report import LinkRow, Report
from auditor.facts import attempt
from auditor.model import pci
from auditor.model.machine import Machine
from auditor.model.parts import Link, Part
from auditor.model.quirks import Trait, has

_HOP_CHECKS = ("gpu-lost", "pcie-width", "pcie-speed", "pcie-slot-limit", "pcie-errors")


class Branch(Struct):
    kind: str  # socket, switch, gpu, nic or drive.
    name: str
    address: str | None = None
    slot: str | None = None
    model: str | None = None
    port: str | None = None  # The port above it.
    link: str = ""
    faults: list[str] = []  # The checks that its link fails.
    children: "list[Branch]" = []


class Path(Struct):
    a: str
    b: str
    path_class: str | None = field(name="class")


class Topology(Struct):
    schema: int
    tree: list[Branch]
    names: dict[str, str]
    paths: list[Path]


def topology(machine: Machine, report: Report) -> Topology:
    others = [*(machine.nics or machine.matrix_nics), *machine.drives]
    paths = [
        Path(a.subject, b.subject, attempt(machine.path, a, b))
        for a, b in (*combinations(machine.gpus, 2), *product(machine.gpus, others))
    ]
    return Topology(
        1, _branches(machine, report), {part.subject: part.label for part in (*machine.gpus, *others)}, paths
    )


def _branches(machine: Machine, report: Report) -> list[Branch]:
    rows = {row.address: row for row in report.links}
    faults: dict[str, list[str]] = {}
    for finding in report.findings:
        if finding.check in _HOP_CHECKS and finding.severity.rank:
            faults.setdefault(finding.subject, []).append(finding.check)
    places = {
        (socket, -1): Branch("socket", f"Socket {socket}") for socket in machine.host.sockets.maybe or ()
    }
    branches: dict[str, Branch] = {}
    for part in sorted(
        (*machine.parts, *([] if machine.nics else machine.matrix_nics)),
        key=lambda p: pci.address_order(p.subject),
    ):
        socket, node = machine.known_socket(part), machine.known_node(part)
        key = (socket, -1) if socket is not None else (1 << 20, 1 << 20 if node is None else node)
        above = places.setdefault(
            key, Branch("socket", "Location unknown" if node is None else f"NUMA node {node}")
        )
        for link in reversed(part.links):
            if link.subject not in branches:
                branches[link.subject] = branch = _leaf(link.owner) if link.owner else _switch(link)
                branch.port, branch.link = (
                    link.port.address if link.port else None,
                    _link_text(rows[link.subject]),
                )
                branch.faults = [
                    *faults.get(link.subject, []),
                    *(faults.get(branch.address or "", []) if branch.address != link.subject else []),
                ]
                above.children.append(branch)
            above = branches[link.subject]
        if not part.links or part.links[0].owner is not part:
            above.children.append(leaf := _leaf(part))
            leaf.link, leaf.faults = "NVLink/C2C" if part.coherent else "", faults.get(part.subject, [])
    for (socket, _), branch in places.items():
        nodes = [n for n in machine.cpu_nodes if attempt(machine.socket_of_node, n) == socket]
        branch.model = (
            f"NUMA {wording.count(len(nodes), 'node').partition(' ')[2]} {', '.join(map(str, nodes))}"
            if nodes
            else None
        )
    return [places[key] for key in sorted(places)]


def _leaf(part: Part) -> Branch:
    name = part.label.removesuffix(pci.short(part.address or "?")).strip()
    return Branch(part.kind.value, name, part.address, part.slot, part.model.maybe)


def _switch(link: Link) -> Branch:
    name = (
        "NIC bridge" if has(link.device, Trait.INSIDE_NIC) else "Virtual level" if link.virtual else "Switch"
    )
    return Branch(
        "switch", "Chipset" if link.is_chipset_uplink else name, link.subject, None, link.device.name.maybe
    )


def _link_text(row: LinkRow) -> str:
    now, possible = (
        wording.link(row.generation, row.width),
        wording.link(row.expected_generation, row.expected_width),
    )
    if not now:
        return f"{row.gigabytes_per_second:.1f} GB/s" if row.gigabytes_per_second else "link unknown"
    short_of = (row.width or 99) < (row.expected_width or 0) or (row.generation or 99) < (
        row.expected_generation or 0
    )
    return now + (" (idle)" if row.idle else "") + (f" of {possible}" if short_of else "")

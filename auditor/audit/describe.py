"""The figures that a report shows beside its verdicts."""

from collections import Counter

from auditor import wording
from auditor.audit.report import GpuRow, LinkRow, LoadRow, Neighbour
from auditor.checks import bandwidth, errors, fabric
from auditor.checks.base import Case
from auditor.facts import attempt
from auditor.model import linkstate, pci
from auditor.model.claims import Kind
from auditor.model.driver import THROTTLE_REASONS, Copy
from auditor.model.machine import Machine
from auditor.model.parts import Link, Part


def link_rows(case: Case) -> dict[str, LinkRow]:
    return {link.subject: _link_row(link, case) for link in case.machine.links}


def _link_row(link: Link, case: Case) -> LinkRow:
    now = linkstate.running(link, case.window)
    width, generation = now.width.maybe, now.generation.maybe
    return LinkRow(
        link.subject,
        width,
        generation,
        linkstate.expected_width(link, now).maybe,
        linkstate.expected_generation(link, now).maybe,
        linkstate.working_generation(link, now, case.window).maybe != generation,
        round(pci.bandwidth(generation, width), 1) if generation and width else link.device.bandwidth.maybe,
        *errors.error_totals(link, case),
    )


def _nearest(machine: Machine, gpu: Part, kind: Kind) -> Neighbour | None:
    found = attempt(machine.neighbours, gpu, kind)
    return Neighbour(found[0].part.label, found[0].part.address, found[0].path) if found else None


def gpu_rows(case: Case, link_rows: dict[str, LinkRow]) -> list[GpuRow]:
    rows = [_gpu_row(gpu, case, link_rows) for gpu in case.machine.gpus]
    rows += [GpuRow(g.address, g.index, g.name, g.numa_node, g.uuid, g.slot) for g in case.machine.vanished]
    return rows


def _gpu_row(gpu: Part, case: Case, link_rows: dict[str, LinkRow]) -> GpuRow:
    machine, card = case.machine, gpu.card
    state, health = case.window.latest(gpu.subject), case.window.health(gpu.subject)
    hop, reasons = linkstate.bottleneck(gpu, case.window), state.reasons.maybe
    return GpuRow(
        gpu.address,
        card.index.maybe,
        gpu.model.maybe,
        machine.known_node(gpu),
        card.uuid.maybe,
        gpu.slot,
        coherent=gpu.coherent,
        persistence_mode=card.persistent.maybe,
        link=link_rows[gpu.links[0].subject] if gpu.links else None,
        path_generation=hop[0] if hop else None,
        path_width=hop[1] if hop else None,
        path_gigabytes_per_second=round(pci.bandwidth(*hop), 1) if hop else None,
        nearest_nic=_nearest(machine, gpu, Kind.NIC),
        nearest_drive=_nearest(machine, gpu, Kind.DRIVE),
        celsius=state.celsius.maybe,
        memory_celsius=state.memory_celsius.maybe,
        megahertz=state.megahertz.maybe,
        max_megahertz=card.max_megahertz.maybe,
        utilisation_percent=state.utilisation.maybe,
        watts=state.watts.maybe,
        limit_watts=health.limit_watts.maybe,
        fan_count=card.fan_count.maybe,
        fan_percent=gpu.fan_percent(state),
        fan_rpm=state.measured_rpm.maybe if gpu.may_have_fans else None,
        throttled=None
        if reasons is None
        else {name: bool(reasons & bits) for name, bits in THROTTLE_REASONS.items()},
        throttled_seconds=health.throttled_seconds.maybe or None,
        replays=health.replays.maybe,
        corrected_memory_errors=health.corrected_errors.maybe,
        uncorrected_memory_errors=health.uncorrected_errors.maybe,
        active_nvlinks=health.active_nvlinks.maybe,
    )


def port_gigabits(case: Case) -> dict[str, dict[str, float]]:
    return {
        nic.subject: {
            f"{port.name}:{port.number}": port.gigabits or 0
            for port in fabric.ports_of(nic, case)
            if port.gigabits or not port.up
        }
        for nic in case.machine.nics
    }


def xids(case: Case) -> dict[str, list[int]]:
    log, codes = case.window.checkup.log.maybe, dict[str, set[int]]()
    for xid in log.xids if log else ():
        codes.setdefault(xid.address, set()).add(xid.code)
    return {address: sorted(found) for address, found in codes.items()}


def load_rows(case: Case) -> list[LoadRow]:
    together = bandwidth.copying_together(case)

    def figures(
        gpu: Part, copy: Copy | None, sharing: list[Part]
    ) -> tuple[float | None, float | None, float | None]:
        expected = bandwidth.predicted(gpu, case, sharing)
        return copy.to_gpu if copy else None, copy.from_gpu if copy else None, expected and round(expected, 1)

    return [
        LoadRow(
            gpu.subject,
            *figures(gpu, load.alone, []),
            *figures(gpu, load.together, together),
            load.heated_seconds,
            f"skipped: {load.skipped}"
            if load.skipped
            else f"stopped: {load.stopped}"
            if load.stopped
            else None,
        )
        for gpu in case.machine.gpus
        if (load := case.window.loads.get(gpu.subject))
    ]


def summary(machine: Machine) -> str:
    """What was found, in one line."""
    host = machine.host
    models = Counter(gpu.model.maybe or "GPU" for gpu in machine.gpus)
    pieces = [f"{number} x {model}" for model, number in models.items()] or ["no GPU"]
    if host.sockets.known:
        pieces.append(wording.count(len(host.sockets.value), "socket"))
    if memory := host.memory.maybe:
        pieces.append(f"{wording.size(memory)} RAM")
    for kind, parts, noun in (
        (Kind.NIC, machine.nics or machine.matrix_nics, "data NIC"),
        (Kind.DRIVE, machine.drives, "NVMe drive"),
    ):
        if parts or kind in machine.complete:
            pieces.append(wording.count(len(parts), noun))
    if not machine.gpus:
        pieces.append(wording.count(len(machine.tree.functions), "PCI function"))
    return ", ".join(pieces)


def notes(machine: Machine) -> list[str]:
    """Circumstances that change what can be judged."""
    found = list(machine.notes)
    functions = machine.tree.functions.values()
    if any(f.vendor.maybe == 0x1414 and f.class_code.maybe == pci.CONTROLLER_3D for f in functions):
        found.append("This is WSL2, which shows nothing of the host's topology.")
    elif machine.is_guest:
        found.append("This is a virtual machine: bridges' links are unknown, and placement is only advice.")
    for told, gpus in (
        (
            "attached by NVLink or C2C, so PCIe and NIC distance rules do not apply",
            [g for g in machine.gpus if g.coherent],
        ),
        ("passed through to a guest", [g for g in machine.gpus if g.passed_through]),
        (
            "asleep, and left so",
            [g for g in machine.gpus if g.function.asleep.maybe and not g.passed_through],
        ),
    ):
        if gpus:
            found.append(f"{wording.listed(gpu.label for gpu in gpus)}: {told}.")
    return found

"""What a machine is, not how it runs. Baselines, comparisons and fingerprints share this."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from msgspec import Struct

from auditor import wording
from auditor.facts import attempt, first
from auditor.model import linkstate, pci
from auditor.model.claims import Kind
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.model.window import Window
from auditor.wording import GIB

# The kernel's page tables and the firmware take this much of the installed memory, give or take.
USABLE_SHARE = 0.9875


class Device(Struct, omit_defaults=True):
    """A GPU, data NIC or drive. None means unknown in a machine, and "any" in a baseline."""

    kind: Kind
    name: str | None = None
    id: str | None = None
    model: str | None = None
    generation: int | None = None
    width: int | None = None
    node: int | None = None
    memory: int | None = None
    nvlinks: int | None = None
    bar: int | None = None
    vbios: str | None = None
    address: str | None = None
    slot: str | None = None
    path: str | None = None
    serial: str | None = None


class Layout(Struct, omit_defaults=True):
    devices: list[Device] = []
    complete: list[Kind] = []  # The kinds whose devices are all listed.
    sockets: int | None = None
    threads: int | None = None
    memory: int | None = None  # As the kernel counts it.
    installed_memory: int | None = None  # As it is sold.
    bios: str | None = None

    def of(self, kind: Kind) -> list[Device]:
        return [device for device in self.devices if device.kind is kind]


def project(machine: Machine, window: Window) -> Layout:
    host = machine.host
    roots = sorted(
        {f.bus for f in machine.tree.functions.values() if f.parent.maybe == ""}, key=pci.address_order
    )
    from_dimms = host.memory.source == "dmidecode"
    return Layout(
        [
            _device(part, machine, window, roots)
            for part in machine.parts
            if part.function.responds.maybe is not False
        ],
        [
            kind
            for kind in Kind
            if kind in machine.complete or (kind is Kind.GPU and _driver_lists_all(machine))
        ],
        host.sockets.map(len).maybe,
        host.threads.maybe,
        None if from_dimms else host.memory.maybe,
        host.memory.maybe if from_dimms else None,
        host.bios.maybe,
    )


def _driver_lists_all(machine: Machine) -> bool:
    listed = machine.driver.attached.maybe or machine.matrix.map(lambda matrix: len(matrix.gpus)).maybe
    return listed == len(machine.gpus) and not machine.host.restriction.maybe


def _device(part: Part, machine: Machine, window: Window, roots: list[str]) -> Device:
    generation, width = linkstate.bottleneck(part, window) or (None, None)
    top = attempt(machine.tree.top, part.function)
    # Bus numbers move when a BIOS is updated. The order of root buses and the ports below them do not.
    ports = [
        function.address[-4:] for function in reversed((part.function, *machine.tree.above(part.function)))
    ]
    return Device(
        part.kind,
        part.label,
        part.pci_id,
        part.model.maybe,
        generation,
        width,
        machine.known_node(part),
        part.card.memory.maybe,
        window.health(part.subject).active_nvlinks.maybe,
        part.function.bars.map(
            lambda bars: bars.largest if part.kind is Kind.GPU and bars.largest >= 1 << 20 else None
        ).maybe,
        part.card.vbios.maybe,
        part.address,
        part.slot,
        "/".join([str(roots.index(top.bus)), *ports]) if top and top.bus in roots else None,
        first(part.card.uuid, part.function.serial).maybe,
    )


def installed(layout: Layout) -> int | None:
    """The memory as it is sold, to a step that is coarser than what kernels and firmware reserve."""
    if layout.memory is None:
        return layout.installed_memory
    estimate = max(layout.memory / USABLE_SHARE, GIB)
    step = max(2 ** math.floor(math.log2(estimate)) // 32, 8 * GIB if estimate > 28 * GIB else GIB)
    return int(round(estimate / step) * step)


def shape(layout: Layout) -> Hashable:
    """What like machines share: no serials, names, bus numbers or small differences in memory."""
    devices = Counter((d.kind.value, d.id or d.model, d.generation, d.width, d.node) for d in layout.devices)
    return tuple(sorted(devices.items(), key=repr)), layout.sockets, layout.threads, installed(layout)


def fingerprint(layout: Layout) -> str:
    return hashlib.blake2s(repr(shape(layout)).encode(), digest_size=6).hexdigest()


def describe(device: Device) -> str:
    """A device as a person finds it."""
    noun = {Kind.GPU: "GPU", Kind.NIC: "NIC", Kind.DRIVE: "drive"}[device.kind]
    if device.name:
        return f"{device.name} (slot {device.slot})" if device.slot else device.name
    return f"the {noun} in slot {device.slot}" if device.slot else f"a {noun}"


_MATCHES: tuple[Callable[[Device], Hashable], ...] = (
    lambda d: d.serial,
    lambda d: d.slot and d.path and (d.slot, d.path),
    lambda d: d.slot,
    lambda d: d.path and d.id and (d.path, d.id),
    lambda d: d.address and d.id and (d.address, d.id),
    lambda d: d.path,
    lambda d: d.id and (d.id, d.node, d.generation, d.width),
    lambda d: d.id,
    lambda d: d.model,
    lambda d: d.width and (d.generation, d.width),
    lambda d: True,
)


def pair(
    wanted: Sequence[Device], found: Sequence[Device]
) -> tuple[list[tuple[Device, Device]], list[Device], list[Device]]:
    """Match devices of one kind, by the surest sign first: the pairs, those missing, and those added."""
    pairs, missing, added = [], list(wanted), list(found)
    for key in _MATCHES:
        candidates: dict[Hashable, list[Device]] = {}
        for device in added:
            if sign := key(device):
                candidates.setdefault(sign, []).append(device)
        unmatched = []
        for device in missing:
            if candidates.get(key(device)):
                pairs.append((device, candidates[key(device)].pop(0)))
            else:
                unmatched.append(device)
        taken = {id(device) for _, device in pairs}
        missing, added = unmatched, [device for device in added if id(device) not in taken]
    return pairs, missing, added


def link_of(device: Device) -> str:
    return wording.link(device.generation, device.width)

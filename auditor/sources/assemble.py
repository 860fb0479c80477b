"""Runs the sources against a reader, and joins their claims into a Machine."""

from collections.abc import Sequence
from functools import reduce

from auditor import wording
from auditor.facts import Fact, first
from auditor.model import conflicts, inventory, pci
from auditor.model.claims import Claims, Kind, merge, merge_keyed
from auditor.model.driver import Card
from auditor.model.machine import Identity, Machine
from auditor.model.window import Window
from auditor.recording import Frame, Reader, Recording
from auditor.sources import dmi, lspci, nvidia, readings, sysfs, system
from auditor.sources.backends import BACKENDS, VENDORS, backend_of

LSPCI, LSPCI_IN_FULL, DMIDECODE = "lspci -Dnn", "lspci -Dnnvvv", "dmidecode"
DEVICE_LISTINGS = (LSPCI, LSPCI_IN_FULL, nvidia.TOPO)  # Their output stands until the hardware changes.


def replay(recording: Recording) -> tuple[Machine, Window]:
    dumps = _read_dumps(recording.survey)
    header = recording.header
    machine = survey(Reader(recording.survey), dumps, notes=header.notes, is_live=header.origin != "imported")
    return machine, readings.window(recording, machine, dumps)


def survey(
    reader: Reader,
    dumps: Sequence[Claims] = (),
    *,
    notes: Sequence[str] = (),
    seen_before: Sequence[Identity] = (),
    is_live: bool = True,
) -> Machine:
    """What the machine is."""
    bus = reader.guarded(lambda: sysfs.survey(reader))
    claims = [bus, *_beyond_the_bus(reader, bus)]
    conflicts.refuse_other_machines([_join(claims), *dumps] if bus.up else dumps)
    joined = _join([*claims, *dumps])
    _place_numbered_gpus(joined)
    _add_logged_gpus(joined, dumps)
    _add_remembered_identities(joined, seen_before)
    # Of a live machine, the bus and the GPUs' driver are worth a mention even when they gave nothing.
    expected = [] if dumps else [bus.source, nvidia.VENDOR.source]
    cut_short = [wording.cut_short(dump.origin) for dump in dumps if dump.cut_short]
    return Machine(
        joined,
        VENDORS,
        sources=dict.fromkeys(expected, False) | {each.source: True for each in (*claims, *dumps) if each.up},
        notes=list(dict.fromkeys([*notes, *cut_short])),
        surveyed=reader.frame.t,
        seen_before=seen_before,
        is_live=is_live,
    )


def _beyond_the_bus(reader: Reader, bus: Claims) -> list[Claims]:
    """In order of precedence: the kernel's files, the GPUs' drivers, and then commands."""
    gpus = [function for function in bus.functions.values() if inventory.is_gpu(function)]
    # lspci wakes every device.
    listings = [] if any(gpu.asleep.maybe for gpu in gpus) else [LSPCI if bus.up else LSPCI_IN_FULL]
    reader.expect(DMIDECODE, *listings, readings.IPMITOOL)
    claims = [reader.guarded(lambda: system.survey(reader))]
    for backend in BACKENDS:
        claims += backend.survey(reader, [gpu for gpu in gpus if backend_of(gpu) is backend])
    claims.append(dmi.from_output(reader.output(DMIDECODE)))
    return claims + [lspci.parse(text) for command in listings if (text := reader.output(command).maybe)]


def _read_dumps(frame: Frame) -> list[Claims]:
    entries = [entry for entry in frame.of("dump") if entry.value]
    if not entries:
        return []
    from auditor.sources.formats import FORMATS  # A live audit need not load the parsers of dumps.

    dumps = []
    for name, dump_format in FORMATS.items():
        for entry in entries:
            if entry.key.partition(" ")[0] == name:
                dumps.append(claims := dump_format.parse(entry.value))
                claims.origin = entry.detail or entry.key
    return dumps


def _join(claims: Sequence[Claims]) -> Claims:
    hosts, drivers = [c.host for c in claims if c.host], [c.driver for c in claims if c.driver]
    return Claims(
        "all",
        origin="the recorded machine",
        functions=merge_keyed(c.functions for c in claims),
        cards=merge_keyed(c.cards for c in claims),
        host=reduce(merge, hosts) if hosts else None,
        driver=reduce(merge, drivers) if drivers else None,
        matrix=first(*(c.matrix for c in claims)),
        complete=frozenset().union(*(c.complete for c in claims)),
    )


def _nvidia_on_bus(joined: Claims) -> set[str]:
    return {a for a, f in joined.functions.items() if f.vendor.maybe == pci.NVIDIA and inventory.is_gpu(f)}


def _place_numbered_gpus(joined: Claims) -> None:
    """`nvidia-smi nvlink` knows GPUs by index alone, which follows the order of the bus."""
    numbered = {key: joined.cards.pop(key) for key in list(joined.cards) if key.startswith("GPU")}
    addresses = sorted(_nvidia_on_bus(joined) | joined.cards.keys(), key=pci.address_order)
    if not addresses:
        joined.cards |= numbered
    elif len(addresses) == len(numbered):
        joined.cards = merge_keyed([joined.cards, dict(zip(addresses, numbered.values(), strict=True))])


def _add_logged_gpus(joined: Claims, dumps: Sequence[Claims]) -> None:
    """A line in which NVIDIA's driver names a GPU shows that it exists, or did."""
    for log in filter(None, (dump.checkup.log.maybe for dump in dumps if dump.checkup)):
        logged = set(log.fallen)
        if Kind.GPU not in joined.complete:
            logged |= {xid.address for xid in log.xids if not xid.from_switch}
        for address in logged - joined.functions.keys():
            joined.cards.setdefault(address, Card(vendor=Fact(pci.NVIDIA, "kernel-log", f"{address} vendor")))


def _add_remembered_identities(joined: Claims, seen_before: Sequence[Identity]) -> None:
    """A GPU that no longer answers is named as it was."""
    on_bus = _nvidia_on_bus(joined)
    for identity in (each for each in seen_before if each.address in on_bus):
        card = joined.cards.setdefault(identity.address, Card())
        if card.uuid.known:
            continue
        for field in ("index", "name", "uuid", "serial"):
            if not getattr(card, field).known and (value := getattr(identity, field)) is not None:
                setattr(card, field, Fact(value, "history", f"{identity.address} {field}"))

"""How one layout differs from another."""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from auditor import wording
from auditor.model.claims import Kind
from auditor.model.layout import Device, Layout, describe, installed, link_of, pair
from auditor.wording import GIB

NOUNS = {Kind.GPU: "GPU", Kind.NIC: "data NIC", Kind.DRIVE: "NVMe drive"}
# Kernels reserve a little more or less; under this share, a difference is no DIMM.
MEMORY_TOLERANCE = 0.01


class Change(Enum):
    MISSING = "missing"
    WORSE = "worse"
    CHANGED = "changed"
    REPLACED = "replaced"  # The same kind of part with another serial, slot or firmware.
    UNKNOWN = "unknown"


class Difference(NamedTuple):
    change: Change
    text: str  # Completes "the machine ...": "has mlx5_2 at x8, not x16".
    subject: str = "machine"


def differences(wanted: Layout, found: Layout) -> list[Difference]:
    return [*_host(wanted, found), *(d for kind in Kind for d in _devices(kind, wanted, found))]


def _host(wanted: Layout, found: Layout) -> Iterator[Difference]:
    for noun, should, has in (
        ("socket", wanted.sockets, found.sockets),
        ("CPU thread", wanted.threads, found.threads),
    ):
        if should and has is None:
            yield Difference(Change.UNKNOWN, f"does not show its {noun}s")
        elif should and has and has != should:
            yield Difference(
                Change.WORSE if has < should else Change.CHANGED,
                f"has {wording.count(has, noun)}, not {should}",
            )
    if wanted.bios and found.bios != wanted.bios:
        told = f"has BIOS {found.bios}, not {wanted.bios}"
        yield (
            Difference(Change.REPLACED, told)
            if found.bios
            else Difference(Change.UNKNOWN, "does not show its BIOS")
        )
    yield from _memory(wanted, found)


def _memory(wanted: Layout, found: Layout) -> Iterator[Difference]:
    if wanted.memory and found.memory:
        should, has, tolerance = wanted.memory, found.memory, max(wanted.memory * MEMORY_TOLERANCE, GIB)
    else:
        # Installed memory is estimated in steps, and the estimate can fall one step short.
        should, has = installed(wanted) or 0, installed(found) or 0
        tolerance = should * 0.02 if wanted.memory or found.memory else 0
    if should and not has:
        yield Difference(Change.UNKNOWN, "does not show its memory")
    elif should and abs(has - should) > tolerance:
        gap = abs(has - should)
        amount = wording.size(round(gap / (8 * GIB)) * 8 * GIB if gap > 28 * GIB else gap)
        yield (
            Difference(Change.WORSE, f"lacks {amount} of memory")
            if has < should
            else Difference(Change.CHANGED, f"has {amount} more memory")
        )


def _devices(kind: Kind, wanted: Layout, found: Layout) -> Iterator[Difference]:
    should, has = wanted.of(kind), found.of(kind)
    pairs, missing, added = pair(should, has)
    for before, now in pairs:
        for change, text in _compare(before, now):
            yield Difference(change, text, now.address or now.name or "machine")
    if missing and kind not in found.complete:
        yield Difference(Change.UNKNOWN, f"does not show all of its {NOUNS[kind]}s")
    elif missing:
        present = {device.address for device in found.devices}
        for device in missing:
            if device.name or device.slot:
                subject = device.address if device.address and device.address not in present else "machine"
                yield Difference(Change.MISSING, f"lacks {describe(device)}", subject)
        if any(not (device.name or device.slot) for device in missing):
            yield Difference(Change.MISSING, f"has {wording.count(len(has), NOUNS[kind])}, not {len(should)}")
    if kind in wanted.complete:
        for device in added:
            yield Difference(
                Change.CHANGED, f"has {describe(device)} in addition", device.address or "machine"
            )


def _is_model(wanted: str, found: str) -> bool:
    """A buyer writes `H100`; the driver says `NVIDIA H100 80GB HBM3`."""
    return set(re.findall(r"[^\W_]+", wanted.lower())) <= set(re.findall(r"[^\W_]+", found.lower()))


def _compare(before: Device, now: Device) -> Iterator[tuple[Change, str]]:
    name = describe(now)
    if before.id and now.id:
        other_model = before.id != now.id
    elif (
        before.model
        and now.model
        and (before.model == now.model or not re.search(r"Device [0-9a-f]{4}$", now.model))
    ):
        other_model = not _is_model(before.model, now.model)
    else:
        other_model = False
        if before.id or before.model:
            yield Change.UNKNOWN, f"does not show the model of {name}"
    if other_model:
        yield Change.CHANGED, f"has {now.model or now.id} as {name}, not {before.model or before.id}"
    elif before.serial and now.serial and before.serial != now.serial:
        yield Change.REPLACED, f"has another card of the same model as {name}"
    if before.slot and now.slot and before.slot != now.slot and before.path != now.path:
        yield Change.REPLACED, f"has {name}, not in slot {before.slot}"
    if before.vbios and now.vbios and before.vbios != now.vbios:
        yield Change.REPLACED, f"has VBIOS {now.vbios} on {name}, not {before.vbios}"
    if before.node is not None and now.node is not None and before.node != now.node:
        yield Change.CHANGED, f"has {name} on NUMA node {now.node}, not {before.node}"
    if (before.generation and not now.generation) or (before.width and not now.width):
        yield Change.UNKNOWN, f"does not show the link of {name}"
    else:
        steps = [
            (b, n)
            for b, n in ((before.generation, now.generation), (before.width, now.width))
            if b and n and b != n
        ]
        if steps:
            change = Change.WORSE if any(n < b for b, n in steps) else Change.CHANGED
            yield change, f"has {name} at {link_of(now)}, not {link_of(before)}"
    for what, should, has, show, tolerance in (
        ("of memory", before.memory, now.memory, wording.size, 0.08),  # ECC takes 6%.
        ("active NVLinks", before.nvlinks, now.nvlinks, str, 0),
        ("of BAR", before.bar, now.bar, wording.size, 0),
    ):
        if should and has is None:
            yield Change.UNKNOWN, f"does not show the {what.removeprefix('of ')} of {name}"
        elif should is not None and has is not None and abs(has - should) > should * tolerance:
            yield (
                Change.WORSE if has < should else Change.CHANGED,
                f"has {show(has)} {what} on {name}, not {show(should)}",
            )

"""Whether the machine's own shape shows a GPU missing."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from auditor import wording
from auditor.checks.base import Case, Input, check, gpu_server
from auditor.checks.verdict import INFO, WARNING, Verdict, failed, passed
from auditor.model import inventory
from auditor.model.claims import Kind
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.model.pci import VGA, Function, Role
from auditor.model.results import Action, Area

GPUS_PER_BASEBOARD, MOST_NVSWITCHES_PER_BASEBOARD = 8, 6
_REMEDY = (
    "Power-cycle the node, and read the BMC's event log. If the GPU stays away, have it reseated or replaced."
)


@check("gpu-count", WARNING, Area.HOST, Action.SERVICE, each=gpu_server, reads=Input.CHECKUP, cursory=True)
def gpu_count(machine: Machine, case: Case) -> Iterator[Verdict]:
    """The machine's own shape shows a GPU missing: an NVSwitch baseboard that is not full, or one empty place
    among like switches. It is info where that is only a hint: in a guest, where only the driver's list is at
    hand, or between two small switches.

    Cost: a job that asks for all the GPUs does not start, and the others' indices have moved.
    Remedy: power-cycle the node; if the GPU stays away, have it reseated or replaced.
    Benign when: the machine was built, or the guest was sold, with fewer GPUs.
    """
    if any(gpu.coherent for gpu in machine.gpus):
        return  # Their NVSwitches are in the rack, and serve any number.
    if machine.is_live:
        machine.require_all(Kind.GPU)
    if machine.has_nvswitch and _without_displays(machine):
        machine.require_all(Kind.GPU)
        yield _baseboard(machine)
    elif any(case.window.health(gpu.subject).is_in_fabric for gpu in machine.gpus):
        yield from _share_of_baseboard(machine)
    elif Kind.GPU in machine.complete:
        yield from _like_switches(machine)


def _without_displays(machine: Machine) -> list[Part]:
    """A card with a display output is not on a baseboard."""
    return [gpu for gpu in machine.gpus if gpu.function.class_code.maybe != VGA]


def _baseboard(machine: Machine) -> Verdict:
    switches = sum(map(inventory.is_nvswitch, machine.tree.functions.values()))
    boards = 2 if switches > MOST_NVSWITCHES_PER_BASEBOARD else 1
    found = len(_without_displays(machine))
    if found >= boards * GPUS_PER_BASEBOARD:
        return passed(f"The NVSwitch baseboard has all {found} of its GPUs.")
    return _short_baseboard(found, boards * GPUS_PER_BASEBOARD, is_hint=machine.is_guest)


def _share_of_baseboard(machine: Machine) -> Iterator[Verdict]:
    """The GPUs belong to a baseboard whose switches are out of view. Clouds sell it in powers of two."""
    found = machine.driver.attached.maybe or len(machine.gpus)
    if found < GPUS_PER_BASEBOARD and found.bit_count() > 1 and not machine.restriction:
        yield _short_baseboard(found, GPUS_PER_BASEBOARD, is_hint=True)


def _short_baseboard(found: int, expected: int, *, is_hint: bool) -> Verdict:
    doubt = " This view may show only a share of the machine." if is_hint else ""
    return failed(
        f"The NVSwitch baseboard shows {wording.count(found, 'GPU')}, and is built for {expected}.{doubt}",
        f"Count the GPUs on the host. {_REMEDY}" if is_hint else _REMEDY,
        brief=f"{found} of the baseboard's {expected} GPUs",
        severity=INFO if is_hint else WARNING,
        action=Action.WATCH if is_hint else None,
    )


class _Filling(NamedTuple):
    chip: Function
    gpus: int
    empty_ports: list[Function]


def _fillings(machine: Machine) -> Iterator[list[_Filling]]:
    """The switch chips, grouped with those of the same make, ports and NICs."""
    tree, functions = machine.tree, machine.tree.functions.values()

    def chip_above(function: Function) -> str | None:
        return next((switch.address for switch in tree.switches(function) if tree.is_chip(switch)), None)

    gpus, nics = (Counter(chip_above(p.function) for p in parts) for parts in (machine.gpus, machine.nics))
    occupied = {function.parent.maybe for function in functions}
    ports: dict[str, list[Function]] = {}
    for port in functions:
        if tree.role(port) is Role.DOWNSTREAM and (address := chip_above(port)):
            ports.setdefault(address, []).append(port)
    groups: dict[object, list[_Filling]] = {}
    for address, below in ports.items():
        chip = tree.functions[address]
        make = chip.vendor.maybe, chip.device.maybe, len(tree.switches(chip)), len(below), nics[address]
        empty = [port for port in below if port.address not in occupied]
        groups.setdefault(make, []).append(_Filling(chip, gpus[address], empty))
    yield from groups.values()


def _like_switches(machine: Machine) -> Iterator[Verdict]:
    for group in _fillings(machine):
        odd, *others = sorted(group, key=lambda filling: filling.gpus)
        if not others or not others[-1].gpus:
            continue
        if odd.gpus == others[-1].gpus:
            yield passed(f"{len(group)} like switches have {wording.count(odd.gpus, 'GPU')} each.")
        elif all(o.gpus == odd.gpus + 1 and len(o.empty_ports) < len(odd.empty_ports) for o in others):
            yield _empty_place(odd, others, machine)


def _empty_place(odd: _Filling, others: list[_Filling], machine: Machine) -> Verdict:
    # Machines of three or four GPUs are often bought with a place to spare.
    is_hint = machine.is_guest or (len(others) == 1 and odd.gpus < 3)
    return failed(
        f"Switch {odd.chip.address} has {wording.count(odd.gpus, 'GPU')} and an empty port "
        f"({wording.listed(port.address for port in odd.empty_ports)}); "
        f"the {wording.count(len(others), 'other switch', 'other switches')} like it "
        f"{'has' if len(others) == 1 else 'have'} {odd.gpus + 1}.",
        _REMEDY,
        brief="one switch has a GPU fewer than the others",
        severity=INFO if is_hint else WARNING,
    )

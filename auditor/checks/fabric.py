"""NVLinks, the NVSwitch fabric and the data NICs' ports."""

from collections.abc import Iterator
from statistics import multimode

from auditor import wording
from auditor.checks.base import (
    CRITICAL,
    INFO,
    WARNING,
    Case,
    Verdict,
    check,
    failed,
    gpu_server,
    nvidia_gpus,
    passed,
    unknown_because,
)
from auditor.facts import Fact, Missing, first
from auditor.model import linkstate, pci
from auditor.model.claims import Kind
from auditor.model.driver import FABRIC_COMPLETE, FABRIC_IN_PROGRESS, GpuHealth
from auditor.model.layout import pair, project
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.model.pci import Port

_RESEAT = "Drain the node and reset the GPUs. If the links stay down, reseat the bridge or the GPU module."


def _active_links(gpu: Part, case: Case) -> Fact[int]:
    counted, in_matrix = case.window.health(gpu.subject).active_nvlinks, case.machine.matrix_nvlinks
    if counted.known or case.machine.driver.fault.source == "nvml" or gpu.matrix_name not in in_matrix:
        return counted
    return Fact(in_matrix[gpu.matrix_name], "nvidia-smi", f"{gpu.matrix_name} in topo -m")


def _promised_links(gpu: Part, case: Case) -> int:
    if not case.baseline or not any(device.nvlinks for device in case.baseline.devices):
        return 0
    pairs, _, _ = pair(case.baseline.of(Kind.GPU), project(case.machine, case.window).of(Kind.GPU))
    return next((wanted.nvlinks or 0 for wanted, found in pairs if found.address == gpu.address), 0)


@check("nvlink", CRITICAL, each=nvidia_gpus, pace="checkup")
def nvlink(gpu: Part, case: Case) -> Verdict | None:
    """A GPU has fewer active NVLinks than its like or the baseline, or their errors grow: any link recovery,
    or over 100 replay and CRC errors a minute. Unbridged cards are normal.

    Cost: all-reduce runs at the speed of the weakest GPU's links, or hangs.
    Remedy: reset the GPUs; if the links stay down, reseat the bridge or the GPU module.
    Benign when: the cards have different numbers of bridges on purpose.
    """
    machine, window = case.machine, case.window
    if (len(machine.nvidia_gpus) < 2 and not case.baseline) or gpu.card.partitioned.maybe:
        return None  # MIG turns a GPU's NVLinks off.
    active = _active_links(gpu, case)
    like = machine.peers(gpu) if gpu.model_key else [other for other in machine.gpus if other is not gpu]
    peers = [count for other in like if (count := _active_links(other, case).maybe)]
    promised = _promised_links(gpu, case)
    # Bridges join cards in twos and fours, so beside an even number of linked cards, one with no links is
    # spare.
    same_model = [other for other in machine.gpus if other.model_key == gpu.model_key]
    lacks_partner = len(peers) % 2 and all(_active_links(other, case).known for other in same_model)
    switched = machine.has_nvswitch or bool(window.health(gpu.subject).fabric_state.maybe)
    if not active.value and not promised and not (peers and (switched or lacks_partner)):
        if machine.has_nvswitch:
            return unknown_because(
                "No NVLink is active, as happens until the fabric is up.", "See nvlink-fabric."
            )
        return None
    if active.value < (expected := max([promised, *peers])):
        down = [str(link) for link, up in (window.health(gpu.subject).nvlinks.maybe or {}).items() if not up]
        which = f" Down: {wording.listed(down)}." if 0 < len(down) <= expected - active.value else ""
        source = "the baseline has" if expected == promised else "its like have"
        return failed(
            f"{gpu.where} has {wording.count(active.value, 'active NVLink')}; {source} {expected}.{which}",
            _RESEAT,
            active,
        )
    recoveries = window.growth(lambda c: c.gpus.get(gpu.subject, GpuHealth()).nvlink_recoveries.maybe)
    rate = window.rate(lambda c: c.gpus.get(gpu.subject, GpuHealth()).nvlink_errors.maybe)
    if recoveries or (rate or 0) > case.limits.nvlink_errors_per_minute:
        grown = (
            f"retrained {wording.count(recoveries, 'time')}"
            if recoveries
            else f"had at least {rate:.0f} errors a minute"
        )
        health = window.health(gpu.subject)
        return failed(
            f"The NVLinks of {gpu.where} have {grown}.",
            _RESEAT,
            health.nvlink_errors,
            health.nvlink_recoveries,
        )
    return passed(f"{wording.count(active.value, 'link')} active.")


@check("nvlink-fabric", CRITICAL, each=gpu_server, pace="checkup")
def nvlink_fabric(machine: Machine, case: Case) -> Verdict | None:
    """NVSwitches are present, and the fabric is not ready five minutes after boot.

    Cost: every CUDA job fails with error 802, while all the GPUs' readings look normal.
    Remedy: start nvidia-fabricmanager, in the same version as the driver.
    Benign when: fabric partitions are activated on demand, for guests (FABRIC_MODE=1).
    """
    healths = {gpu: case.window.health(gpu.subject) for gpu in machine.nvidia_gpus}
    members = {gpu: health for gpu, health in healths.items() if health.fabric_state.maybe}
    if not members:
        if not machine.has_nvswitch or not healths:
            return None
        _ = next(iter(healths.values())).fabric_state.value
        return unknown_because(
            "These GPUs do not report the fabric's state.", "Run `systemctl status nvidia-fabricmanager`."
        )
    waiting = {
        g: h for g, h in members.items() if h.fabric_state.value != FABRIC_COMPLETE or h.fabric_error.maybe
    }
    if not waiting:
        for health in healths.values():
            _ = health.fabric_state.value
        return passed(f"The fabric is ready on {wording.count(len(members), 'GPU')}.")
    if (
        uptime := machine.host.uptime.maybe
    ) is not None and uptime + case.window.checkup.time - machine.surveyed < case.limits.fabric_grace_seconds:
        return unknown_because(
            "The machine has just booted, and the fabric is still coming up.", "Audit again in five minutes."
        )
    health = next(iter(waiting.values()))
    states = {
        FABRIC_COMPLETE: f"failed ({health.fabric_error.maybe})",
        FABRIC_IN_PROGRESS: "is stuck in progress",
    }
    return failed(
        f"The NVLink fabric {states.get(health.fabric_state.value, 'has not started')} on "
        f"{wording.listed(gpu.label for gpu in waiting)}. CUDA jobs will fail with error 802.",
        "Start nvidia-fabricmanager, in the same version as the driver, and read /var/log/fabricmanager.log.",
        health.fabric_state, health.fabric_error,
        severity=INFO if any(gpu.passed_through for gpu in machine.gpus) else CRITICAL,
    ).on("machine", waiting)  # fmt: skip


def ports_of(nic: Part, case: Case) -> list[Port]:
    facts = [first(case.window.checkup.ports.get(f.address, f.ports), f.ports) for f in nic.functions]
    return [port for fact in facts for port in fact.maybe or () if port.up is not None]


def _data_nics(machine: Machine) -> list[Part]:
    return machine.nics


@check("nic-port", WARNING, each=_data_nics, pace="checkup")
def nic_port(nic: Part, case: Case) -> Iterator[Verdict]:
    """A data NIC's port is down or slower while its like are up, or is faster than its PCIe path. Where half
    of the ports or more are down, they look uncabled, and it is info.

    Cost: training across nodes runs at the speed of the slowest rail.
    Remedy: reseat the cable and the transceiver, and check the switch's port.
    Benign when: the port is a spare, or the card takes its lanes from two slots.
    """
    if not (ports := ports_of(nic, case)):
        raise Missing(pci.Function("").ports)
    # One chip serves both the compute and the storage network, on different boards and link layers.
    kin = [
        other
        for other in case.machine.peers(nic)
        if other.function.subsystem.maybe == nic.function.subsystem.maybe
    ]
    layers = [port.infiniband for port in ports]
    peers = [
        theirs
        for theirs in (ports_of(other, case) for other in kin)
        if [p.infiniband for p in theirs] == layers
    ]
    remedy = "Reseat the cable and the transceiver, and check the switch's port."
    any_up = any(port.up for port in ports)
    for position, port in enumerate(ports):
        name = f"Port {port.number} of {port.name} ({nic.place})"
        up = [theirs[position] for theirs in peers if theirs[position].up]
        if not port.up and up:
            # Sites cable every second card, or first ports only; a fault is the exception among its like.
            exception = 2 * len(up) > len(peers) + 1 or len(up) == len(peers)
            message = f"{name} is down, while {len(up)} of its like {'is' if len(up) == 1 else 'are'} up."
            yield failed(message, remedy, severity=WARNING if exception else INFO)
        if not port.gigabits:
            if port.up:
                yield unknown_because("The evidence does not show the ports' speeds.", "")
            continue
        rate = Fact(port.gigabits, "sysfs", f"{port.name} rate")
        usual = max(multimode([port.gigabits, *filter(None, (each.gigabits for each in up))]))
        if port.gigabits < usual:
            yield failed(f"{name} runs at {port.gigabits:g} Gb/s; its like run at {usual:g}.", remedy, rate)
        # InfiniBand up to QDR quotes its rate before 8b/10b coding.
        payload = port.gigabits * (0.8 if port.infiniband and port.gigabits <= 40 else 1)
        if (hop := linkstate.bottleneck(nic, case.window)) and payload > 8.01 * pci.bandwidth(*hop):
            yield failed(
                f"{name} runs at {port.gigabits:g} Gb/s, "
                f"but its PCIe path ({wording.link(*hop)}) carries only "
                f"{8 * pci.bandwidth(*hop):.0f} Gb/s.",
                "Mend the narrow PCIe link, or move the NIC to a faster slot.",
                rate,
            )
    yield (
        passed("Its ports keep up with their like.")
        if any_up
        else unknown_because(
            "No port of this NIC or its like is up, so there is nothing to compare.",
            "Cable the NICs, and audit again.",
        )
    )

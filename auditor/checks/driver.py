"""Whether the driver works, and holds every GPU that the bus has."""

from collections.abc import Iterator

from auditor import wording
from auditor.checks.base import (
    CRITICAL,
    WARNING,
    Case,
    Verdict,
    check,
    failed,
    passed,
    unknown_because,
    unknown_without,
    whole,
)
from auditor.facts import Fact, Missing, first
from auditor.model.claims import Kind
from auditor.model.driver import Fault
from auditor.model.machine import Identity, Machine
from auditor.model.parts import Part, place

_POWER_CYCLE = "Drain the node and power-cycle it. If it happens again, reseat the GPU and its power cables."
_REBOOT = "Drain the node, save `nvidia-bug-report.sh`, and reboot."
_RESET = "Drain it, run `dl-audit pause 300`, then `nvidia-smi -r`."
_ON_THE_HOST = "Run on the host, outside any job or container."


def _fault(gpu: Part, case: Case) -> Fact[Fault]:
    """The driver's latest trouble with a GPU, or else its word that there is none."""
    window = case.window
    facts = [window.latest(gpu.subject).fault, window.health(gpu.subject).fault, gpu.card.fault]
    return next((fact for fact in facts if fact.maybe not in (None, Fault.NONE)), first(*facts))


def _restriction(machine: Machine) -> str:
    bound = sum(gpu.function.driver.maybe == "nvidia" for gpu in machine.gpus)
    nodes = machine.host.gpu_device_nodes.maybe
    fewer_nodes = nodes is not None and nodes < bound and nodes == machine.driver.attached.maybe
    return machine.host.restriction.maybe or ("a job or container" if fewer_nodes else "")


def _identity(uuid: str | None, serial: str | None) -> str:
    known = wording.listed(filter(None, [uuid, serial and f"serial {serial}"]))
    return f" It is {known}." if known else ""


@check("gpu-lost", CRITICAL, each=whole, pace="sample")
def gpu_lost(machine: Machine, case: Case) -> Iterator[Verdict]:
    """A GPU has fallen off the bus, or the bus and the driver disagree about it. The daemon also misses a GPU
    that it has seen before. GPUs that are passed through, or hidden by a job or container, are left out.

    Cost: jobs on it die, and the GPUs after it are renumbered.
    Remedy: drain and power-cycle the node; if it happens again, reseat the GPU and its power cables.
    Benign when: the GPU was removed on purpose.
    """
    for gpu in machine.gpus:
        try:
            verdict = _presence(gpu, case)
        except Missing as missing:
            verdict = unknown_without(missing.fact)
        if verdict:
            yield verdict.on(gpu.subject, [gpu])
    yield from map(_vanished, machine.vanished)
    attributed = any(gpu.on_bus and not gpu.card.fault.known for gpu in machine.nvidia_gpus)
    for index, fault in (machine.driver.unidentified.maybe or {}).items():
        if fault is Fault.LOST and not attributed:
            yield failed(f"The driver counts GPU {index} and cannot reach it.", _POWER_CYCLE).on(
                f"GPU{index}"
            )
    if machine.driver.fault.maybe is Fault.LOST:
        yield failed("NVML will not start, because a GPU is lost.", _POWER_CYCLE, machine.driver.detail)


def _vanished(gpu: Identity) -> Verdict:
    name = "GPU" if gpu.index is None else f"GPU {gpu.index}"
    verdict = failed(
        f"{name} ({place(gpu.slot, gpu.address)}) was here and is gone.{_identity(gpu.uuid, gpu.serial)}",
        f"{_POWER_CYCLE} If it was removed on purpose, stop the daemon and delete its state.json.",
    )
    verdict.subject, verdict.affects = gpu.address, [gpu.address]
    return verdict


def _presence(gpu: Part, case: Case) -> Verdict | None:
    machine, window = case.machine, case.window
    if gpu.passed_through:
        return None
    if window.paused:
        return unknown_because("The daemon is paused for maintenance.", "Wait, or run `dl-audit pause 0`.")

    def lost(how: str, *evidence: Fact[object]) -> Verdict:
        seen = [state.celsius.value for state in window.history(gpu.subject) if state.celsius.known]
        last = f" Its last reading was {seen[-1]} °C." if seen else ""
        return failed(
            f"{gpu.where} {how}.{_identity(gpu.card.uuid.maybe, gpu.card.serial.maybe)}{last}",
            _POWER_CYCLE,
            *evidence,
        )

    fault, responds = _fault(gpu, case), gpu.function.responds
    on_link = window.samples[-1].links.get(gpu.subject)
    if (responds.maybe is False and not gpu.function.asleep.maybe) or (on_link and on_link.all_ones):
        return lost("has fallen off the bus: it reads as all ones", responds)
    if fault.maybe is Fault.LOST:
        return lost("is lost to the driver", fault)
    logged = window.checkup.log.map(lambda log: log.fallen.get(gpu.subject))
    if logged.known and fault.maybe is not Fault.NONE:
        return lost("has fallen off the bus, says the kernel log", logged)
    if gpu.address and not gpu.on_bus and Kind.GPU in machine.complete and not machine.is_guest:
        return lost("is known to the driver, and is no longer on the bus")
    driver = machine.driver
    if not gpu.is_nvidia:
        return passed("It answers on the bus.") if responds.value else None
    if fault.maybe is Fault.NONE:
        return passed("The driver reaches it.")
    if fault.known or gpu.function.asleep.maybe or driver.fault.value is not Fault.NONE:
        raise Missing(window.latest(gpu.subject).celsius)
    if (gpu.function.driver.maybe or "nvidia") != "nvidia":
        return None  # It was given to another driver.
    unidentified = set((driver.unidentified.maybe or {}).values())
    if (restriction := _restriction(machine)) or unidentified - {Fault.LOST}:
        return unknown_because(
            f"This process sees only some of the GPUs, from inside {restriction or 'a restricted view'}.",
            _ON_THE_HOST,
        )
    if not unidentified and driver.attached.value > sum(each.card.fault.known for each in machine.gpus):
        return unknown_because(
            "The driver's output covers only some of the GPUs.", "Add the whole output of `nvidia-smi -q`."
        )
    return lost(
        f"is on the bus, but the driver, which lists {wording.count(driver.attached.value, 'GPU')}, lacks it",
        driver.attached,
    )


@check("gpu-driver", CRITICAL, each=whole, pace="sample")
def gpu_driver(machine: Machine, case: Case) -> Iterator[Verdict]:
    """An NVIDIA GPU is present, and the driver is mismatched, crashing or not answering. A missing driver, or
    one that asks for a reset, is a warning. A driver that is bound, but that this process cannot reach, is
    unknown.

    Cost: new jobs cannot start, even while running ones carry on.
    Remedy: drain the node and reboot it, or install the driver.
    Benign when: the machine is fresh, and the driver is yet to be installed.
    """
    gpus, driver = machine.nvidia_gpus, machine.driver
    fault, detail = driver.fault.maybe, driver.detail.maybe
    # With no GPU in sight, only a driver that is wedged, or a dump that may lack the GPUs, is worth a word.
    unseen_gpus = Kind.GPU not in machine.complete and fault in (Fault.MISMATCH, Fault.NOT_LOADED)
    if not (gpus or unseen_gpus or fault in (Fault.HUNG, Fault.CRASHED)):
        return
    drivers = {gpu.function.driver.maybe for gpu in gpus}
    unbound = "nvidia" not in drivers and (None not in drivers or fault is Fault.NOT_LOADED)
    troubled = {
        gpu: each
        for gpu in gpus
        if (each := _fault(gpu, case).maybe) in (Fault.HUNG, Fault.CRASHED, Fault.RESET_REQUIRED)
    }
    faults = {*troubled.values(), *(driver.unidentified.maybe or {}).values()} & {Fault.HUNG, Fault.CRASHED}
    if fault is Fault.MISMATCH:
        versions = [
            f"{name} is {fact.value}"
            for name, fact in (("the library", driver.version), ("the kernel module", driver.module_version))
            if fact.known
        ]
        message = (
            "The NVIDIA library and kernel module do not "
            f"match{': ' * bool(versions)}{wording.listed(versions)}. New jobs will fail."
        )
        yield failed(
            message,
            "Drain the node, then reboot to load the new module.",
            driver.detail,
            driver.module_version,
        ).on("machine", gpus)
    elif fault in (Fault.HUNG, Fault.CRASHED) or (faults and len(troubled) in (0, len(gpus))):
        state = fault if fault and fault is not Fault.NONE else min(faults, key=str)
        yield failed(
            f"The NVIDIA driver is {state.value}{f' ({detail})' if detail else ''}.", _REBOOT, driver.fault
        ).on("machine", gpus)
    elif troubled:
        for gpu, each in troubled.items():
            if each is Fault.RESET_REQUIRED:
                verdict = failed(f"{gpu.where} needs a reset.", _RESET)
            else:
                verdict = failed(
                    f"The NVIDIA driver is {each.value} when it is asked about {gpu.where}.", _REBOOT
                )
            yield verdict.on(gpu.subject, [gpu])
    elif fault is not Fault.NONE and unbound:
        other = wording.listed(filter(None, drivers))
        yield failed(
            f"NVIDIA's driver is not running{f'; the GPUs are bound to {other}' if other else ''}. "
            "CUDA cannot be used.",
            "Install NVIDIA's driver, blacklist nouveau, and reboot. With Secure Boot, sign the module.",
            *(gpu.function.driver for gpu in gpus[:1]), driver.detail,
            severity=WARNING,
        ).on("machine", gpus)  # fmt: skip
    elif driver.fault.value is Fault.NONE and not case.window.paused:
        yield from filter(None, (_reset_request(gpu, case) for gpu in gpus))
        yield passed(
            f"Driver {driver.version.maybe} answers." if driver.version.known else "The driver answers."
        )
    elif case.window.paused:
        raise Missing(case.window.latest(gpus[0].subject).celsius)
    else:
        yield unknown_because(
            f"This process cannot reach NVIDIA's driver ({detail}).",
            f"Install the driver's libnvidia-ml. {_ON_THE_HOST}",
        )


def _reset_request(gpu: Part, case: Case) -> Verdict | None:
    health = case.window.health(gpu.subject)
    # A pending remap raises the same flag, and gpu-memory-errors tells of that.
    if not health.asks_for_reset.maybe or health.remap.map(lambda remap: remap.pending).maybe:
        return None
    verdict = failed(
        f"The driver asks for {gpu.where} to be reset.", _RESET, health.asks_for_reset, severity=WARNING
    )
    return verdict.on(gpu.subject, [gpu])

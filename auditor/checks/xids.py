"""Xids and SXids: the errors that NVIDIA's driver logs."""

from collections.abc import Iterator

from auditor import wording
from auditor.checks.base import Case, Input, check, whole
from auditor.checks.symptoms import Aspect, Reach, symptoms
from auditor.checks.verdict import CRITICAL, INFO, WARNING, Verdict, failed, passed
from auditor.facts import Fact
from auditor.model.machine import Machine
from auditor.model.results import Severity
from auditor.model.vendor import Feature
from auditor.model.window import Xid

_APPLICATION_XIDS = {
    13: "graphics engine exception",
    31: "illegal memory access",
    43: "job stopped",
    45: "job cleaned up",
}
_HARDWARE_XIDS = {
    48: "double-bit ECC error",
    63: "memory page retired or row remapped",
    64: "page retirement or row remap failed",
    74: "NVLink error",
    79: "fallen off the bus",
    92: "high single-bit ECC rate",
    94: "contained ECC error",
    95: "uncontained ECC error",
    119: "GSP timeout",
    120: "GSP error",
    121: "C2C error",
    140: "unrecovered ECC error",
    154: "recovery action needed",
    **dict.fromkeys(range(144, 151), "NVLink error"),
}
_MEMORY_XIDS = {48, 63, 64, 92, 94, 95, 140}
_REMEDIES = {
    INFO: "This is usually a bug in the application. Suspect the GPU only if other jobs hit it too.",
    WARNING: "Look the code up in NVIDIA's catalogue, and watch whether it returns.",
    CRITICAL: "Drain the node, save `nvidia-bug-report.sh`, and reset the GPU or reboot.",
}


@check(
    "gpu-xid",
    CRITICAL,
    each=whole,
    reads=Input.CHECKUP,
    explains=symptoms(Reach.SAME_SUBJECT, "gpu-driver", when=Aspect.HARDWARE_XID),
)
def xids(machine: Machine, case: Case) -> Iterator[Verdict]:
    """The kernel logged a hardware Xid or a fatal SXid in this boot. Application Xids (13, 31, 43 and 45) are
    info. Other Xids, and SXids marked non-fatal, are warnings.

    Cost: the job that was running has died, and the GPU may fail again.
    Remedy: drain the node, save `nvidia-bug-report.sh`, and reset the GPU or reboot.
    Benign when: the GPU has been reset since. The finding stays until the next boot.
    """
    log, gpus = case.window.checkup.log, machine.gpus_with(Feature.XIDS)
    if not gpus and not log.known:
        return
    by_address: dict[str, list[Xid]] = {}
    for xid in log.value.xids:
        by_address.setdefault(xid.address, []).append(xid)
    for gpu in gpus:
        if gpu.address and gpu.subject not in by_address:
            yield passed("No Xid in the log.").on_part(gpu)
    for address, found in by_address.items():
        yield _judge(address, _without_details(found), machine)


def _without_details(found: list[Xid]) -> list[Xid]:
    """Only an SXid's first line says whether it is fatal; the lines after it give details."""
    harmless = {xid.code for xid in found if xid.fatal is False} - {xid.code for xid in found if xid.fatal}
    return [xid for xid in found if xid.fatal is False or xid.code not in harmless]


def _severity_of(xid: Xid) -> Severity:
    if xid.from_switch:
        return WARNING if xid.fatal is False else CRITICAL
    return INFO if xid.code in _APPLICATION_XIDS else CRITICAL if xid.code in _HARDWARE_XIDS else WARNING


def _name(xid: Xid) -> str:
    if xid.from_switch:
        return f"SXid {xid.code}"
    meaning = _APPLICATION_XIDS.get(xid.code) or _HARDWARE_XIDS.get(xid.code)
    return f"Xid {xid.code} ({meaning})" if meaning else f"Xid {xid.code}"


def _judge(address: str, found: list[Xid], machine: Machine) -> Verdict:
    worst = max(reversed(found), key=lambda xid: _severity_of(xid).rank)
    gpus = [gpu for gpu in machine.gpus if gpu.subject == address]
    where = gpus[0].where if gpus else f"{'NVSwitch' if worst.from_switch else 'GPU'} {address}"
    return failed(
        f"{where} logged {wording.listed(map(_name, (worst, *found)))} in this boot.",
        _REMEDIES[_severity_of(worst)],
        Fact(worst.line, "kernel-log", address),
        brief=_name(worst),
        severity=_severity_of(worst),
        aspect=_aspect(found),
    ).on(address, machine.gpus if worst.from_switch else gpus)


def _aspect(found: list[Xid]) -> Aspect:
    grave = {xid.code for xid in found if _severity_of(xid) is CRITICAL}
    if not grave:
        return Aspect.NONE
    return Aspect.HARDWARE_XID | Aspect.GPU_MEMORY if grave <= _MEMORY_XIDS else Aspect.HARDWARE_XID

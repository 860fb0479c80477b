"""Errors that the hardware has counted or the kernel has logged."""

import math
from collections.abc import Callable, Iterator
from operator import attrgetter

from auditor import wording
from auditor.checks.base import (
    CRITICAL,
    INFO,
    WARNING,
    Case,
    Verdict,
    check,
    data_links,
    failed,
    nvidia_gpus,
    passed,
    unknown_because,
    whole,
)
from auditor.facts import Fact, Gap, Missing, first
from auditor.model import linkstate, pci
from auditor.model.machine import Machine
from auditor.model.parts import Link, Part
from auditor.model.results import Severity
from auditor.model.window import NO_COUNTERS, Checkup, ErrorCounts, KernelLog, Xid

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
Counter = Callable[[Checkup], int | None]
_UNCOUNTED, _EMPTY_LOG = ErrorCounts(), KernelLog()


def _counter(link: Link, case: Case, kind: str) -> Counter:
    """A link's errors: both ends', and what its root port counted beyond the links that are watched."""
    own, own_below = attrgetter(f"{kind}.maybe"), attrgetter(f"{kind}_below.maybe")
    root = link.port if link.port and case.machine.tree.role(link.port) is pci.Role.ROOT else None

    def count(checkup: Checkup) -> int | None:
        counts = checkup.errors
        known = [n for end in link.ends if (n := own(counts.get(end, _UNCOUNTED))) is not None]
        if root and (subtree := own_below(counts.get(root.address, _UNCOUNTED))):
            watched = {end for part in link.serves for each in part.links for end in each.ends}
            known.append(max(subtree - sum(own(counts.get(end, _UNCOUNTED)) or 0 for end in watched), 0))
        return sum(known) if known else None

    return count


def error_totals(link: Link, case: Case) -> tuple[int | None, int | None]:
    checkup = case.window.checkup
    return _counter(link, case, "correctable")(checkup), _counter(link, case, "uncorrectable")(checkup)


def _error_limit(link: Link, case: Case) -> int:
    now = linkstate.running(link, case.window)
    generation = first(linkstate.expected_generation(link, now), now.generation).maybe or 4
    return math.ceil(case.limits.pcie_error_factor * pci.GIGATRANSFERS[generation] * (now.width.maybe or 16))


@check("pcie-errors", WARNING, each=data_links, pace="checkup")
def pcie_errors(link: Link, case: Case) -> Verdict:
    """On either end of a hop, or in its root port's totals, correctable errors or replays grow faster than
    0.06 x GT/s x lanes a minute. A new uncorrectable error is critical. Rates are taken over at least 60 s,
    and an old total is at most info.

    Cost: every error is a resend, and a storm often comes before a GPU falls off the bus.
    Remedy: reseat or replace the riser or cable; capping the link a generation lower is a stopgap.
    Benign when: the errors came with a hot-plug or a GPU reset.
    """
    window, gpu = case.window, link.gpu
    remedy = f"Reseat or replace the riser or cable{f' below port {link.port.address}' if link.port else ''}."
    correctable, uncorrectable = _counter(link, case, "correctable"), _counter(link, case, "uncorrectable")

    def replays(checkup: Checkup) -> int | None:
        return checkup.gpus[gpu.subject].replays.maybe if gpu and gpu.subject in checkup.gpus else None

    def evidence(name: str, value: float) -> Fact[float]:
        return Fact(round(value), "counters", f"{link.subject} {name}")

    if new := window.growth(uncorrectable):
        message = (
            f"{link.name} has had {wording.count(new, 'new uncorrectable error')}. It serves {link.served}."
        )
        return failed(
            message, f"Drain the node. {remedy}", evidence("new uncorrectable errors", new), severity=CRITICAL
        )
    log = window.checkup.log.maybe
    logged = [log.errors[end] for end in link.ends if log and end in log.errors]
    rates = {"correctable errors": window.rate(correctable), "replays": window.rate(replays)}
    if logged and rates["correctable errors"] is None:
        rates["logged errors"] = sum(errors.last_minute for errors in logged)
    for name, rate in rates.items():
        if rate and rate > (limit := _error_limit(link, case)):
            message = (
                f"{link.name} has at least {rate:.0f} {name} a minute; up to {limit} is normal. "
                f"It serves {link.served}."
            )
            return failed(message, remedy, evidence(f"{name} a minute", rate))
    old_bad = uncorrectable(window.checkup) or sum(errors.uncorrectable for errors in logged)
    old = correctable(window.checkup) or sum(errors.correctable for errors in logged)
    if old_bad or logged or old > _error_limit(link, case):
        return failed(
            f"{link.name} has had {old} correctable and {old_bad} uncorrectable errors since boot, "
            "and is not seen to gain them fast.",
            "Watch it under load, with `dl-audit now --load 60`.",
            evidence("correctable errors", old), evidence("uncorrectable errors", old_bad),
            severity=INFO,
        )  # fmt: skip
    if all(rate is None for rate in rates.values()):
        if correctable(window.checkup) is None:
            raise Missing(first(window.checkup.errors.get(link.subject, _UNCOUNTED).correctable, NO_COUNTERS))
        if old:
            return unknown_because("An error rate takes two readings.", "Run with `--window 60`.")
    return passed("No errors to speak of.")


def _severity_of(xid: Xid) -> Severity:
    if xid.from_switch:
        return WARNING if xid.non_fatal else CRITICAL
    return INFO if xid.code in _APPLICATION_XIDS else CRITICAL if xid.code in _HARDWARE_XIDS else WARNING


@check("gpu-xid", CRITICAL, each=whole, pace="checkup")
def xids(machine: Machine, case: Case) -> Iterator[Verdict]:
    """The kernel logged a hardware Xid or a fatal SXid in this boot. Application Xids (13, 31, 43 and 45) are
    info. Other Xids, and SXids marked non-fatal, are warnings.

    Cost: the job that was running has died, and the GPU may fail again.
    Remedy: drain the node, save `nvidia-bug-report.sh`, and reset the GPU or reboot.
    Benign when: the GPU has been reset since. The finding stays until the next boot.
    """
    log = case.window.checkup.log
    by_address: dict[str, list[Xid]] = {}
    for xid in (log.value if machine.nvidia_gpus else log.maybe or _EMPTY_LOG).xids:
        by_address.setdefault(xid.address, []).append(xid)
    gpus = {gpu.subject: gpu for gpu in machine.gpus}
    for gpu in machine.nvidia_gpus:
        if gpu.address and gpu.subject not in by_address:
            yield passed("No Xid in the log.").on(gpu.subject, [gpu])
    for address, found in by_address.items():
        # Only an SXid's first line says whether it is fatal; the lines after it give details.
        non_fatal = {xid.code for xid in found if xid.non_fatal} - {
            xid.code for xid in found if ", Fatal" in xid.line
        }
        found = [xid for xid in found if xid.non_fatal or xid.code not in non_fatal]
        worst = max(reversed(found), key=lambda xid: _severity_of(xid).rank)
        severity, names = _severity_of(worst), _APPLICATION_XIDS | _HARDWARE_XIDS
        codes = (
            f"SXid {xid.code}"
            if xid.from_switch
            else f"Xid {xid.code}" + (f" ({names[xid.code]})" if xid.code in names else "")
            for xid in (worst, *found)
        )
        where = (
            gpus[address].where
            if address in gpus
            else f"{'NVSwitch' if worst.from_switch else 'GPU'} {address}"
        )
        remedy = {
            INFO: "This is usually a bug in the application. Suspect the GPU only if other jobs hit it too.",
            WARNING: "Look the code up in NVIDIA's catalogue, and watch whether it returns.",
            CRITICAL: "Drain the node, save `nvidia-bug-report.sh`, and reset the GPU or reboot.",
        }[severity]
        affected = machine.gpus if worst.from_switch else [gpus[address]] if address in gpus else []
        line = Fact(worst.line, "kernel-log", address)
        yield failed(
            f"{where} logged {wording.listed(codes)} in this boot.", remedy, line, severity=severity
        ).on(address, affected)


@check("gpu-memory-errors", CRITICAL, each=nvidia_gpus, pace="checkup")
def memory_errors(gpu: Part, case: Case) -> Verdict | None:
    """A GPU has had uncorrectable ECC errors in this boot, a row remap has failed, or its SRAM is past its
    limit of errors. A pending remap or page retirement, or a storm of corrected errors, is a warning. A remap
    that is pending only for corrected errors is info: no data was lost.

    Cost: jobs crash, or train on corrupted numbers.
    Remedy: drain the GPU and reset it; have it replaced if a remap failed or the errors return.
    Benign when: one error was contained, and the row is remapped after a reset.
    """
    health = case.window.health(gpu.subject)
    remap, errors = health.remap.maybe, health.uncorrected_errors
    reset = "Drain the GPU, run `dl-audit pause 300`, and reset it with `nvidia-smi -r`."
    if remap and remap.failed:
        return failed(
            f"{gpu.where} could not remap a bad memory row.",
            "Drain the GPU and have it replaced.",
            health.remap,
        )
    if health.sram_worn_out.maybe:
        return failed(
            f"{gpu.where} has passed its limit of SRAM errors.",
            "Drain the GPU and have it replaced.",
            health.sram_worn_out,
        )
    if errors.maybe:
        message = (
            f"{gpu.where} has had {wording.count(errors.value, 'uncorrectable ECC error')} in this boot."
        )
        return failed(message, f"{reset} Have it replaced if they return.", errors)
    rate = case.window.rate(
        lambda c: c.gpus[gpu.subject].corrected_errors.maybe if gpu.subject in c.gpus else None
    )
    if rate and rate > case.limits.corrected_errors_per_minute:
        message = f"{gpu.where} corrects at least {rate:.0f} memory errors a minute."
        return failed(
            message,
            "Plan to have it replaced: its memory is degrading.",
            health.corrected_errors,
            severity=WARNING,
        )
    if (remap and remap.pending) or health.retirement_pending.maybe:
        precaution = remap is not None and remap.correctable > 0 and not remap.uncorrectable
        message = (
            f"{gpu.where} has {'weak' if precaution else 'bad'} memory that stays in use until the GPU is "
            "reset."
        )
        return failed(
            message, reset, health.remap, health.retirement_pending, severity=INFO if precaution else WARNING
        )
    if health.remap.gap is not Gap.UNSUPPORTED and not health.retirement_pending.known and errors.known:
        _ = health.remap.value
    if errors.gap is Gap.UNSUPPORTED:
        return None  # It has no ECC, or has it turned off.
    return passed(f"{errors.value} uncorrectable errors, and no remap pending.")

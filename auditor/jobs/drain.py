"""A scheduler's reason for draining a node, and whether an audit shows all of it mended.

The reason itself lists what was wrong, since the scheduler keeps it when a diskless node forgets everything:
`CRITICAL: gpu-xid 1c:00.0: Xid 48 (+1) {8 GPUs; gpu-xid boot 7d1c2a 1c:00.0; psu pass 7d1c2a psu:PS2}`.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote

from auditor.audit.report import Report
from auditor.checks import CHECKS
from auditor.model import pci
from auditor.model.driver import BUSY_PERCENT
from auditor.model.results import Area, Lasts, Result, Severity

MAX_LIST_LENGTH = 160  # Slurm's accounting keeps 255 bytes of a reason.
ALL_SUBJECTS, NO_BOOT = "*", "-"
_PROOFS = {
    Lasts.UNTIL_GONE: "gone",
    Lasts.UNTIL_PASS: "pass",
    Lasts.UNTIL_PASS_OR_BOOT: "pass",
    Lasts.UNTIL_PASS_UNDER_LOAD: "load",
    Lasts.UNTIL_QUIET: "quiet",
    Lasts.UNTIL_BOOT: "boot",
}
_LIST = re.compile(r" \{(\d{1,4}) GPUs?((?:; [\w-]+ \w+ [\w-]+ [^ ;}]+)*)\}")
_HEADLINE = re.compile(r"(?:CRITICAL|WARNING): ([\w-]+) (.+?): ")


class Debt(NamedTuple):
    """A finding that must be shown mended."""

    check: str
    proof: str
    boot: str
    subject: str


def _name(subject: str) -> str:
    return quote(pci.short(subject), safe=":")


def _boot(report: Report) -> str:
    return re.sub(r"\W", "", report.boot_id or "")[:8] or NO_BOOT


def _listed(reason: str) -> list[Debt]:
    found = _LIST.search(reason)
    groups = (group.split() for group in found[2].split("; ")[1:]) if found else ()
    return [
        Debt(check, proof, boot, each)
        for check, proof, boot, subjects in groups
        for each in subjects.split(",")
    ]


def _as_list(gpus: int, debts: list[Debt]) -> str:
    groups: dict[str, list[str]] = {}
    for debt in debts:
        groups.setdefault(f"{debt.check} {debt.proof} {debt.boot}", []).append(debt.subject)

    def text() -> str:
        return "".join(f"; {shared} {','.join(subjects)}" for shared, subjects in groups.items())

    for shared in sorted(groups, key=lambda each: -len(groups[each])):
        if len(text()) > MAX_LIST_LENGTH:
            groups[shared] = [ALL_SUBJECTS]
    return f" {{{gpus} GPU{'s' * (gpus != 1)}{text()}}}"


def reason(line: str, report: Report, fail_on: Severity, before: str | None) -> str:
    """The reason to drain for. One that is there already stays, and gains the findings that it lacks."""
    debts = [
        Debt(f.check, _PROOFS[f.lasts or Lasts.UNTIL_PASS], _boot(report), _name(f.subject))
        for f in report.findings
        if f.severity.rank >= fail_on.rank
    ]
    if before is None:
        return line + _as_list(len(report.gpus), debts)
    if not (found := _LIST.search(before)):
        return before
    owed = _listed(before)
    # What fails again in a later boot is owed for that boot.
    kept = [old for old in owed if not any(new._replace(boot=old.boot) == old != new for new in debts)]
    added = [new for new in debts if new not in kept and new._replace(subject=ALL_SUBJECTS) not in kept]
    return before[: found.start()] + _as_list(int(found[1]), kept + added) if added else before


def unproven(before: str, report: Report, *, from_daemon: bool) -> Iterator[str]:
    """What is not shown mended, in a report with no finding to drain for."""
    if found := _LIST.search(before):
        debts = _listed(before)
        if len(report.gpus) < int(found[1]):
            yield f"it had {found[1]} GPUs, and has {len(report.gpus)}"
    elif (headline := _HEADLINE.search(before)) and headline[1] in CHECKS:
        debts = [Debt(headline[1], _PROOFS[CHECKS[headline[1]].lasts], NO_BOOT, _name(headline[2]))]
        if re.search(r" \(\+\d+\)", before) and not _is_wholly_seen(report):
            yield "it had more findings, so all must pass under load"
    else:
        debts = []
        yield "its reason names no finding"
    for debt in debts:
        if lack := _lack(debt, report, from_daemon):
            yield f"{debt.check} {debt.subject} {lack}"


def _busy(report: Report) -> set[str | None]:
    heated = {row.address for row in report.load if row.heated_seconds and not row.remark}
    return {r.address for r in report.gpus if (r.utilisation_percent or 0) >= BUSY_PERCENT} | heated


def _is_wholly_seen(report: Report) -> bool:
    hidden = any(r.verdict == "unknown" and r.severity is Severity.CRITICAL for r in report.results)
    return not hidden and len(_busy(report)) == len(report.gpus)


def _lack(debt: Debt, report: Report, from_daemon: bool) -> str | None:
    if debt.check in report.disabled:
        return None
    of_check = [result for result in report.results if result.check == debt.check]
    own = [result for result in of_check if debt.subject in (_name(result.subject), ALL_SUBJECTS)]
    if own and all(result.waived for result in own):
        return None
    boots = {debt.boot, _boot(report)}
    rebooted, is_same_boot = (
        len(boots) == 2 and NO_BOOT not in boots,
        len(boots) == 1 and NO_BOOT not in boots,
    )
    # Some subjects, such as an NVSwitch, are named only while they fail.
    may_go = debt.proof in ("gone", "boot") or debt.subject == "machine" or debt.subject.startswith("GPU")
    if not (shown := own or (of_check if may_go else [])) or not all(_is_sound(each, debt) for each in shown):
        return "has not passed"
    if from_daemon and is_same_boot:
        return None  # It would still hold the finding, had it seen no proof.
    if debt.proof == "boot" and is_same_boot:
        return "needs a reboot"
    if debt.proof == "load" or (debt.proof == "quiet" and not rebooted):
        return _lack_of_load(shown, report)
    return None


def _is_sound(result: Result, debt: Debt) -> bool:
    """An old total of errors is info, and no fault. A brake that flickers is info too, and is one."""
    is_advice = (
        result.is_finding and result.severity is Severity.INFO and debt.proof in ("gone", "quiet", "boot")
    )
    return result.verdict == "pass" or result.waived or is_advice


def _lack_of_load(shown: list[Result], report: Report) -> str | None:
    gpus = {part for result in shown for part in result.affects} & {row.address for row in report.gpus}
    if not gpus <= _busy(report):
        return "has not passed under load"
    # A GPU at its limit slips in and out of slowdown, so one good moment proves nothing.
    is_of_heat = CHECKS[shown[0].check].area is Area.COOLING
    warm = [f for f in report.findings if CHECKS[f.check].area is Area.COOLING and f.severity.rank]
    return "is still hot" if is_of_heat and any(gpus & {*f.affects} for f in warm) else None

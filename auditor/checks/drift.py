"""The machine against its baseline."""

from collections.abc import Iterator

from auditor import wording
from auditor.checks.base import (
    CRITICAL,
    INFO,
    WARNING,
    Case,
    Verdict,
    check,
    failed,
    passed,
    unknown_because,
    whole,
)
from auditor.model.drift import Change, Difference, differences
from auditor.model.layout import project
from auditor.model.machine import Machine

_REWRITE = "If it is meant, write the baseline again with `dl-audit baseline --force`."


@check("baseline-drift", WARNING, each=whole, pace="checkup")
def baseline_drift(machine: Machine, case: Case) -> Iterator[Verdict]:
    """The machine differs from its baseline. A missing device is critical, something worse is a warning, and
    a mere change is info. What could not be read is unknown.

    Cost: the machine is not what was ordered or accepted. Nothing else catches a GPU that is missing since
    boot.
    Remedy: restore the part or the BIOS setting, or write the baseline again.
    Benign when: the change was planned.
    """
    if case.baseline is None:
        return
    by_subject: dict[str, list[Difference]] = {"machine": []}
    for difference in differences(case.baseline, project(machine, case.window)):
        by_subject.setdefault(difference.subject, []).append(difference)
    for subject, found in by_subject.items():
        changes = {difference.change for difference in found}
        told = wording.listed(difference.text for difference in found)
        if not found:
            verdict = passed("The counts, CPUs and memory match the baseline.")
        elif changes == {Change.UNKNOWN}:
            verdict = unknown_because(f"The evidence {told}.", "")
        else:
            severity = CRITICAL if Change.MISSING in changes else WARNING if Change.WORSE in changes else INFO
            action = (
                "Reseat or restore the part, and check the BIOS settings. " if severity is not INFO else ""
            )
            verdict = failed(
                f"Against its baseline, the machine {told}.", action + _REWRITE, severity=severity
            )
        verdict.subject, verdict.affects = subject, [] if subject == "machine" else [subject]
        yield verdict

"""From evidence to a report. `now` asks an Auditor once, and the daemon asks one again and again."""

import datetime

from msgspec import Struct
from msgspec.structs import replace

from auditor.audit import causes, describe
from auditor.audit.policy import Policy
from auditor.audit.report import SCHEMA, LinkRow, Report, status_of
from auditor.checks import CHECKS
from auditor.checks.base import Case, Check, Input, Judged
from auditor.model import layout
from auditor.model.layout import Layout
from auditor.model.machine import Machine
from auditor.model.results import Result
from auditor.model.window import Window
from auditor.recording import Recording
from auditor.sources import assemble

_EVERYTHING = Input.SURVEY | Input.CHECKUP | Input.LINKS | Input.SAMPLE


class Audit(Struct, frozen=True):
    case: Case
    report: Report


class Auditor:
    """Keeps each check's results, and runs it again only when something that it reads has changed."""

    def __init__(self, policy: Policy, baseline: Layout | None) -> None:
        self.policy, self._baseline = policy, baseline
        self._checks = [check for check in CHECKS.values() if check.id not in policy.disabled]
        self._before: Case | None = None
        self._today = datetime.date.today()
        self._judged: dict[str, list[Judged]] = {}
        self._layout, self._fingerprint = Layout(), ""
        self._links: dict[str, LinkRow] = {}

    def audit(self, machine: Machine, window: Window, time: float | None) -> Audit:
        case, today = Case(machine, window, self.policy.thresholds, self._baseline), datetime.date.today()
        # Waivers expire by the day.
        changed = _changes(self._before, case) if self._before and today == self._today else _EVERYTHING
        self._before, self._today = case, today
        for check in self._checks:
            if check.reads & changed:
                self._judged[check.id] = self._run(check, case)
        if changed != Input.SAMPLE:
            self._layout, self._links = layout.project(machine, window), describe.link_rows(case)
            self._fingerprint = layout.fingerprint(self._layout)
        return Audit(case, self._report(case, time))

    def _run(self, check: Check, case: Case) -> list[Judged]:
        return [
            Judged(self.policy.applied_to(result, case.machine, self._today), verdict)
            for result, verdict in check.run(case)
        ]

    def _results(self, machine: Machine) -> list[Result]:
        """The gravest first, and then in the catalogue's order."""
        judged = [each for of_check in self._judged.values() for each in of_check]
        results = [each.result for each in judged]
        if caused_by := causes.root_causes(judged, {gpu.subject for gpu in machine.gpus}):
            results = [replace(r, caused_by=caused_by.get(r.key)) if r.is_finding else r for r in results]
        return sorted(results, key=lambda result: -result.weight)

    def _report(self, case: Case, time: float | None) -> Report:
        machine, results = case.machine, self._results(case.machine)
        lost = {
            each.result.subject for each in self._judged.get("gpu-lost", ()) if each.result.verdict == "fail"
        }
        gpus = describe.gpu_rows(case, self._links, lost)
        return Report(
            schema=SCHEMA,
            status=status_of(results, audited=bool(gpus) and not case.window.paused),
            gpus=gpus,
            results=results,
            host=machine.host.name.maybe,
            time=time,
            summary=describe.summary(machine),
            notes=describe.notes(machine),
            sources=describe.sources(case),
            links=list(self._links.values()),
            fans_rpm=describe.fans_rpm(case),
            port_gigabits=describe.port_gigabits(case),
            xids=describe.xids(case),
            load=describe.load_rows(case),
            layout=self._layout,
            fingerprint=self._fingerprint,
        )


def _changes(before: Case, now: Case) -> Input:
    """Nothing writes into a machine or a window, so what is the same object is unchanged."""
    if now.machine is not before.machine:
        return _EVERYTHING
    changed = Input.SAMPLE
    if now.window.checkup is not before.window.checkup:
        changed |= Input.CHECKUP
    if now.window.links is not before.window.links:
        changed |= Input.LINKS
    return changed


def audit(recording: Recording, policy: Policy | None = None, baseline: Layout | None = None) -> Audit:
    return Auditor(policy or Policy(), baseline).audit(*assemble.replay(recording), recording.header.time)

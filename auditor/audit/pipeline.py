"""From evidence to a report."""

import datetime
from collections.abc import Iterable

from msgspec import Struct

from auditor.audit import describe
from auditor.audit.policy import Policy
from auditor.audit.report import SCHEMA, LinkRow, Report, status_of
from auditor.checks import CHECKS
from auditor.checks.base import Case, Check, weight
from auditor.model import layout
from auditor.model.driver import Fault
from auditor.model.layout import Layout
from auditor.model.results import Result
from auditor.recording import Recording
from auditor.sources import assemble

_ORDER = {check_id: position for position, check_id in enumerate(CHECKS)}


class Audit(Struct):
    case: Case
    report: Report


def audit(recording: Recording, policy: Policy | None = None, baseline: Layout | None = None) -> Audit:
    policy = policy or Policy()
    case = Case(*assemble.replay(recording), policy.thresholds, baseline)
    results = run_checks(CHECKS.values(), case, policy)
    shape, links = layout.project(case.machine, case.window), describe.link_rows(case)
    return Audit(case, report_on(case, results, shape, links, recording.header.time))


def run_checks(checks: Iterable[Check], case: Case, policy: Policy) -> list[Result]:
    results = [result for check in checks if check.id not in policy.disabled for result in check.run(case)]
    if policy.severities or policy.waivers:
        today = datetime.date.today()
        for result in results:
            policy.apply(result, case.machine, today)
    return results


def report_on(
    case: Case, results: list[Result], shape: Layout, links: dict[str, LinkRow], time: float | None
) -> Report:
    machine = case.machine
    gpus = describe.gpu_rows(case, links)
    lost = {result.subject for result in results if result.check == "gpu-lost" and result.verdict == "fail"}
    for row in gpus:
        row.lost = row.address in lost
    return Report(
        SCHEMA,
        status_of(results, audited=bool(gpus) and not case.window.paused),
        gpus,
        sorted(results, key=lambda result: (-weight(result), _ORDER[result.check])),
        machine.host.name.maybe,
        time,
        describe.summary(machine),
        describe.notes(machine),
        _sources(case),
        list(links.values()),
        {
            sensor.name: sensor.rpm
            for sensor in case.window.checkup.sensors.maybe or ()
            if sensor.rpm is not None
        },
        describe.port_gigabits(case),
        describe.xids(case),
        describe.load_rows(case),
        shape,
        layout.fingerprint(shape),
    )


def _sources(case: Case) -> dict[str, bool]:
    """The driver can fail after the survey that found it up."""
    faults = {state.fault.maybe for state in case.window.samples[-1].gpus.values()}
    down = case.window.paused or Fault.HUNG in faults or Fault.CRASHED in faults
    return {source: up and not (down and source == "nvml") for source, up in case.machine.sources.items()}

"""One line, for schedulers and for Nagios."""

import re

from auditor import wording
from auditor.audit.report import Report
from auditor.model import pci
from auditor.model.results import Result, Severity
from auditor.render import phrases

MAX_LENGTH = 80
_NAGIOS_STATES = ("OK", "WARNING", "CRITICAL", "UNKNOWN")


def plain(text: str) -> str:
    """ASCII, since node-problem-detector counts bytes; and no `|`, which starts Nagios's performance data."""
    return wording.printable(text).replace("°", "").replace("|", "/").encode("ascii", "replace").decode()


def line(report: Report) -> str:
    if report.status in ("ok", "unknown"):
        gpus = wording.count(len(report.gpus), "GPU") if report.gpus else "no GPU found"
        return f"{report.status.upper()}: {gpus}, {phrases.tally(report)}"[:MAX_LENGTH]
    worst, *others = [finding for finding in report.findings if finding.severity.rank]
    tail = f" (+{len(others)})" if others else ""
    text = plain(f"{report.status.upper()}: {worst.check} {pci.short(worst.subject)}: {_gist(worst)}")
    room = MAX_LENGTH - len(tail)
    return (text if len(text) <= room else text[: room - 3].rstrip() + "...") + tail


def _gist(finding: Result) -> str:
    """The first clause, without the words and addresses that take most of the room."""
    clause = re.split(r"[.;] ", finding.message)[0].removesuffix(".")
    return re.sub(r"^(?:The|Against its baseline, the machine) | \([^)]*\)| [0-9a-f]{4,}:\S+", "", clause)


def nagios_code(report: Report, fail_on: Severity) -> int:
    code = report.exit_code(fail_on)
    return 2 if code == 1 and report.status == "critical" else code


def nagios(report: Report, fail_on: Severity) -> str:
    code = nagios_code(report, fail_on)
    headline = (
        f"{report.findings[0].check}: {report.findings[0].message}" if code in (1, 2) else report.summary
    )
    counts = {
        severity.value: sum(f.severity is severity for f in report.findings)
        for severity in reversed(Severity)
    }
    figures = {"gpus": len(report.gpus), **counts, "unknown": report.count("unknown")}
    data = " ".join(f"{name}={value};;;0" for name, value in figures.items())
    details = [
        plain(f"{f.severity.value.upper()} {f.check} {f.subject}: {f.message}") for f in report.findings
    ]
    return "\n".join(
        [f"DL-AUDIT {_NAGIOS_STATES[code]} - {plain(headline)} ({phrases.tally(report)}) | {data}", *details]
    )

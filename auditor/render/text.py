"""The report for a person at a terminal."""

from auditor import wording
from auditor.audit.report import Report
from auditor.model.results import Result
from auditor.render import phrases
from auditor.render.terminal import STYLES, Page, Piece

_SHOWN_IN_FULL = 2


def write(page: Page, report: Report, *, verbose: bool = False) -> None:
    verdict = "NO GPU FOUND" if report.status == "unknown" and not report.gpus else report.status.upper()
    page.paragraph((verdict, STYLES[report.status]), f"  {phrases.tally(report)}")
    page.paragraph((f"{report.host}: " if report.host else "") + report.summary)
    for note in report.notes:
        page.paragraph((note, "dim"))
    if report.gpus:
        _gpu_table(page, report)
    else:
        page.line()
        page.paragraph("There is no GPU to audit here. Run `dl-audit demo` to see a report.")
    if report.load:
        _load_table(page, report)
    for group in phrases.like_findings(report.results):
        _findings(page, group, report, verbose)
    if gaps := phrases.gaps(report):
        page.line()
        page.line(("Not checked", STYLES["unknown"]))
        for message, checks in gaps.items():
            page.paragraph((f"{checks}: ", "bold"), message, indent=2, hang=2)
    if verbose:
        page.line()
        page.line(("Passed", STYLES["ok"]))
        for result in report.results:
            if result.verdict == "pass":
                page.paragraph(
                    (result.check, "bold"), f" {result.subject}: {result.message}", indent=2, hang=2
                )


def _gpu_table(page: Page, report: Report) -> None:
    columns = {"pcie-width": "Link", "pcie-speed": "Link", "gpu-lost": "Link", "pcie-slot-limit": "Possible"}
    columns |= {
        "nic-placement": "NIC",
        "gpu-hot": "Temp",
        "thermal-throttle": "Temp",
        "fan-stalled": "Fan",
        "fan-curve": "Fan",
    }
    marks = {
        (subject, columns[finding.check]): STYLES[finding.severity.value]
        for finding in reversed(report.findings)
        if finding.check in columns
        for subject in finding.affects
    }
    rows: list[list[Piece]] = [
        [
            (cell, marks.get((row.address or f"GPU{row.index}", name), ""))
            for name, cell in zip(phrases.GPU_COLUMNS, phrases.gpu_cells(row, report), strict=True)
        ]
        for row in report.gpus
    ]
    page.line()
    page.table(
        phrases.GPU_COLUMNS,
        rows,
        optional=("Slot", "Address") if all(r.index is not None for r in report.gpus) else ("Slot", "GPU"),
    )
    if legend := phrases.link_legend(report):
        page.line((legend, "dim"))


def _load_table(page: Page, report: Report) -> None:
    page.line()
    page.table(phrases.LOAD_COLUMNS, (phrases.load_cells(row, report) for row in report.load))
    page.line((phrases.LOAD_LEGEND, "dim"))
    remarks: dict[str, list[str]] = {}
    for row in report.load:
        if row.remark:
            remarks.setdefault(row.remark, []).append(phrases.name_of(row.address, report))
    for remark, gpus in remarks.items():
        page.paragraph(f"{wording.listed(gpus)} {remark}.", hang=2)


def _findings(page: Page, group: list[Result], report: Report, verbose: bool) -> None:
    head = group[0]
    label = ("WAIVED", "bold") if head.waived else (head.severity.value.upper(), STYLES[head.severity.value])
    page.line()
    page.line(label, (f" {head.check}", "bold"), f" ({len(group)})" if len(group) > 1 else "")
    shown = group if verbose or len(group) <= _SHOWN_IN_FULL else group[:1]
    for result in shown:
        page.paragraph(result.message, indent=2)
        for evidence in result.evidence if verbose else ():
            page.paragraph(
                (f"{evidence.source}: {evidence.name} = {evidence.value}", "dim"), indent=4, hang=2
            )
    if rest := group[len(shown) :]:
        others = wording.listed((phrases.name_of(each.subject, report) for each in rest), limit=16)
        page.paragraph(f"Also {others}; --verbose shows each.", indent=2)
    for advice in dict.fromkeys(
        f"Waived: {r.waiver_reason}" if r.waived else f"Fix: {r.remedy}" for r in shown
    ):
        page.paragraph((advice, "dim" if head.waived else "green"), indent=2, hang=2)

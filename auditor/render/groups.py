"""A comparison, in words."""

from auditor import wording
from auditor.jobs.compare import Comparison
from auditor.render.terminal import STYLES, Screen

_PLURAL = {"has": "have", "lacks": "lack", "does": "do", "shows": "show"}
_MAX_DIFFERENCES = 6


def write(screen: Screen, comparison: Comparison) -> None:
    usual, *odd = comparison.groups
    machines = [machine for group in comparison.groups for machine in group.machines]
    if len(machines) == 2:
        screen.paragraph(f"Against {machines[0]}, {machines[1]}" + (":" if odd else " is built alike."))
        for difference in odd[0].differences if odd else ():
            screen.paragraph((difference, STYLES["warning"]), indent=2, hang=2)
        for remark in comparison.remarks:
            screen.paragraph(f"also {remark}", indent=2, hang=2)
    else:
        screen.line((f"{len(usual.machines)} alike", STYLES["ok"]))
        screen.paragraph((wording.listed(usual.machines, limit=4), "dim"), indent=2)
        for group in odd:
            told = [_agreeing(text, len(group.machines)) for text in group.differences]
            more = [f"and {len(told) - _MAX_DIFFERENCES} more differences"] * (len(told) > _MAX_DIFFERENCES)
            screen.paragraph(
                (f"{len(group.machines)} {'; '.join(told[:_MAX_DIFFERENCES] + more)}", STYLES["warning"]),
                hang=2,
            )
            screen.paragraph(wording.listed(group.machines, limit=20), indent=2)
    if comparison.unreadable:
        screen.line((f"{len(comparison.unreadable)} unreadable", STYLES["unknown"]))
        for failure in comparison.unreadable:
            screen.paragraph(failure.error, indent=2, hang=2)


def _agreeing(text: str, machines: int) -> str:
    verb, _, rest = text.partition(" ")
    return text if machines == 1 else f"{_PLURAL[verb]} {rest}"

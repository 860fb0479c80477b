"""A comparison, in words."""

from auditor import wording
from auditor.jobs.compare import Fleet
from auditor.render.terminal import STYLES, Screen

_MAX_DIFFERENCES = 6


def write(screen: Screen, fleet: Fleet) -> None:
    usual, *odd = fleet.groups
    machines = [machine for group in fleet.groups for machine in group.machines]
    if len(machines) == 2:
        screen.paragraph(f"Against {machines[0]}, {machines[1]}" + (":" if odd else " is built alike."))
        for difference in fleet.differences(odd[0]) if odd else ():
            screen.paragraph((difference.text(), STYLES["warning"]), indent=2, hang=2)
        for remark in fleet.remarks:
            screen.paragraph(f"also {remark.text()}", indent=2, hang=2)
    else:
        screen.line((f"{len(usual.machines)} alike", STYLES["ok"]))
        screen.paragraph((wording.listed(usual.machines, limit=4), "dim"), indent=2)
        for group in odd:
            told = [each.text(len(group.machines)) for each in fleet.differences(group)]
            if len(told) > _MAX_DIFFERENCES:
                told[_MAX_DIFFERENCES:] = [f"and {len(told) - _MAX_DIFFERENCES} more differences"]
            screen.paragraph(
                (f"{len(group.machines)} {'; '.join(told)}", STYLES["warning"]),
                hang=2,
            )
            screen.paragraph(wording.listed(group.machines, limit=20), indent=2)
    if fleet.unreadable:
        screen.line((f"{len(fleet.unreadable)} unreadable", STYLES["unknown"]))
        for failure in fleet.unreadable:
            screen.paragraph(failure.error, indent=2, hang=2)

"""The history, for a person at a terminal."""

from collections.abc import Sequence
from datetime import datetime
from itertools import groupby

from auditor.jobs.history import Event
from auditor.render.terminal import STYLES, Screen


def write(screen: Screen, events: Sequence[Event]) -> None:
    if not events:
        screen.line("The history has nothing from that time.")
    for day, of_day in groupby(events, lambda event: datetime.fromtimestamp(event.time).date()):
        screen.line((f"{day:%A %Y-%m-%d}", "bold"))
        for event in of_day:
            style = STYLES["ok"] if event.kind == "ended" else STYLES.get(event.severity or "", "bold")
            title = {"started": f"{event.severity} {event.check}: ", "ended": f"{event.check}: "}.get(
                event.kind, ""
            )
            clock = f"  {datetime.fromtimestamp(event.time):%H:%M:%S}  "
            screen.labelled(
                [clock, (f"{event.kind:9}", style)], (title, "bold"), event.message + _repeats(event)
            )


def _repeats(event: Event) -> str:
    if event.count == 1:
        return ""
    return f" ({event.count} times, the last on {datetime.fromtimestamp(event.last_time):%A at %H:%M})"

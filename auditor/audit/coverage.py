"""How much of each area an audit could check."""

from collections.abc import Iterable, Sequence
from typing import Literal

from auditor.checks import CHECKS
from auditor.model.results import Area, Result

Coverage = Literal["checked", "partial", "unchecked"]


def coverage(results: Sequence[Result], disabled: Iterable[str]) -> dict[str, Coverage]:
    """For each area that applies. `disabled` are the checks that would have had something to judge."""
    judged = {result.check for result in results if result.verdict != "unknown" and not result.standing}
    held_up = {result.check for result in results if result.verdict == "unknown" or result.standing}
    missed = {CHECKS[check].area for check in (*held_up, *disabled)}
    looked_at = {CHECKS[check].area for check in judged if not CHECKS[check].cursory}
    applies = missed | {CHECKS[check].area for check in judged}
    return {
        area.value: "checked" if area not in missed else "partial" if area in looked_at else "unchecked"
        for area in Area
        if area in applies
    }

"""PCIe errors that the hardware has counted or the kernel has logged."""

import math
from collections.abc import Callable

from auditor import wording
from auditor.checks.base import Case, Input, check, data_links
from auditor.checks.verdict import (
    CRITICAL,
    INFO,
    WARNING,
    Verdict,
    failed,
    passed,
    unknown_because,
)
from auditor.facts import Fact, Missing, first
from auditor.model import linkstate, pci, traffic
from auditor.model.parts import Link
from auditor.model.window import NO_COUNTERS, Checkup, LoggedErrors


def _error_limit(link: Link, case: Case) -> int:
    now = case.window.links[link.subject]
    generation = first(linkstate.expected_generation(link, now), now.generation).maybe or 4
    return math.ceil(case.limits.pcie_error_factor * pci.GIGATRANSFERS[generation] * (now.width.maybe or 16))


def _counted(link: Link, name: str, value: float) -> Fact[float]:
    return Fact(round(value), "counters", f"{link.subject} {name}")


def _reseat(link: Link) -> str:
    return f"Reseat or replace the riser or cable{f' below port {link.port.address}' if link.port else ''}."


@check("pcie-errors", WARNING, each=data_links, reads=Input.CHECKUP | Input.LINKS)
def pcie_errors(link: Link, case: Case) -> Verdict:
    """On either end of a hop, or in its root port's totals, correctable errors or replays grow faster than
    0.06 x GT/s x lanes a minute. A new uncorrectable error is critical. Rates are taken over at least 60 s,
    and an old total is at most info.

    Cost: every error is a resend, and a storm often comes before a GPU falls off the bus.
    Remedy: reseat or replace the riser or cable; capping the link a generation lower is a stopgap.
    Benign when: the errors came with a hot-plug or a GPU reset.
    """
    checkup, limit = case.window.checkup, _error_limit(link, case)
    correctable = traffic.error_counter(link, case.machine, "correctable")
    uncorrectable = traffic.error_counter(link, case.machine, "uncorrectable")
    if new := case.window.growth(uncorrectable):
        errors = wording.count(new, "new uncorrectable error")
        return failed(
            f"{link.name} has had {errors}. It serves {link.served}.",
            f"Drain the node. {_reseat(link)}",
            _counted(link, "new uncorrectable errors", new),
            brief=errors,
            severity=CRITICAL,
        )
    log = checkup.log.maybe
    logged = [log.errors[end] for end in link.ends if log and end in log.errors]
    rates = _rates(link, correctable, logged, case)
    for name, rate in rates.items():
        if rate > limit:
            return failed(
                f"{link.name} has at least {rate:.0f} {name} a minute; up to {limit} is normal. "
                f"It serves {link.served}.",
                _reseat(link),
                _counted(link, f"{name} a minute", rate),
                brief=f"{rate:.0f} {name} a minute",
            )
    old_bad = uncorrectable(checkup) or sum(errors.uncorrectable for errors in logged)
    old = correctable(checkup) or sum(errors.correctable for errors in logged)
    if old_bad or logged or old > limit:
        return failed(
            f"{link.name} has had {old} correctable and {old_bad} uncorrectable errors since boot, "
            "and is not seen to gain them fast.",
            "Watch it under load, with `dl-audit now --load 60`.",
            _counted(link, "correctable errors", old),
            _counted(link, "uncorrectable errors", old_bad),
            brief=f"{wording.count(old + old_bad, 'error')} since boot",
            severity=INFO,
        )
    if not rates and correctable(checkup) is None:
        raise Missing(first(checkup.errors.get(link.subject, traffic.UNCOUNTED).correctable, NO_COUNTERS))
    if not rates and old:
        return unknown_because("An error rate takes two readings.", "Run with `--window 60`.")
    return passed("No errors to speak of.")


def _rates(
    link: Link, correctable: Callable[[Checkup], int | None], logged: list[LoggedErrors], case: Case
) -> dict[str, float]:
    """Those of the link's errors a minute that can be told."""
    rates = {"correctable errors": case.window.rate(correctable)}
    if gpu := link.gpu:
        rates["replays"] = case.window.rate(lambda checkup: checkup.health(gpu.subject).replays.maybe)
    if logged and rates["correctable errors"] is None:
        rates["logged errors"] = sum(errors.last_minute for errors in logged)
    return {name: rate for name, rate in rates.items() if rate is not None}

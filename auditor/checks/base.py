"""What a check is, and how one is run."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from auditor import wording
from auditor.checks.thresholds import Thresholds
from auditor.facts import Fact, Missing
from auditor.model.layout import Layout
from auditor.model.machine import Machine
from auditor.model.parts import Link, Part
from auditor.model.results import Evidence, Outcome, Result, Severity
from auditor.model.window import Window

INFO, WARNING, CRITICAL = Severity.INFO, Severity.WARNING, Severity.CRITICAL
_LAST_RESORT = "Audit the live machine with `sudo dl-audit now`."


class Case(Struct):
    """All that a check may look at."""

    machine: Machine
    window: Window
    limits: Thresholds
    baseline: Layout | None = None


class Subject(Protocol):
    @property
    def subject(self) -> str: ...

    @property
    def affects(self) -> Sequence[str]: ...


class Verdict(Struct):
    outcome: Outcome
    message: str
    remedy: str | None = None
    severity: Severity | None = None
    evidence: Sequence[Fact[Any]] = ()
    subject: str | None = None
    affects: Sequence[str] | None = None

    def on(self, subject: str, affects: Iterable[Part] = ()) -> "Verdict":
        """Pin the verdict on another subject than the one examined."""
        self.subject, self.affects = subject, [part.subject for part in affects]
        return self


def passed(message: str) -> Verdict:
    return Verdict("pass", message)


def failed(message: str, remedy: str, *evidence: Fact[Any], severity: Severity | None = None) -> Verdict:
    return Verdict("fail", wording.capitalised(message), remedy, severity, evidence)


def unknown_because(why: str, how: str) -> Verdict:
    return Verdict("unknown", f"{why} {how or _LAST_RESORT}", how or _LAST_RESORT)


def unknown_without(fact: Fact[Any]) -> Verdict:
    return unknown_because(fact.why, fact.how)


S = TypeVar("S", bound=Subject)
Judgement = Verdict | Iterable[Verdict] | None  # None: the check does not apply.


class Check:
    def __init__(
        self,
        check_id: str,
        severity: Severity,
        each: Callable[[Machine], Iterable[Any]],
        judge: Callable[[Any, Case], Judgement],
        pace: str,
        design: bool,
    ) -> None:
        self.id, self.severity, self.pace = check_id, severity, pace
        self._each, self._judge, self._design = each, judge, design

    @cached_property
    def manual(self) -> dict[str, str]:
        """The docstring's parts: Rule, Cost, Remedy and Benign when."""
        pieces = re.split(r"^ *(Cost|Remedy|Benign when):", self._judge.__doc__ or "", flags=re.M)
        texts = [" ".join(text.split()) for text in pieces[::2]]
        return dict(zip(["Rule", *pieces[1::2]], texts, strict=True))

    def run(self, case: Case) -> list[Result]:
        results: dict[str, Result] = {}
        for item in self._each(case.machine):
            verdicts: list[Verdict] = []
            try:
                judgement = self._judge(item, case)
                for verdict in [judgement] if isinstance(judgement, Verdict) else judgement or ():
                    verdicts.append(verdict)
            except Missing as missing:
                verdicts.append(unknown_without(missing.fact))
            for verdict in verdicts:
                result = self._result(verdict, item, case)
                if result.subject not in results or weight(result) > weight(results[result.subject]):
                    results[result.subject] = result
        return list(results.values())

    def _result(self, verdict: Verdict, item: Subject, case: Case) -> Result:
        severity = INFO if self._design and case.machine.is_guest else verdict.severity or self.severity
        evidence = [Evidence(f.source, f.name, _shown(f.maybe)) for f in verdict.evidence if f.known]
        affects = list(item.affects if verdict.affects is None else verdict.affects)
        subject = verdict.subject or item.subject
        return Result(
            self.id,
            verdict.outcome,
            severity,
            False,
            subject,
            affects,
            verdict.message,
            verdict.remedy,
            evidence,
        )


def _shown(value: Any) -> str:
    return str(getattr(value, "value", value))


def weight(result: Result) -> int:
    """Orders results from passes, through unknowns and waived failures, to critical findings."""
    if result.is_finding:
        return 3 + result.severity.rank
    return ("pass", "unknown", "fail").index(result.verdict)


CHECKS: dict[str, Check] = {}


def check(
    check_id: str,
    severity: Severity,
    *,
    each: Callable[[Machine], Iterable[S]],
    pace: str,
    design: bool = False,
) -> Callable[[Callable[[S, Case], Judgement]], Callable[[S, Case], Judgement]]:
    """Register a check.

    `pace` says what its verdict can change with: a "survey", a "checkup", "links" or a "sample". `design`
    marks checks of placement and balance, which a guest's owner cannot mend, and which are at most info
    there.
    """

    def register(judge: Callable[[S, Case], Judgement]) -> Callable[[S, Case], Judgement]:
        CHECKS[check_id] = Check(check_id, severity, each, judge, pace, design)
        return judge

    return register


def whole(machine: Machine) -> list[Machine]:
    return [machine]


def gpu_server(machine: Machine) -> list[Machine]:
    return [machine] if machine.gpus else []


def gpus(machine: Machine) -> list[Part]:
    return machine.gpus


def driven_gpus(machine: Machine) -> list[Part]:
    """A GPU that is passed through to a guest has its readings there."""
    return [gpu for gpu in machine.gpus if not gpu.passed_through]


def nvidia_gpus(machine: Machine) -> list[Part]:
    return machine.nvidia_gpus


def data_links(machine: Machine) -> list[Link]:
    return machine.links

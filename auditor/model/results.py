"""What a check says of one subject."""

from enum import Enum
from typing import Literal

from msgspec import Struct

Outcome = Literal["pass", "fail", "unknown"]


class Severity(Enum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return ("info", "warning", "critical").index(self.value)


class Evidence(Struct, frozen=True):
    source: str
    name: str
    value: str


class ResultKey(Struct, frozen=True):
    check: str
    subject: str


class Result(Struct, frozen=True):
    """One check's verdict on one subject. Unless it failed, `severity` is what a failure would be."""

    check: str
    verdict: Outcome
    severity: Severity
    waived: bool
    subject: str
    affects: list[str]
    message: str
    remedy: str | None
    evidence: list[Evidence]
    waiver_reason: str | None = None
    brief: str | None = None
    caused_by: ResultKey | None = None

    @property
    def key(self) -> ResultKey:
        return ResultKey(self.check, self.subject)

    @property
    def weight(self) -> int:
        """Orders results from passes, through unknowns and waived failures, to critical findings."""
        if self.is_finding:
            return 3 + self.severity.rank
        return ("pass", "unknown", "fail").index(self.verdict)

    @property
    def is_finding(self) -> bool:
        return self.verdict == "fail" and not self.waived

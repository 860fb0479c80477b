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


class Evidence(Struct):
    source: str
    name: str
    value: str


class Result(Struct):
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

    @property
    def is_finding(self) -> bool:
        return self.verdict == "fail" and not self.waived

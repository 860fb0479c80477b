"""The latest report, ready to serve. The sampler posts; any thread reads."""

import threading
import time
from typing import NamedTuple

from auditor.audit.report import SCHEMA, Report
from auditor.daemon import expiry
from auditor.render.metrics import Exposition, Liveness

FIRST_REPORT_SECONDS = 5.0


class _Posting(NamedTuple):
    report: Report
    liveness: Liveness
    metrics: bytes
    at: float


class Board:
    def __init__(self, interval: float) -> None:
        self.stale_after = expiry.stale_after(interval)
        self._exposition = Exposition()
        self._posting = _Posting(Report(SCHEMA, "unknown", [], []), Liveness({}), b"", -self.stale_after)
        self._posted = threading.Event()
        self._expired: tuple[_Posting, bool, bytes] | None = None
        self.heartbeat = self._started = time.monotonic()

    def post(self, report: Report, paused: bool) -> bytes:
        now = time.time()
        successes = self._posting.liveness.last_success | {
            source: now for source, up in report.sources.items() if up
        }
        liveness = Liveness(successes, paused)
        self._posting = _Posting(
            report, liveness, self._exposition.render(report, liveness), time.monotonic()
        )
        self._posted.set()
        return self._posting.metrics

    @property
    def sampler_alive(self) -> bool:
        return time.monotonic() - self.heartbeat < self.stale_after

    def metrics(self) -> bytes:
        if not self._posted.is_set():
            self._posted.wait(max(self._started + FIRST_REPORT_SECONDS - time.monotonic(), 0))
        posting = self._posting
        return (
            posting.metrics
            if time.monotonic() - posting.at < self.stale_after
            else self.expired(self.sampler_alive)
        )

    def expired(self, keep_findings: bool) -> bytes:
        posting, known = self._posting, self._expired
        if known is None or known[0] is not posting or known[1] != keep_findings:
            report = expiry.expired(posting.report, keep_findings=keep_findings)
            metrics = Exposition().render(report, posting.liveness._replace(stale=True))
            self._expired = known = posting, keep_findings, metrics
        return known[2]

"""Keeps one NVML worker, and keeps a GPU that hangs or crashes it from taking the others along."""

import os
from typing import Any

from auditor.facts import Gap
from auditor.live.child import Deadline, Worker, WorkerDied, WorkerHung

Outcome = tuple[dict[str, Any] | None, Gap | None, str]
MAX_HANGS = 2  # After two GPUs, it is the driver; waiting for each of the rest would take minutes.


class NvmlSession:
    def __init__(self, deadline: Deadline) -> None:
        self._deadline = deadline
        self._worker: Worker | None = None
        self._abandoned: Worker | None = None
        self._initialised = False
        self._failures: dict[str, Outcome] = {}
        self._libraries: dict[str, int | None] = {}
        self.resting: set[str] = set()  # GPUs that are being left to fall asleep.
        self.withheld: Gap | None = None  # Why the driver is to be left alone for now.

    def warm_up(self) -> None:
        """Start the worker, which touches no driver until it is asked."""
        if not (self._worker or self.withheld or self.stuck):
            self._worker, self._initialised = Worker("nvml_worker.py"), False

    @property
    def stuck(self) -> bool:
        return self._abandoned is not None and self._abandoned.alive

    @property
    def troubled(self) -> bool:
        return bool(self._failures)

    @property
    def library_replaced(self) -> bool:
        """An upgrade breaks every new process, while ours carries on with the library that it mapped."""
        return any(_inode(path) != inode for path, inode in self._libraries.items())

    def ask(self, request: str) -> Outcome:
        if self.withheld:
            return None, self.withheld, ""
        target = request.partition("/")[2]
        if target in self.resting:
            return None, Gap.ASLEEP, ""
        if failure := self._failures.get("") or self._failures.get(target):
            return failure
        if self.stuck:
            self._failures[""] = None, Gap.TIMEOUT, "an earlier call is still stuck"
            return self._failures[""]
        self.warm_up()
        if not self._initialised and request != "system" and (self.ask("system")[1] or not self._initialised):
            return self._failures.setdefault("", (None, Gap.FAILED, "NVML no longer starts"))
        try:
            answer = self._exchange(request)
            if request == "system" and "Init" not in answer:
                self._initialised = True
                self._libraries = {path: _inode(path) for path in self._exchange("library")["paths"]}
        except (WorkerHung, WorkerDied) as error:
            return self._give_up(
                target, Gap.TIMEOUT if isinstance(error, WorkerHung) else Gap.CRASHED, str(error)
            )
        if "Init" in answer:
            self.release()
        return answer, None, ""

    def _exchange(self, request: str) -> dict[str, Any]:
        assert self._worker
        self._worker.send(request)
        return self._worker.receive(self._deadline)

    def _give_up(self, target: str, gap: Gap, detail: str) -> Outcome:
        self.release(seconds=0)
        self._failures[target] = None, gap, detail
        if sum(failure[1] is Gap.TIMEOUT for failure in self._failures.values()) >= MAX_HANGS:
            self._failures[""] = self._failures[target]
        return self._failures[target]

    def renew(self) -> bool:
        """Start afresh, as a new job would, and say whether that worked.

        The old worker stays until then: without persistence mode, the last client to leave resets the driver.
        """
        old, self._worker = self._worker, None
        self._failures, self._libraries, self._initialised = {}, {}, False
        try:
            return old is None or (self.ask("system")[1] is None and self._initialised)
        finally:
            self._dismiss(old, 1.0)

    def release(self, seconds: float = 1.0) -> None:
        worker, self._worker = self._worker, None
        self._initialised, self._libraries = False, {}
        self._dismiss(worker, seconds)

    def _dismiss(self, worker: Worker | None, seconds: float) -> None:
        if worker:
            worker.close(seconds)
            if worker.alive:
                self._abandoned = worker


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino
    except OSError:
        return None

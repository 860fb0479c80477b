"""Child processes that can be given up on.

A wedged driver leaves a process unkillable, and `subprocess.run(timeout=)` then waits for ever.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

GRACE_SECONDS = 1.0
_SLICE_SECONDS = 0.5


class Deadline:
    """How long one call may take, and what to do meanwhile: the daemon feeds its watchdog."""

    def __init__(self, timeout: float, while_waiting: Callable[[], None] = lambda: None) -> None:
        self.timeout, self._while_waiting = timeout, while_waiting

    def wait(self, ready: Callable[[float], object], since: float | None = None) -> bool:
        """Call `ready`, which may block for the seconds that it is given, until it is true or time is up."""
        end = (time.monotonic() if since is None else since) + self.timeout
        while not ready(max(min(end - time.monotonic(), _SLICE_SECONDS), 0)):
            if time.monotonic() >= end:
                return False
            self._while_waiting()
        return True


class Child:
    def __init__(self, argv: list[str], *, stdin: int, stdout: int, stderr: int = subprocess.DEVNULL) -> None:
        # In a session of its own, Ctrl-C reaches us alone, and we stop the child in good order.
        self.process = subprocess.Popen(
            argv, stdin=stdin, stdout=stdout, stderr=stderr, bufsize=0, start_new_session=True,
            env=os.environ | {"LC_ALL": "C"},
        )  # fmt: skip
        self.started = time.monotonic()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def exits_within(self, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while self.alive and time.monotonic() < end:
            select.select([], [], [], 0.002)
        return not self.alive

    def stop(self) -> None:
        """TERM, then KILL, then abandon. Killing a driver's client outright has frozen GPUs."""
        for severity in (signal.SIGTERM, signal.SIGKILL):
            if self.alive:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process.pid, severity)
                self.exits_within(GRACE_SECONDS)


class WorkerHung(Exception):
    pass


class WorkerDied(Exception):
    pass


class Worker(Child):
    """A script beside this file that answers each line with JSON. Blank lines say it is still busy."""

    def __init__(self, script: str, *arguments: str) -> None:
        # Run by path: `-m` would import from the working directory, and we may be root.
        argv = [sys.executable, str(Path(__file__).with_name(script)), *arguments]
        super().__init__(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdin and self.process.stdout
        self._requests, self._answers, self._buffer = self.process.stdin, self.process.stdout, b""
        self._poll = select.poll()
        self._poll.register(self._answers, select.POLLIN)

    def send(self, request: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # The read that follows reports it.
            self._requests.write(request.encode() + b"\n")

    def has_output(self, seconds: float = 0) -> bool:
        return b"\n" in self._buffer or bool(self._poll.poll(seconds * 1000))

    def receive(self, deadline: Deadline) -> dict[str, Any]:
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self._buffer = rest
                if line:
                    answer: dict[str, Any] = json.loads(line)
                    return answer
            elif not deadline.wait(self.has_output):
                raise WorkerHung(f"no answer in {deadline.timeout:g} s")
            elif chunk := self._answers.read(1 << 16):
                self._buffer += chunk
            else:
                self.exits_within(GRACE_SECONDS)
                code = self.process.returncode or 0
                raise WorkerDied(signal.strsignal(-code) if code < 0 else f"exit code {code}")

    def hang_up(self) -> None:
        """Ask it to let go of the driver and leave."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.close()

    def close(self, seconds: float = GRACE_SECONDS) -> None:
        self.hang_up()
        self.exits_within(seconds)
        self.stop()
        self._answers.close()

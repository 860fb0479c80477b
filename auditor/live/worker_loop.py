"""The child's side of a Worker. Workers run as scripts, so they import this by its bare name."""

import ctypes
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

_PR_SET_PDEATHSIG = 1
_HEARTBEAT_SECONDS = 0.1


class Channel:
    def __init__(self) -> None:
        # If the parent is killed while we hang in the driver, we must not stay behind.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
        # A library that prints must not corrupt the answers.
        self._out = os.fdopen(os.dup(1), "wb", buffering=0)
        os.dup2(2, 1)
        self._spoke = time.monotonic()

    def heartbeat(self) -> None:
        """Keeps many slow calls from looking like one that hangs."""
        if time.monotonic() - self._spoke > _HEARTBEAT_SECONDS:
            self._out.write(b"\n")
            self._spoke = time.monotonic()

    def serve(self, answer: Callable[[str], dict[str, Any]]) -> None:
        self._out.write(b"{}\n")  # From here on, a hang or a crash is the driver's.
        for line in sys.stdin:
            self._spoke = time.monotonic()
            try:
                reply = json.dumps(answer(line.strip()))
            except Exception as error:
                reply = json.dumps({"internal_error": repr(error)})
            self._out.write(reply.encode() + b"\n")

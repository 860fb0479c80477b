"""The socket in the state folder through which `dl-audit pause` reaches the daemon."""

import contextlib
import fcntl
import math
import os
import socket
from collections.abc import Callable
from pathlib import Path

from auditor.errors import InputError, NoAudit

ANSWER_SECONDS = 90.0  # The daemon may first have to wait out a driver that hangs.


def _address(folder: int) -> str:
    return f"/proc/self/fd/{folder}/control.sock"  # A socket's own path may have only 107 bytes.


class Control:
    """Raises OSError where the folder cannot be written."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"another dl-audit daemon is using {folder}; give this one its own --state-dir"
            ) from error
        Path(_address(self._folder)).unlink(missing_ok=True)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(_address(self._folder))
        os.chmod(_address(self._folder), 0o600)
        self._socket.listen()

    def fileno(self) -> int:
        return self._socket.fileno()

    def answer(self, pause: Callable[[float], bool]) -> None:
        with contextlib.suppress(OSError, ValueError), self._socket.accept()[0] as client:
            client.settimeout(1)
            if math.isfinite(seconds := float(client.recv(64))):
                client.sendall(b"done" if pause(seconds) else b"stuck")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(_address(self._folder))


def request_pause(folder: Path, seconds: float) -> None:
    try:
        with socket.socket(socket.AF_UNIX) as client:
            client.settimeout(ANSWER_SECONDS)
            client.connect(_address(os.open(folder, os.O_PATH | os.O_DIRECTORY)))
            client.sendall(repr(seconds).encode())
            answer = client.recv(16)
    except PermissionError as error:
        raise InputError(f"cannot reach the daemon in {folder}: run as root") from error
    except TimeoutError as error:
        raise NoAudit(f"the daemon did not answer in {ANSWER_SECONDS:g} s") from error
    except OSError as error:
        raise InputError(f"no daemon is running with the state folder {folder}") from error
    if answer != b"done":
        raise NoAudit(
            "the daemon could not let go: a call is stuck in the driver, and only a reboot will free it"
        )

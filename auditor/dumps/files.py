"""Reads what `--from` names, within limits."""

import gzip
import io
import sys
import zlib
from pathlib import Path
from typing import BinaryIO

from auditor import storage
from auditor.errors import InputError

MAX_BYTES = 256 << 20
MAX_FILES = 1000
_GZIP_MAGIC = b"\x1f\x8b"


def name_of(path: Path) -> str:
    return "standard input" if str(path) == "-" else str(path)


def read_text(path: Path) -> tuple[str, bool]:
    """The text of a plain or gzipped file, and whether the gzip stream was cut short."""
    name = name_of(path)
    try:
        if str(path) == "-":
            data = _bounded(sys.stdin.buffer, name)
        else:
            if path.stat().st_size > MAX_BYTES:
                raise _too_large(name)
            with path.open("rb") as file:
                data = _bounded(file, name)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from error
    data, cut_short = _gunzip(data, name) if data.startswith(_GZIP_MAGIC) else (data, False)
    if data[257:262] == b"ustar":
        raise InputError(f"{name} is a tar archive; unpack it and give the folder")
    return storage.as_text(data, name), cut_short


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_BYTES >> 20} MiB, unzipped")


def _bounded(file: BinaryIO, name: str) -> bytes:
    chunks, size = [], 0
    while chunk := file.read(1 << 20):
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BYTES:
            raise _too_large(name)
    return b"".join(chunks)


def _gunzip(data: bytes, name: str) -> tuple[bytes, bool]:
    plain = bytearray()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as file:
            while chunk := file.read1(1 << 16):
                plain += chunk
                if len(plain) > MAX_BYTES:
                    raise _too_large(name)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        # A bug report that hung part-way is still worth reading; bytes that fail their checksum are not.
        if not plain or not isinstance(error, EOFError):
            raise InputError(f"{name} is a damaged gzip file ({error})") from error
        return bytes(plain), True
    return bytes(plain), False


def snapshot_root(folder: Path) -> Path | None:
    """Archives often unpack into one folder more."""
    for root in (folder, *(children if len(children := _children(folder)) == 1 else ())):
        if (root / "sys/bus/pci").is_dir() or (root / "sys/devices").is_dir():
            return root
    return None


def files_in(folder: Path) -> list[Path]:
    found, pending = [], [folder]
    while pending:
        for child in _children(pending.pop(0)):
            if child.is_file():
                found.append(child)
            elif child.is_dir() and not child.is_symlink():
                pending.append(child)
        if len(found) + len(pending) > MAX_FILES:
            raise InputError(f"{folder} is over the limit of {MAX_FILES} files, and is no snapshot of /sys")
    return found


def _children(folder: Path) -> list[Path]:
    try:
        return sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from error

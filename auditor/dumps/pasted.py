"""Finds the dumps in text as people save it."""

import re
from collections.abc import Iterator

from auditor.errors import InputError
from auditor.sources import kernel_log, lspci_tree, matrix, smi
from auditor.sources.formats import FORMATS

# `user@host:~$ command`, `[user@host dir]# command`, `(env) $ command`, `PS C:\> command`, and code fences.
_NOISE = re.compile(
    r"^[ \t]*(?:```.*|~~~.*"
    r"|(?:\([\w.-]{1,40}\) )?(?:\[?[\w.-]{1,64}@[\w.-]{1,253}[: ][^\n$#]{0,200})?\$(?: .*)?"
    r"|(?:\([\w.-]{1,40}\) )?\[?[\w.-]{1,64}@[\w.-]{1,253}[: ][^\n$#]{0,200}#(?: .*)?|PS [A-Z]:.*)$",
    re.M,
)
_QUOTED = re.compile(r"^> ?", re.M)


def clean(text: str) -> str:
    text = matrix.ANSI.sub(
        "", text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    )
    if text.lstrip().startswith(">"):
        text = _QUOTED.sub("", text)
    return re.sub(r"(?<![ \t])[ \t]+$", "", text.replace("\0", ""), flags=re.M)


def dumps_in(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Each format that the text holds, with its part of the text. One paste can hold several commands'
    output.
    """
    if "<!ENTITY" in text:
        raise InputError(f"{name} defines XML entities, which no dump does; it is not read")
    # A prompt ends one command's output, and holds a host name that recordings should not keep.
    for piece in _NOISE.split(text):
        if "GPU0" in piece:
            piece = matrix.plain(piece)
        starts = sorted(
            (found.start(), kind) for kind, each in FORMATS.items() if (found := each.sign.search(piece))
        )
        for position, (start, kind) in enumerate(starts):
            yield kind, _part(kind, piece, start, [later for later, _ in starts[position + 1 :]])


def _part(kind: str, piece: str, start: int, later_starts: list[int]) -> str:
    if kind == "kernel-log":
        return "\n".join(kernel_log.relevant_lines(piece)) + "\n"
    if kind == "lspci-tree":
        return "\n".join(filter(lspci_tree.LINE.match, piece[start:].splitlines())) + "\n"
    if kind == "nvidia-smi-error":
        return "\n".join(
            line for line in piece.splitlines() if smi.ERROR.search(line) or "NVML library version" in line
        )
    if kind == "dmidecode":
        start = piece.rfind("# dmidecode", 0, start) if "# dmidecode" in piece[:start] else start
    # The last block of a listing would take the next command's output for its own.
    ends_at_next = (
        kind in ("lspci", "nvidia-smi-query")
        and later_starts
        and not FORMATS[kind].sign.search(piece, later_starts[0])
    )
    return piece[start : later_starts[0]] + "\n\n" if ends_at_next else piece[start:]

"""Finds the dumps in text as people save it."""

from collections.abc import Iterator

from auditor.errors import InputError
from auditor.pasting import PROMPT_OR_FENCE
from auditor.sources import kernel_log, lspci_tree, matrix, smi
from auditor.sources.formats import FORMATS


def dumps_in(text: str, name: str) -> Iterator[tuple[str, str]]:
    """Each format that the text holds, with its part of the text. One paste can hold several commands'
    output.
    """
    if "<!ENTITY" in text:
        raise InputError(f"{name} defines XML entities, which no dump does; it is not read")
    # A prompt ends one command's output, and holds a host name that recordings should not keep.
    for piece in PROMPT_OR_FENCE.split(text):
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

"""Undoes what terminals, editors and chats do to text."""

import re

ANSI = re.compile(r"\x1b(?:\[[0-9;?]{0,30}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z])")
# `user@host:~$ command`, `[user@host dir]# command`, `(env) $ command`, `PS C:\> command`, and code fences.
PROMPT_OR_FENCE = re.compile(
    r"^[ \t]*(?:```.*|~~~.*"
    r"|(?:\([\w.-]{1,40}\) )?(?:\[?[\w.-]{1,64}@[\w.-]{1,253}[: ][^\n$#]{0,200})?\$(?: .*)?"
    r"|(?:\([\w.-]{1,40}\) )?\[?[\w.-]{1,64}@[\w.-]{1,253}[: ][^\n$#]{0,200}#(?: .*)?"
    r"|# (?:sudo )?(?:lspci|nvidia-smi|ipmitool|dmesg|lstopo|journalctl)\b.*|PS [A-Z]:.*)$",
    re.M,
)
_QUOTED = re.compile(r"^> ?", re.M)


def clean(text: str) -> str:
    text = ANSI.sub(
        "", text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    )
    if text.lstrip().startswith(">"):
        text = _QUOTED.sub("", text)
    return re.sub(r"(?<![ \t])[ \t]+$", "", text.replace("\0", ""), flags=re.M)

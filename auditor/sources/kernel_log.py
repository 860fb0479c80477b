"""The kernel's log, from /dev/kmsg, dmesg, syslog or the journal."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from auditor.facts import Fact
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.window import Checkup, KernelLog, LoggedErrors, Xid
from auditor.sources import recovery

LINE = re.compile(
    r"^[ \t]*(?:<\d{1,3}>)?\[ *\d{1,10}\.\d{6}\] |^[ \t]*\[[^\]\n]{3,12} +\d{1,2} [\d:]{8} \d{4}\] | kernel: "
    r"|^\d{1,3},\d+,\d+,[-c+][^;\n]{0,80};|NVRM: Xid|SXid \(PCI",
    re.M,
)
_RELEVANT = re.compile(
    r"NVRM: (?:Xid|loading)|SXid \(PCI|fallen off the bus|PCIe Bus Error|: BAR [0-5]\b|Default domain type"
    r"|Adding to iommu group|Linux version \d|-- (?:Boot|Reboot) "
)
_STAMP = re.compile(r"\[ *(\d{1,10}\.\d{6})\]|^\d{1,3},\d+,(\d{1,16}),")
_PREFIX = re.compile(
    r"^.{0,120}? kernel: (?:\[[^\]]{1,40}\] )?|^(?:<\d+>)?\[[^\]]{1,40}\] |^\d+,\d+,\d+,[^;]{0,80};"
)
XID = re.compile(r"(S?)Xid \((?:PCI:)?([0-9a-fA-F:.]{7,16})[^)]{0,40}\): (\d{1,6}),")
_ADDRESS = re.compile(r"[0-9a-fA-F]{4,8}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}(?:\.[0-7])?")
_MAX_LINE = 300
_FATALITY = re.compile(r"\b(?:(Non-?fatal)|Fatal)\b")
_NEW_RECOVERY = re.compile(r" to 0x([0-9a-f]{1,8}) \(")
_CAUSE = re.compile(r"caused by previous Xid (\d{1,6})")
START = re.compile(r"Linux version 0$|NVRM: loading")


def relevant_lines(text: str) -> Iterator[str]:
    """The lines that checks read, as `[seconds] message`. The rest, and the host's name, stay out of
    recordings.
    """
    end = 0
    while found := _RELEVANT.search(text, end):
        start = text.rfind("\n", end, found.start()) + 1 or end
        end = text.find("\n", found.end()) + 1 or len(text)
        line = text[start:end].strip()[: 2 * _MAX_LINE]
        if found[0] == "fallen off the bus" and not _ADDRESS.search(line):
            # At probe time the driver spreads this message over three lines.
            line += "".join(re.findall(r"The NVIDIA GPU( \S+)", text[max(start - 600, 0) : start])[-1:])
        stamp = _STAMP.search(line)
        seconds = f"[{float(stamp[1]) if stamp[1] else int(stamp[2]) / 1e6:.6f}] " if stamp else ""
        yield seconds + (
            "Linux version 0" if "Linux version" in line else _PREFIX.sub("", line, 1)[:_MAX_LINE]
        )


@lru_cache(maxsize=1)  # The daemon asks about the same lines again and again.
def read(text: str) -> KernelLog:
    log, latest, newest = KernelLog(), 0.0, 0.0
    times: dict[str, list[float]] = defaultdict(list)
    for line in text.splitlines():
        stamp = _STAMP.match(line)
        now = float(stamp[1]) if stamp and stamp[1] else latest
        # Lines from several CPUs can be a little out of order; a new boot starts far back.
        if now < latest - 30 or line.endswith("Linux version 0") or line.startswith("-- "):
            log, newest = KernelLog(), now
            times.clear()
        log.has_start |= bool(START.search(line))
        latest, newest = now, max(newest, now)
        found = _ADDRESS.search(line)
        address = (found and pci.parse_address(found[0])) or ""
        if "Default domain type" in line:
            log.default_domain = line.rpartition("type:")[2].strip().partition(" ")[0]
        elif address:
            _read_line(log, address, line[stamp.end() + 1 :] if stamp else line, now)
            if stamp and "severity=Correct" in line:
                times[address].append(now)
    for address, moments in times.items():
        if address in log.errors:
            log.errors[address].last_minute = sum(moment > newest - 60 for moment in moments)
    return log


def xids_in(line: str, address: str = "", seconds: float | None = None) -> Iterator[Xid]:
    """The line's own Xid, after the one that it names as its cause."""
    if not (xid := XID.search(line)):
        return
    if cause := _CAUSE.search(line):
        yield Xid(address, int(cause[1]), line, seconds=seconds)
    fatality, changed = (
        _FATALITY.search(line),
        _NEW_RECOVERY.search(line) if "recovery action" in line else None,
    )
    yield Xid(
        address,
        int(xid[3]),
        line,
        from_switch=bool(xid[1]),
        fatal=not fatality[1] if fatality else None,
        recovery=recovery.BY_NUMBER.get(int(changed[1], 16)) if changed else None,
        seconds=seconds,
    )


def _read_line(log: KernelLog, address: str, line: str, seconds: float) -> None:
    log.xids += xids_in(line, address, seconds)
    if "fallen off the bus" in line:
        log.fallen[address] = line
    elif "PCIe Bus Error" in line:
        errors = log.errors.setdefault(address, LoggedErrors())
        errors.correctable += "severity=Correct" in line
        errors.uncorrectable += "severity=Uncorrect" in line
    elif "Adding to iommu group" in line:
        log.iommu_grouped.add(address)
    elif bar := re.search(r": BAR ([0-5])\b", line):
        # The kernel often fails once, makes room, and assigns the BAR after all.
        if re.search("no space|failed to assign|can't assign", line) and "[io " not in line:
            log.bars_unassigned[f"{address} BAR {bar[1]}"] = line
        elif "assigned" in line:
            log.bars_unassigned.pop(f"{address} BAR {bar[1]}", None)


def parse(text: str) -> Claims:
    return Claims("kernel-log", checkup=Checkup(log=Fact(read(text), "kernel-log", "log")))

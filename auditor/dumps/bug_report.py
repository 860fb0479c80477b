"""Takes the hardware sections out of nvidia-bug-report.log."""

import re
from collections.abc import Iterator

from auditor.dumps import pasted
from auditor.recording import Entry
from auditor.sources import kernel_log
from auditor.sources.sysfs import DEVICES

_RULE = re.compile(r"^[ \t]*_{40,}$", re.M)
_COMMAND = re.compile(r"(?:\S*/)?(?:lspci|dmidecode|nvidia-smi|ipmitool)\b")
_FILE = re.compile(
    r"\*\*\* /(proc/(?:cpuinfo|meminfo|cmdline|driver/nvidia/version)|sys/devices/system/node/has_\w+"
    rf"|{DEVICES}/([0-9a-f:.]+)/(?:numa_node|local_cpulist|power/runtime_status))",
    re.I,
)
_THIS_BOOT = re.compile(
    r"^[ \t]*journalctl -b -0:$(.*?)(?=^[ \t]*(?:journalctl -b|/var/log/)\S* ?\S*:$|\Z)", re.M | re.S
)


def is_bug_report(text: str) -> bool:
    return "Start of NVIDIA bug report log file" in text[:4000]


def is_whole(text: str) -> bool:
    return "End of NVIDIA bug report log file" in text


def entries(text: str, name: str) -> Iterator[Entry]:
    """Quoted files become reads of those files; commands' output becomes dumps, keyed by format."""
    devices, logs = set(), {}
    for section in _RULE.split(text):
        title, _, body = section.lstrip().partition("\n")
        if title.startswith("Start of NVIDIA") and (uname := re.search(r"uname: Linux (\S+) (\S+)", body)):
            yield Entry("file", "proc/sys/kernel/hostname", value=uname[1])
            yield Entry("file", "proc/sys/kernel/osrelease", value=uname[2])
        elif file := _FILE.fullmatch(title.replace("/./", "/")):
            content = "\n".join(
                line.strip() for line in body.splitlines() if not line.lstrip().startswith("*** ls:")
            )
            yield Entry("file", file[1].lower(), value=content)
            if file[1].endswith("numa_node"):
                devices.add(file[2].lower())
        elif _COMMAND.match(title) and "--unit" not in title:
            yield from (Entry("dump", kind, value=part) for kind, part in pasted.dumps_in(body, name))
        elif title.startswith(("dmesg:", "Scanning kernel log")):
            logs[title[:5]] = body
    yield Entry("list", DEVICES, value=sorted(devices))
    # The scanned logs span several boots. dmesg is this one, though its start can be overwritten.
    scanned = logs.get("Scann", "")
    this_boot = (
        [logs["dmesg"], *_THIS_BOOT.findall(scanned)]
        if "dmesg" in logs
        else _THIS_BOOT.findall(scanned) or [scanned]
    )
    for log in filter(str.strip, this_boot):
        yield Entry("dump", "kernel-log", value="\n".join(kernel_log.relevant_lines(log)) + "\n")

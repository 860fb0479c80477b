"""The errors that users are meant to see."""

_FORMATS_READ = (
    "dl-audit reads its own recordings, lspci, nvidia-smi, rocm-smi, amd-smi's JSON, kernel logs, "
    "nvidia-bug-report.log, hwloc's and NCCL's XML, ibstat, dmidecode, ipmitool, sosreports and "
    "copies of /sys"
)


class InputError(Exception):
    """Wrong usage or unreadable input. The message is one line that names the cause."""

    exit_code = 2


class Unrecognised(InputError):
    """A file that is no dump. Among others in a folder, it is left out with a note."""

    def __init__(self, name: str, what: str, *, is_advice: bool = False) -> None:
        super().__init__(f"{name} {what}" if is_advice else f"{name} {what}; {_FORMATS_READ}")
        self.note = f"{name} {what}. It is left out."


class NoAudit(InputError):
    """The request was sound, and there is nothing to answer it with."""

    exit_code = 3

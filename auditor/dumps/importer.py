"""Joins recordings, dumps and snapshots of one machine into one recording."""

from collections.abc import Sequence
from pathlib import Path

from auditor import pasting, recording
from auditor.dumps import files
from auditor.errors import InputError
from auditor.recording import Entry, Frame, Header, Recording
from auditor.sources import assemble, readings

FORMATS_READ = (
    "dl-audit recordings, lspci, nvidia-smi -q, -x, topo -m and nvlink, hwloc XML, nvidia-bug-report.log, "
    "kernel logs, dmidecode, ipmitool, and unpacked snapshots of /sys"
)


class Unrecognised(InputError):
    def __init__(self, name: str, what: str) -> None:
        super().__init__(f"{name} {what}; dl-audit reads {FORMATS_READ}")


class Importer:
    def __init__(self) -> None:
        self._whole: tuple[str, Recording] | None = None  # At most one input is a machine's own record.
        self._entries: list[Entry] = []
        self._notes: list[str] = []
        self._cut_short: list[str] = []
        self._hosts: dict[str, str] = {}

    def add_path(self, path: Path) -> None:
        if str(path) == "-" or not path.is_dir():
            self.add_text(*files.read_text(path), name=files.name_of(path))
        elif root := files.snapshot_root(path):
            self._set_whole(str(path), _read_snapshot(root))
        else:
            self._add_folder(path)

    def _add_folder(self, folder: Path) -> None:
        paths, skipped = files.files_in(folder), []
        for path in paths:
            try:
                self.add_path(path)
            except Unrecognised:
                skipped.append(f"{path} is no dump that dl-audit reads, and is left out.")
        if len(skipped) == len(paths):
            raise Unrecognised(str(folder), "holds no dump")
        self._notes += skipped

    def add_text(self, text: str, cut_short: bool = False, *, name: str) -> None:
        if recording.is_recording(text):
            self._set_whole(name, recording.decode(text, name))
            return
        from auditor.dumps import bug_report, pasted  # Replaying a recording need not load every parser.

        is_binary, text = "\0" in text[:4096], pasting.clean(text)
        if bug_report.is_bug_report(text):
            entries, cut_short = list(bug_report.entries(text, name)), not bug_report.is_whole(text)
        else:
            entries = [Entry("dump", kind, value=part) for kind, part in pasted.dumps_in(text, name)]
        if not entries:
            raise Unrecognised(
                name, "is binary" if is_binary else "is in no known format" if text.strip() else "is empty"
            )
        if cut_short:
            self._cut_short.append(name)
        for entry in entries:
            if entry.op == "dump":
                entry.key, entry.detail = f"{entry.key} {len(self._entries)}", name
            elif entry.key.endswith("hostname"):
                self._note_host(entry.value, name)
            self._entries.append(entry)

    def _note_host(self, host: str, name: str) -> None:
        for other_host, other_name in self._hosts.items():
            if other_host != host:
                raise InputError(
                    f"{other_name} and {name} describe different machines: one is {other_host}, "
                    f"the other {host}"
                )
        self._hosts[host] = name

    def _set_whole(self, name: str, whole: Recording) -> None:
        if self._whole:
            raise InputError(
                f"{self._whole[0]} and {name} are each a whole machine; give one, or use `dl-audit compare`"
            )
        self._whole = name, whole
        if whole.header.host and not whole.header.redacted:
            self._note_host(whole.header.host, name)

    def finish(self) -> Recording:
        joined = self._whole[1] if self._whole else Recording(Header(origin="imported"), Frame())
        for entry in self._entries:
            if entry.op == "dump" and (entry.op, entry.key) in joined.survey.entries:
                entry.key += f"+{len(joined.survey.entries)}"
            joined.survey.entries.setdefault((entry.op, entry.key), entry)
        for name in self._cut_short:
            joined.header.note_cut_short(name)
        joined.header.notes += self._notes
        joined.header.host = joined.header.host or next(iter(self._hosts), None)
        return joined


def _read_snapshot(root: Path) -> Recording:
    from auditor.live.probe import SnapshotReader

    survey, sample = SnapshotReader(root, Frame()), SnapshotReader(root, Frame())
    machine = assemble.survey(survey)
    readings.sample(sample, machine)
    readings.checkup(sample, machine)
    return Recording(Header(origin="imported", host=machine.host.name.maybe), survey.frame, [sample.frame])


def load(paths: Sequence[Path]) -> Recording:
    importer = Importer()
    for path in dict.fromkeys(paths):
        importer.add_path(path)
    return importer.finish()

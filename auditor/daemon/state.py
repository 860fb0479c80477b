"""What the daemon remembers across restarts: the GPUs that it has seen, and their links under load."""

import logging
from pathlib import Path

import msgspec
from msgspec import Struct

from auditor.model import pci
from auditor.model.machine import Identity, Machine
from auditor.model.roster import roster
from auditor.model.window import LoadedLink

FORMAT = 1
FILE_NAME = "state.json"
log = logging.getLogger(__name__)


class State(Struct):
    format: int
    boot_id: str | None = None
    gpus: list[Identity] = []
    loaded_links: dict[str, LoadedLink] = {}
    paused_until: float = 0.0

    def update(self, machine: Machine) -> None:
        if (boot_id := machine.host.boot_id.maybe) != self.boot_id:
            # Links train anew at boot. Keeping the old reading would blame a riser that was just mended.
            self.boot_id, self.loaded_links = boot_id, {}
        self.gpus = roster(machine).known


def load(folder: Path | None) -> State:
    if folder is None:
        return State(FORMAT)
    path = folder / FILE_NAME
    try:
        state = msgspec.json.decode(path.read_bytes(), type=State)
        if state.format > FORMAT:
            raise ValueError(f"it has format {state.format}, from a later release")
        if not all(pci.valid_generation(link.generation) for link in state.loaded_links.values()):
            raise ValueError("it holds a link generation that does not exist")
        return state
    except (FileNotFoundError, NotADirectoryError):
        pass
    except (OSError, ValueError, msgspec.DecodeError, RecursionError) as error:
        aside = next(p for n in range(1, 10**6) if not (p := folder / f"{FILE_NAME}.damaged-{n}").exists())
        try:
            path.rename(aside)
            log.warning("%s is damaged (%s); it is set aside as %s", path, error, aside.name)
        except OSError:
            log.warning("%s is damaged (%s), and cannot be set aside; it is ignored", path, error)
    return State(FORMAT)

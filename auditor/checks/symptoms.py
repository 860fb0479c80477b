"""How a check declares which other findings its own failure explains."""

from enum import Enum, auto
from typing import NamedTuple


class Reach(Enum):
    """Where a symptom lies, seen from its cause. The nearest comes first."""

    SAME_SUBJECT = auto()
    SAME_PARTS = auto()  # The cause affects every part that the symptom does.
    SAME_GPUS = auto()  # Likewise, but of the symptom's parts only the GPUs count.
    THE_MACHINE = auto()  # The symptom's subject is `machine`.
    ANYWHERE = auto()


class Aspect(Enum):
    """Marks a failure of a check that fails in several ways, of which a cause explains one."""

    PCIE_PATH = auto()
    GPU_MEMORY = auto()
    MISSING_GPU = auto()


class Symptom(NamedTuple):
    check: str
    reach: Reach
    aspect: Aspect | None = None
    # A cause explains nothing graver than itself, unless its fix is known to mend that too.
    even_if_graver: bool = False


def symptoms(
    reach: Reach, *checks: str, aspect: Aspect | None = None, even_if_graver: bool = False
) -> list[Symptom]:
    return [Symptom(check, reach, aspect, even_if_graver) for check in checks]

"""The machine as all the sources together describe it."""

from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from auditor.errors import InputError
from auditor.facts import Fact, Gap, Missing, attempt, not_recorded, unknown
from auditor.model import inventory, pci
from auditor.model.claims import Claims, Kind, Matrix
from auditor.model.driver import Card, Driver
from auditor.model.host import HWLOC, Host
from auditor.model.parts import Part
from auditor.model.pci import Function
from auditor.model.pci_tree import PciTree
from auditor.model.quirks import Trait, has

MAX_GPUS, MAX_OTHER_PARTS = 256, 1024
PATH_CLASSES = ("PIX", "PXB", "PHB", "NODE", "SYS")
UNDER_SWITCH = ("PIX", "PXB")
NO_LOCALITY = unknown(
    Gap.UNSUPPORTED, "The firmware does not say which CPU a device hangs from.", "Enable NUMA in the BIOS."
)
HIDDEN_BY_HYPERVISOR = unknown(
    Gap.UNSUPPORTED, "The hypervisor hides where devices sit.", "Audit the host, or get NCCL's topology file."
)
_PARTIAL = not_recorded("every PCI device", pci.LSPCI)


class Identity(Struct, omit_defaults=True):
    """A GPU as it was last seen, which the daemon remembers."""

    address: str
    index: int | None = None
    name: str | None = None
    uuid: str | None = None
    serial: str | None = None
    slot: str | None = None
    numa_node: int | None = None


class Near(NamedTuple):
    part: Part
    path: str
    same_socket: bool | None

    @property
    def distance(self) -> tuple[int, bool]:
        return PATH_CLASSES.index(self.path), not self.same_socket


class Machine:
    subject = "machine"
    affects: tuple[str, ...] = ()

    def __init__(self, claims: Claims, sources: dict[str, bool], notes: list[str]) -> None:
        self.sources, self.notes = sources, notes
        self.host, self.driver = claims.host or Host(), claims.driver or Driver()
        self.matrix, self.complete = claims.matrix, claims.complete
        self.tree = PciTree(claims.functions)
        functions = self.tree.functions.values()
        self.is_guest = (
            bool(self.host.hypervisor.maybe)
            or self.host.dmi_names_a_guest
            or any(card.in_guest.maybe for card in claims.cards.values())
            or any(has(function, Trait.EMULATED) for function in functions)
        )
        self.has_nvswitch = any(inventory.is_nvswitch(f) or f.manages_nvswitch.maybe for f in functions)
        self.gpus = inventory.find_gpus(self.tree, claims.cards)
        self.nics = inventory.find_nics(self.tree)
        self.drives = inventory.find_drives(self.tree)
        self.matrix_nics: list[Part] = []
        if self.matrix.maybe:
            self._place_matrix(self.matrix.maybe)
        if len(self.gpus) > MAX_GPUS or len(self.nics + self.matrix_nics + self.drives) > MAX_OTHER_PARTS:
            raise InputError(
                f"the input is over the limit of {MAX_GPUS} GPUs, or {MAX_OTHER_PARTS} NICs and drives"
            )
        self.links = inventory.connect(self.tree, self.parts, self.host.slots.maybe or {}, self.is_guest)
        self.surveyed = 0.0  # On the clock of the samples.
        self.vanished: list[Identity] = []  # Set by the daemon, which alone can miss a GPU.
        self._neighbours: dict[tuple[str, Kind], list[Near]] = {}

    @property
    def parts(self) -> list[Part]:
        return [*self.gpus, *self.nics, *self.drives]

    @cached_property
    def nvidia_gpus(self) -> list[Part]:
        """Those that NVIDIA's driver should hold."""
        return [gpu for gpu in self.gpus if gpu.is_nvidia and not gpu.passed_through]

    def peers(self, part: Part) -> list[Part]:
        """The other parts of its model."""
        return [other for other in self._by_model.get(part.model_key, ()) if other is not part]

    @cached_property
    def _by_model(self) -> dict[str | None, list[Part]]:
        groups: dict[str | None, list[Part]] = {}
        for part in self.parts:
            if part.model_key and not part.passed_through:
                groups.setdefault(part.model_key, []).append(part)
        return groups

    def require_all(self, kind: Kind) -> None:
        """Absence is evidence only in a full list."""
        if kind not in self.complete:
            raise Missing(_PARTIAL)

    def _place_matrix(self, matrix: Matrix) -> None:
        if not self.gpus:
            for name in matrix.gpus:
                function = Function("", vendor=Fact(pci.NVIDIA, "nvidia-smi", name))
                self.gpus.append(Part(Kind.GPU, name, name, function, Card(), on_bus=False))
        gpus = [gpu for gpu in self.gpus if gpu.is_nvidia and not gpu.passed_through]
        rows = {f"GPU{gpu.card.index.maybe}": gpu for gpu in gpus if gpu.card.index.known}
        if not rows and len(gpus) == len(matrix.gpus):
            rows = dict(zip(matrix.gpus, gpus, strict=True))  # nvidia-smi numbers GPUs in address order.
        if rows.keys() != set(matrix.gpus):
            rows = {}
        for name, gpu in rows.items():
            gpu.matrix_name, gpu.label = name, f"GPU {name[3:]}"
            gpu.card.index = Fact(int(name[3:]), "nvidia-smi", name)
            gpu.coherent |= name in matrix.coherent
            if name in matrix.nodes and not gpu.function.numa_node.known:
                gpu.function.numa_node = Fact(matrix.nodes[name], "nvidia-smi", f"{name} NUMA Affinity")
            if name in matrix.cpus and not gpu.function.local_cpus.known:
                gpu.function.local_cpus = Fact(matrix.cpus[name], "nvidia-smi", f"{name} CPU Affinity")
        on_bus = {
            port.name for function in self.tree.functions.values() for port in function.ports.maybe or ()
        }
        for nic in self.nics:
            nic.matrix_name = nic.label if nic.label in matrix.nics else None
        if rows:
            self.matrix_nics = [
                Part(Kind.NIC, name, name, Function(""), Card(), on_bus=False, matrix_name=name)
                for name in matrix.nics
                if name not in on_bus
            ]

    @cached_property
    def matrix_nvlinks(self) -> dict[str, int]:
        """Each GPU's NVLinks, where the matrix shows them: when every linked GPU is joined to every other
        alike.
        """
        matrix = self.matrix.maybe
        if matrix is None or {"NV1", "NV2"} <= set(matrix.cells.values()):
            return {}  # A direct mesh mixes these by design.
        rows = {
            gpu: [
                int(cell[2:])
                for other in matrix.gpus
                if (cell := matrix.cells.get((gpu, other), "")).startswith("NV")
            ]
            for gpu in matrix.gpus
        }
        linked = sum(map(bool, rows.values()))
        meshed = all(len(row) in (0, linked - 1) for row in rows.values())
        return {gpu: max(row, default=0) for gpu, row in rows.items()} if meshed else {}

    @cached_property
    def cpu_nodes(self) -> list[int]:
        return sorted(number for number, node in (self.host.nodes.maybe or {}).items() if node.has_cpus)

    def node_of(self, part: Part) -> int:
        """The part's NUMA node. Where there is only one, the firmware need not name it."""
        number, cpus = part.function.numa_node.maybe, part.function.local_cpus.maybe
        if number is not None and number >= 0:
            return number
        if len(self.cpu_nodes) == 1 and len(self.host.sockets.maybe or ()) <= 1:
            return self.cpu_nodes[0]
        if number is None and cpus:
            holding = [n for n in self.cpu_nodes if self.host.nodes.value[n].cpus & cpus]
            if len(holding) == 1:
                return holding[0]
        _ = part.function.numa_node.value
        raise Missing(HIDDEN_BY_HYPERVISOR if self.is_guest else NO_LOCALITY)

    def socket_of_node(self, number: int) -> int:
        sockets = self.host.sockets.value
        node = (self.host.nodes.maybe or {}).get(number)
        holding = [
            socket for socket, cpus in sockets.items() if len(sockets) == 1 or (node and cpus & node.cpus)
        ]
        if len(holding) == 1:
            return holding[0]
        if len(self.cpu_nodes) == len(sockets) and number in self.cpu_nodes:
            return sorted(sockets)[self.cpu_nodes.index(number)]
        raise Missing(not_recorded("which socket holds each NUMA node", HWLOC))

    def socket_of(self, part: Part) -> int:
        sockets, local = self.host.sockets.value, part.function.local_cpus.maybe or frozenset()
        holding = [
            socket for socket, cpus in sockets.items() if len(sockets) == 1 or not cpus.isdisjoint(local)
        ]
        return holding[0] if len(holding) == 1 else self.socket_of_node(self.node_of(part))

    @cached_property
    def _places(self) -> dict[str, tuple[int | None, int | None]]:
        def place(part: Part) -> tuple[int | None, int | None]:
            return attempt(self.node_of, part), attempt(self.socket_of, part)

        return {part.subject: place(part) for part in self.parts}

    def known_node(self, part: Part) -> int | None:
        return self._places.get(part.subject, (None, None))[0]

    def known_socket(self, part: Part) -> int | None:
        return self._places.get(part.subject, (None, None))[1]

    def tree_path(self, a: Part, b: Part) -> str:
        """The class of the PCIe path between two parts, as nvidia-smi names it."""
        if crossed := self.tree.shared_switches(a.function, b.function):
            return "PIX" if len(crossed) == 1 else "PXB"
        if self.tree.top(a.function).bus == self.tree.top(b.function).bus:
            return "PHB"
        if len(self.cpu_nodes) == 1:
            return "NODE"
        return "NODE" if self.node_of(a) == self.node_of(b) else "SYS"

    def matrix_cell(self, a: Part, b: Part) -> str | None:
        return (
            self.matrix.maybe.cells.get((a.matrix_name or "", b.matrix_name or ""))
            if self.matrix.maybe
            else None
        )

    def path(self, a: Part, b: Part) -> str:
        try:
            return self.tree_path(a, b)
        except Missing:
            cell = self.matrix_cell(a, b)
            if cell in (*PATH_CLASSES, "SOC"):
                return "SYS" if cell == "SOC" else cell
            raise

    def neighbours(self, gpu: Part, kind: Kind) -> list[Near]:
        """The data NICs or the drives, nearest first."""
        if (gpu.subject, kind) not in self._neighbours:
            try:
                found = [self._near(gpu, part) for part in (self.nics if kind is Kind.NIC else self.drives)]
            except Missing:
                if kind is not Kind.NIC or not self.matrix_nics:
                    raise
                found = []
            if kind is Kind.NIC and not found:
                found = [self._near(gpu, nic) for nic in self.matrix_nics]
            self._neighbours[gpu.subject, kind] = sorted(found, key=lambda near: near.distance)
        return self._neighbours[gpu.subject, kind]

    def _near(self, gpu: Part, part: Part) -> Near:
        path, sockets = self.path(gpu, part), (self.known_socket(gpu), self.known_socket(part))
        if path in UNDER_SWITCH:
            return Near(part, path, True)
        if None not in sockets:
            return Near(part, path, sockets[0] == sockets[1])
        if path != "SYS":
            return Near(part, path, True)
        # SYS only says "another NUMA node", which NPS4 and SNC put on the same socket. SOC names a socket.
        return Near(part, path, False if self.matrix_cell(gpu, part) == "SOC" else None)

    @cached_property
    def _matrix_shows_switches(self) -> bool:
        cells = self.matrix.value.cells
        return any(cell in UNDER_SWITCH for (row, _), cell in cells.items() if row.startswith("GPU"))

    def is_behind_switch(self, gpu: Part) -> bool:
        if gpu.matrix_name and attempt(self.tree.top, gpu.function) is None:
            return self._matrix_shows_switches
        self.tree.top(gpu.function)
        return any(not has(switch, Trait.CHIPSET) for switch in self.tree.switches(gpu.function))

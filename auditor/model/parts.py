"""The parts that carry training data, and the links between them."""

from msgspec import Struct

from auditor import wording
from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.claims import Kind
from auditor.model.driver import Card, GpuState
from auditor.model.pci import Function
from auditor.model.quirks import Trait, has

INVENTED = unknown(
    Gap.UNSUPPORTED, "A virtual machine's bridges invent their link figures.", "Audit the host."
)
_PASSTHROUGH_DRIVERS = ("vfio-pci", "pci-stub", "pciback", "nvgrace_gpu_vfio_pci")


def place(slot: str | None, address: str | None) -> str:
    return ", ".join(filter(None, [slot and f"slot {slot}", address]))


class Part(Struct, eq=False):
    """A GPU, a data NIC or an NVMe drive."""

    kind: Kind
    subject: str  # Its address, or its name where only a topology matrix shows it.
    label: str
    function: Function
    card: Card
    on_bus: bool = True
    functions: tuple[Function, ...] = ()  # All of a NIC's.
    slot: str | None = None
    matrix_name: str | None = None
    coherent: bool = False
    links: "list[Link]" = []  # Its own link first, the root port's last.

    @property
    def address(self) -> str | None:
        return self.function.address or None

    @property
    def affects(self) -> tuple[str, ...]:
        return (self.subject,)

    @property
    def place(self) -> str:
        return place(self.slot, self.address)

    @property
    def where(self) -> str:
        """The part as a person finds it: `GPU 0 (slot 28, 0000:19:00.0)`."""
        named_by_address = self.address and self.label.endswith(pci.short(self.address))
        details = place(self.slot, None) if named_by_address else self.place
        return f"{self.label} ({details})" if details else self.label

    @property
    def model(self) -> Fact[str]:
        return first(self.card.name, self.function.drive_model, self.function.name)

    @property
    def pci_id(self) -> str | None:
        vendor, device = self.function.vendor.maybe, first(self.function.device, self.card.device_id).maybe
        return None if vendor is None or device is None else f"{vendor:04x}:{device:04x}"

    @property
    def model_key(self) -> str | None:
        return self.pci_id or self.model.maybe

    @property
    def is_nvidia(self) -> bool:
        return self.function.vendor.maybe == pci.NVIDIA

    @property
    def may_have_fans(self) -> bool:
        return self.card.fan_count.maybe != 0

    def fan_percent(self, state: GpuState) -> int | None:
        """The fastest fan's commanded speed. A passive card can read 0%, which is no reading."""
        return max(state.fan_percents.maybe) if self.may_have_fans and state.fan_percents.maybe else None

    @property
    def passed_through(self) -> bool:
        return self.function.driver.maybe in _PASSTHROUGH_DRIVERS


class Link(Struct, eq=False):
    """One hop, with both of its ends."""

    port: Function | None
    device: Function
    serves: list[Part] = []
    owner: Part | None = None  # The part whose own link this is.
    in_guest: bool = False
    virtual: bool = False

    @property
    def subject(self) -> str:
        return self.device.address

    @property
    def affects(self) -> tuple[str, ...]:
        return tuple(part.subject for part in self.serves)

    @property
    def ends(self) -> tuple[str, ...]:
        return (self.device.address, self.port.address) if self.port else (self.device.address,)

    @property
    def gpu(self) -> Part | None:
        return self.owner if self.owner and self.owner.kind is Kind.GPU else None

    @property
    def invented(self) -> bool:
        return self.in_guest and self.gpu is None

    @property
    def is_chipset_uplink(self) -> bool:
        return has(self.device, Trait.CHIPSET)

    @property
    def name(self) -> str:
        if self.owner:
            return f"the link of {self.owner.where}"
        return f"the uplink of {'the chipset' if self.is_chipset_uplink else 'switch'} {self.subject}"

    @property
    def served(self) -> str:
        return wording.listed(part.label for part in self.serves)

    @property
    def device_width(self) -> Fact[int]:
        if self.invented:
            return INVENTED
        widest = first(self.device.max_width, self.gpu.card.max_width) if self.gpu else self.device.max_width
        return widest.map(lambda lanes: min(lanes, 8)) if has(self.device, Trait.EIGHT_LANES) else widest

    @property
    def device_generation(self) -> Fact[int]:
        if self.invented:
            return INVENTED
        known = [self.device.max_generation]
        if self.gpu:
            # Some GPUs lower the speed that they advertise on the bus while idle; the driver's figure holds.
            known.insert(0, self.gpu.card.own_generation)
        return first(*known)

    @property
    def port_width(self) -> Fact[int]:
        return INVENTED if self.in_guest else self.port.max_width if self.port else pci.NO_LINK

    @property
    def port_generation(self) -> Fact[int]:
        on_bus = INVENTED if self.in_guest else self.port.max_generation if self.port else pci.NO_LINK
        return first(on_bus, self.gpu.card.system_generation) if self.gpu else on_bus

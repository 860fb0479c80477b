"""The guest's PCI tree: what QEMU is told to build, and so what dl-audit has to find."""

from dataclasses import dataclass, field
from itertools import count

_MODELS = {
    "switch": "x3130-upstream",
    "gpu": "virtio-rng-pci,aer=on",  # Unlike virtio-gpu-pci, it can be unplugged.
    "nic": "e1000e,romfile=",
    "drive": "nvme,serial={name}",
}


@dataclass
class Device:
    kind: str
    children: list["Device"] = field(default_factory=list)
    name: str = ""
    address: str = ""
    port: str = ""
    numa_node: int = 0

    def walk(self):
        yield self
        for child in self.children:
            yield from child.walk()


def _switch(*children):
    return Device("switch", list(children))


# What hangs from the root ports of each NUMA node.
NODES = [
    [_switch(_switch(Device("gpu"), Device("gpu")), Device("nic"), Device("drive"))],
    [_switch(Device("gpu"), Device("gpu"), Device("nic")), Device("drive")],
]
DEVICES = [device for tops in NODES for top in tops for device in top.walk()]
GPUS = [device for device in DEVICES if device.kind == "gpu"]


def _wire():
    """Gives QEMU's options, and each device the address that the firmware's depth-first walk will."""
    options, slots = [], count(1)

    def plug(devices, port_model, bus_id, bus, node, free_buses):
        for position, device in enumerate(devices):
            slot, own_bus = next(slots), next(free_buses)
            device.name, device.numa_node = f"{device.kind}{slot}", node
            device.port, device.address = f"0000:{bus:02x}:{position:02x}.0", f"0000:{own_bus:02x}:00.0"
            port = f"{port_model},id=port{slot},bus={bus_id},addr={position},chassis={slot},slot={slot}"
            model = _MODELS[device.kind].format(name=device.name)
            options.extend(["-device", port, "-device", f"{model},id={device.name},bus=port{slot}"])
            if device.children:
                plug(device.children, "xio3130-downstream", device.name, next(free_buses), node, free_buses)

    for node, tops in enumerate(NODES):
        bus = 0x40 * (node + 1)
        options += ["-object", f"memory-backend-ram,id=memory{node},size=640M"]
        options += ["-numa", f"node,nodeid={node},cpus={node},memdev=memory{node}"]
        options += ["-device", f"pxb-pcie,id=root{node},bus_nr={bus},numa_node={node},bus=pcie.0"]
        plug(tops, "pcie-root-port", f"root{node}", bus, node, count(bus + 1))
    return options


QEMU_OPTIONS = [
    *("-accel", "tcg", "-machine", "q35", "-cpu", "qemu64", "-nodefaults", "-nic", "none"),
    *("-m", f"{640 * len(NODES)}M", "-smp", f"{len(NODES)},sockets={len(NODES)}"),
    # With ACPI hot-plug on, the firmware keeps AER and the slots from the kernel.
    *("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off"),
    *("-device", "ipmi-bmc-sim,id=bmc", "-device", "isa-ipmi-kcs,bmc=bmc"),
    *_wire(),
]

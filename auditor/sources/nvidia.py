"""The backend for NVIDIA's GPUs: NVML, and what the kernel module shows under /proc."""

import re

from auditor.facts import Fact
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.driver import SMI, Driver
from auditor.model.pci import Function
from auditor.model.vendor import Feature, Vendor
from auditor.recording import Reader
from auditor.sources import matrix, nvml, nvml_health

TOPO = "nvidia-smi topo -m"
VENDOR = Vendor(
    name="NVIDIA",
    module="nvidia",
    source="nvml",
    features=frozenset(
        {
            Feature.DRIVER_HEALTH,
            Feature.POWER_BRAKE,
            Feature.POWER_LIMIT,
            Feature.MEMORY_ERRORS,
            Feature.XIDS,
            Feature.NVLINK,
            Feature.TOPOLOGY_MATRIX,
            Feature.CUDA,
        }
    ),
    tool="nvidia-smi",
    readings_command=SMI,
    reset_command="nvidia-smi -i {address} -r",
    power_limit_command="nvidia-smi -i {address} -pl {watts}",
    unlock_command="nvidia-smi -i {address} -rgc; nvidia-smi -i {address} -rac",
    device_variables=(("CUDA_VISIBLE_DEVICES",),),
    bus_order=(("CUDA_DEVICE_ORDER", "PCI_BUS_ID"),),
)
state, health = nvml.state, nvml_health.health


def survey(reader: Reader, gpus: list[Function]) -> list[Claims]:
    """The driver is asked even where the bus shows no GPU: a container may see no sysfs."""
    bound = [gpu for gpu in gpus if gpu.driver.maybe == VENDOR.module]
    module = reader.guarded(lambda: _module(reader))
    # NVIDIA's library and nvidia-smi would load a driver that is not loaded.
    if gpus and not bound and _module_is_unloaded(reader):
        return [module, nvml.unloaded()]
    asleep = {gpu.address for gpu in bound if gpu.asleep.maybe}
    if not asleep:  # nvidia-smi wakes every GPU.
        reader.expect(TOPO)
    claims = [module, nvml.survey(reader, [gpu.address for gpu in bound], asleep)]
    return claims if asleep else [*claims, matrix.from_output(reader.output(TOPO))]


def _module(reader: Reader) -> Claims:
    # Only the listing is read: the files inside take the driver's lock, and hang with it.
    names = reader.listing("proc/driver/nvidia/gpus").maybe or ()
    functions = {
        address: Function(address, vendor=Fact(pci.NVIDIA, "procfs", f"{address} vendor"))
        for address in filter(None, map(pci.parse_address, names))
    }
    version = reader.text("proc/driver/nvidia/version").map(
        lambda text: re.findall(r" (\d+\.\d+(?:\.\d+)?) ", text)[0]
    )
    return Claims("procfs", functions=functions, driver=Driver(module_version=version), up=False)


def _module_is_unloaded(reader: Reader) -> bool:
    modules = reader.text("proc/modules").maybe or ""
    return bool(modules) and not re.search(r"^nvidia ", modules, re.M)

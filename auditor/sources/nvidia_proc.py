"""What NVIDIA's kernel module shows under /proc."""

import re

from auditor.facts import Fact
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.driver import Driver
from auditor.model.pci import Function
from auditor.recording import Reader


def survey(reader: Reader) -> Claims:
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


def module_is_unloaded(reader: Reader) -> bool:
    modules = reader.text("proc/modules").maybe
    return bool(modules) and not re.search(r"^nvidia ", modules or "", re.M)

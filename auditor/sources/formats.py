"""The dump formats: how each is recognised, and what reads it. Recordings store these names."""

import re
from collections.abc import Callable
from typing import NamedTuple

from auditor.model.claims import Claims
from auditor.sources import dmi, hwloc, ipmi, kernel_log, lspci, lspci_tree, matrix, smi, smi_nvlink


class Format(NamedTuple):
    sign: re.Pattern[str]
    parse: Callable[[str], Claims]


# In order of precedence, where two dumps speak of the same thing.
FORMATS = {
    "nvidia-smi-xml": Format(smi.XML_START, smi.parse_xml),
    "nvidia-smi-query": Format(smi.TEXT_START, smi.parse_text),
    "nvidia-smi-error": Format(smi.ERROR, smi.parse_errors),
    "nvidia-smi-nvlink": Format(smi_nvlink.START, smi_nvlink.parse),
    "nvidia-smi-topo": Format(matrix.HEADER, matrix.parse),
    "lspci": Format(lspci.HEADER, lspci.parse),
    "hwloc": Format(hwloc.START, hwloc.parse),
    "lspci-tree": Format(lspci_tree.START, lspci_tree.parse),
    "dmidecode": Format(dmi.START, dmi.parse),
    "ipmitool": Format(ipmi.LINE, ipmi.parse),
    "kernel-log": Format(kernel_log.LINE, kernel_log.parse),
}

"""A made-up server that emits raw evidence, so that one change shows alike in sysfs, lspci and NVML."""

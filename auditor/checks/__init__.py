"""The catalogue. Each module holds one topic's checks, as pure functions of the model."""

from importlib import import_module

from auditor.checks.base import CHECKS

__all__ = ["CHECKS"]

# Findings of one severity are shown in this order: causes before their symptoms.
for topic in (
    "driver",
    "power",
    "links",
    "heat",
    "fans",
    "switches",
    "bandwidth",
    "errors",
    "fabric",
    "peer",
    "balance",
    "placement",
    "sizing",
    "drift",
):
    import_module(f"{__name__}.{topic}")

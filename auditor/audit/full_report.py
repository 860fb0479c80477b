"""A report with what the page shows beside it: the topology, identities and readings over time."""

from msgspec import Struct

from auditor.audit.report import Report
from auditor.audit.topology import Topology, topology
from auditor.checks.base import Case
from auditor.facts import first

SERIAL = "Serial number"


class Series(Struct):
    """One GPU over the window, and what a vendor asks about it."""

    name: str
    address: str | None
    serial: str | None
    vbios: str | None
    celsius: list[int | None]
    megahertz: list[int | None]
    fan_percent: list[int | None]


class FullReport(Struct):
    report: Report
    topology: Topology
    identity: dict[str, str | None]
    seconds: list[float]
    series: list[Series]
    hot_celsius: float


def full_report(case: Case, report: Report) -> FullReport:
    machine, window, host = case.machine, case.window, case.machine.host
    identity = {
        "Host": host.name.maybe,
        "System": " ".join(filter(None, (host.vendor.maybe, host.product.maybe))) or None,
        SERIAL: host.serial.maybe,
        "BIOS": host.bios.maybe,
        "CPU": host.cpu_model.maybe,
        "Kernel": host.kernel.maybe,
        "GPU driver": first(machine.driver.version, machine.driver.module_version).maybe,
    }
    series = []
    for gpu in machine.gpus:
        states = window.history(gpu.subject)
        fans = [gpu.fan_percent(state) for state in states]
        readings = (
            [state.celsius.maybe for state in states],
            [state.megahertz.maybe for state in states],
            fans,
        )
        series.append(Series(gpu.label, gpu.address, gpu.card.serial.maybe, gpu.card.vbios.maybe, *readings))
    seconds = [round(sample.time - window.samples[0].time, 2) for sample in window.samples]
    return FullReport(report, topology(machine, report), identity, seconds, series, case.limits.hot_celsius)

"""The NVML worker's answers. Each maps a call, such as `GetClockInfo(1)`, to its result or error."""

from collections.abc import Callable
from typing import Any, TypeVar

from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.driver import Card, Driver, Fault, GpuHealth, GpuState, Readings, Remap, blank
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.recording import Reader
from auditor.sources.sysfs import ASLEEP

T = TypeVar("T")
MAX_GPUS = 1024
_INIT_FAULTS = {8: Fault.UNPOWERED, 9: Fault.NOT_LOADED, 10: Fault.HUNG, 15: Fault.LOST, 18: Fault.MISMATCH}
_GPU_FAULTS = {8: Fault.UNPOWERED, 15: Fault.LOST, 16: Fault.RESET_REQUIRED}
_WORKER_FAULTS = {Gap.TIMEOUT: Fault.HUNG, Gap.CRASHED: Fault.CRASHED}
_NOT_SUPPORTED, _NO_PERMISSION, _BLOCKED = 3, 4, 17
_ROUTINE = (None, 2, _NOT_SUPPORTED, 13, 25, 26)  # No such part, function or version of a struct.
_ERRORS = {
    4: "permission denied", 8: "insufficient power", 9: "driver not loaded", 10: "timed out",
    12: "libnvidia-ml.so.1 not found", 15: "GPU is lost", 17: "blocked by the operating system",
    18: "driver/library version mismatch", 999: "unknown error",
}  # fmt: skip
_NVLINK_ASLEEP = 2
_RESET_ACTIONS = (1, 2, 4)  # Reset, reboot, and drain and reset.
_LOWEST_ABSOLUTE_LIMIT = 40  # Anything lower is a T.Limit margin.


class Answer:
    def __init__(self, reader: Reader, key: str, label: str) -> None:
        self.entry, self.label = reader.entry("nvml", key), label
        self.calls: dict[str, Any] = self.entry.value or {}

    def code(self, call: str) -> int | None:
        result = self.calls.get(call)
        code = result.get("error") if type(result) is dict else None
        return code if isinstance(code, int) else None

    def get(self, call: str, convert: Callable[[Any], T | None]) -> Fact[T]:
        result = self.calls.get(call)
        if result is None or (type(result) is dict and "error" in result):
            return (
                _UNSUPPORTED
                if self.code(call) in _ROUTINE
                else _DENIED
                if self.code(call) == _NO_PERMISSION
                else _FAILED
            )
        return Fact(result, "nvml", f"{self.label} {call}").map(convert)

    def each(self, prefix: str) -> list[int]:
        return [value for call, value in self.calls.items() if type(value) is int and call.startswith(prefix)]

    @property
    def fault(self) -> Fault:
        if self.entry.error:
            return _WORKER_FAULTS.get(self.entry.error, Fault.UNREACHABLE)
        codes = [self.code(call) for call, result in self.calls.items() if type(result) is dict]
        if fault := next((_GPU_FAULTS[code] for code in codes if code in _GPU_FAULTS), None):
            return fault
        if refusal := self.code("GetHandle"):
            return Fault.UNREACHABLE if refusal in (_NO_PERMISSION, _BLOCKED) else Fault.LOST
        # A container that has lost its devices gets "unknown error" from every call.
        blind = self.code("GetPerformanceState") == self.code("GetCurrentClocksEventReasons") == 999
        return Fault.UNREACHABLE if blind else Fault.NONE


_UNSUPPORTED = unknown(Gap.UNSUPPORTED, "The driver does not give this reading for this GPU.")
_FAILED = unknown(Gap.FAILED, "The driver failed to give a reading.", "Look for Xids in `dmesg`.")
_DENIED = unknown(Gap.DENIED, "The driver denied this reading.", "Run as root.")
_PAUSED = unknown(Gap.PAUSED, "The daemon has let go of the driver.", "Wait, or run `dl-audit pause 0`.")


def silence(fault: Fault | None) -> Fact[Any]:
    """Why a GPU has no readings."""
    if fault in (Fault.UNREACHABLE, Fault.NONE):
        return unknown(
            Gap.DENIED,
            "This process cannot reach the GPU through NVML.",
            "Run on the host, outside any job or container.",
        )
    if fault is None:
        return GpuState().celsius
    what = "The GPU" if fault in _GPU_FAULTS.values() else "The NVIDIA driver"
    return unknown(Gap.FAILED, f"{what} is {fault.value}, so it gives no readings.", "Mend that first.")


def unloaded() -> Claims:
    detail = Fact("no nvidia module", "procfs", "/proc/modules")
    return Claims("nvml", driver=Driver(detail.map(lambda _: Fault.NOT_LOADED), detail), up=False)


def survey(reader: Reader, bound: list[str], asleep: set[str]) -> Claims:
    """`bound` lists the GPUs on the bus that NVIDIA's driver holds."""
    if asleep and asleep.issuperset(bound):
        return Claims("nvml", driver=Driver(fault=ASLEEP), up=False)
    system = Answer(reader, "system", "")
    driver = _driver(system)
    claims = Claims("nvml", driver=driver, up=driver.fault.maybe is Fault.NONE)
    if not claims.up:
        return claims
    # Asking for a handle by index would wake the GPUs that sleep.
    targets = (
        [a for a in bound if a not in asleep] if asleep else range(min(driver.attached.maybe or 0, MAX_GPUS))
    )
    failed: dict[int, Fault] = {}
    for target in targets:
        answer = Answer(reader, f"identity/{target}", f"GPU {target}")
        address = answer.get("GetPciInfo", lambda info: pci.parse_address(str(info["busId"]))).maybe
        if address or isinstance(target, str):
            claims.cards[address or str(target)] = card = _card(answer)
            if isinstance(target, int):
                card.index = Fact(target, "nvml", f"{address} index")
        elif answer.entry.error is not Gap.NOT_RECORDED:
            failed[target] = Fault.UNREACHABLE if answer.fault is Fault.NONE else answer.fault
    # A GPU that fails gives no address, but NVML numbers GPUs in the order of the bus.
    unlisted = [address for address in bound if address not in claims.cards]
    if failed and len(unlisted) == len(failed):
        for address, (index, fault) in zip(unlisted, failed.items(), strict=True):
            claims.cards[address] = card = blank(Card, silence(fault))
            card.index, card.fault = (
                Fact(index, "nvml", f"{address} index"),
                Fact(fault, "nvml", f"GPU {index}"),
            )
        failed = {}
    driver.unidentified = Fact(failed, "nvml", "GetHandleByIndex")
    return claims


def _driver(system: Answer) -> Driver:
    error, code = system.entry.error, system.code("Init") or system.code("GetCount")
    if error in (Gap.NOT_RECORDED, Gap.PAUSED):
        return Driver(fault=_PAUSED) if error is Gap.PAUSED else Driver()
    fault, detail = Fault.NONE, ""
    if error:
        fault, detail = _WORKER_FAULTS.get(error, Fault.UNREACHABLE), system.entry.detail
    elif code:
        fault, detail = _INIT_FAULTS.get(code, Fault.UNREACHABLE), _ERRORS.get(code, f"error {code}")
    return Driver(
        fault=Fact(fault, "nvml", "Init"),
        detail=Fact(detail, "nvml", "Init"),
        version=first(
            system.get("GetDriverVersion", str),
            system.get("GetNVMLVersion", lambda v: str(v).partition(".")[2]),
        ),
        attached=system.get("GetCount", int),
    )


def _limit(celsius: int) -> int | None:
    return int(celsius) if celsius > _LOWEST_ABSOLUTE_LIMIT else None


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _card(answer: Answer) -> Card:
    get = answer.get
    fans = get("GetNumFans", int)
    if not fans.known and answer.code("GetFanSpeed") == _NOT_SUPPORTED:
        fans = Fact(0, "nvml", f"{answer.label} GetFanSpeed")
    return Card(
        index=get("GetIndex", int),
        name=get("GetName", str),
        uuid=get("GetUUID", str),
        serial=get("GetSerial", lambda serial: str(serial) or None),
        vbios=get("GetVbiosVersion", str),
        device_id=get("GetPciInfo", lambda info: info["pciDeviceId"] >> 16 or None),
        memory=get("GetMemoryInfo", lambda info: int(info["total"]) or None),
        bar1=get("GetBAR1MemoryInfo", lambda info: int(info["bar1Total"]) or None),
        max_width=get("GetMaxPcieLinkWidth", pci.valid_width),
        own_generation=get("GetGpuMaxPcieLinkGeneration", pci.valid_generation),
        system_generation=get("GetMaxPcieLinkGeneration", pci.valid_generation),
        max_megahertz=get("GetMaxClockInfo(1)", lambda clock: int(clock) or None),
        shutdown_celsius=get("GetTemperatureThreshold(0)", _limit),
        shutdown_margin=get("Field(193)", int),
        core_limit=first(
            get("GetTemperatureThreshold(3)", _limit), get("GetTemperatureThreshold(1)", _limit)
        ),
        memory_limit=get("GetTemperatureThreshold(2)", _limit),
        fan_count=fans,
        default_watts=get("GetPowerManagementDefaultLimit", _watts),
        coherent=get("GetC2cModeInfoV", lambda info: bool(info["isC2cEnabled"])),
        in_guest=get("GetVirtualizationMode", lambda mode: mode in (1, 2)),
        persistent=get("GetPersistenceMode", bool),
        partitioned=get("GetMigMode", lambda modes: bool(modes[0])),
        fault=Fact(answer.fault, "nvml", answer.label),
    )


def _read(
    reader: Reader,
    machine: Machine,
    asleep: set[str],
    group: str,
    shape: type[Readings],
    decode: Callable[[Answer], Readings],
) -> dict[str, Readings]:
    readings = {}
    for gpu in machine.nvidia_gpus:
        if gpu.subject in asleep or gpu.function.asleep.maybe:
            readings[gpu.subject] = blank(shape, ASLEEP)
        elif (
            gpu.card.fault.maybe not in (Fault.NONE, Fault.RESET_REQUIRED) or gpu.card.fault.source != "nvml"
        ):
            driver = machine.driver.fault
            readings[gpu.subject] = blank(
                shape, silence(gpu.card.fault.maybe or driver.maybe) if driver.known else driver
            )
        else:
            answer = Answer(reader, f"{group}/{gpu.subject}", gpu.subject)
            if answer.entry.error in (Gap.PAUSED, Gap.NOT_RECORDED, Gap.ASLEEP):
                reasons = {Gap.PAUSED: _PAUSED, Gap.ASLEEP: ASLEEP}
                readings[gpu.subject] = blank(shape, reasons.get(answer.entry.error, silence(None)))
                continue
            fault = answer.fault
            usable = fault in (Fault.NONE, Fault.RESET_REQUIRED)
            readings[gpu.subject] = reading = decode(answer) if usable else blank(shape, silence(fault))
            reading.fault = Fact(fault, "nvml", gpu.subject)
    return readings


def states(reader: Reader, machine: Machine, asleep: set[str]) -> dict[str, GpuState]:
    return _read(reader, machine, asleep, "state", GpuState, _state)


def healths(reader: Reader, machine: Machine, asleep: set[str]) -> dict[str, GpuHealth]:
    return _read(reader, machine, asleep, "health", GpuHealth, _health)


def _sensor(celsius: int) -> int | None:
    return int(celsius) if 0 < celsius < 200 else None  # A sensor that is not there reads 0.


def _state(answer: Answer) -> GpuState:
    get, fans = answer.get, answer.each("GetFanSpeed_v2") or answer.each("GetFanSpeed")[:1]
    return GpuState(
        celsius=first(get("GetTemperatureV(0)", _sensor), get("GetTemperature(0)", _sensor)),
        memory_celsius=get("Field(82)", _sensor),
        margin=get("GetMarginTemperature", int),
        reasons=first(get("GetCurrentClocksEventReasons", int), get("GetCurrentClocksThrottleReasons", int)),
        performance_state=get("GetPerformanceState", lambda state: int(state) if state < 16 else None),
        utilisation=get("GetUtilizationRates", lambda rates: int(rates["gpu"])),
        megahertz=get("GetClockInfo(1)", int),
        watts=get("GetPowerUsage", _watts),
        fan_percents=Fact(tuple(fans), "nvml", f"{answer.label} GetFanSpeed") if fans else _UNSUPPORTED,
        intended_rpm=get("GetFanSpeedRPM", int),
        width=get("GetCurrPcieLinkWidth", pci.valid_width),
        generation=get("GetCurrPcieLinkGeneration", pci.valid_generation),
    )


def _health(answer: Answer) -> GpuHealth:
    get = answer.get

    fabric = (
        "GetGpuFabricInfoV"
        if answer.get("GetGpuFabricInfoV", dict).gap is not Gap.UNSUPPORTED
        else "GetGpuFabricInfo"
    )
    remap_fields = [
        get(f"Field({field})", int).maybe for field in (142, 143, 144, 145)
    ]  # These work under MIG.
    policies = answer.each("GetFanControlPolicy_v2")
    return GpuHealth(
        replays=get("GetPcieReplayCounter", int),
        corrected_errors=get("GetTotalEccErrors(0,0)", int),
        uncorrected_errors=get("GetTotalEccErrors(1,0)", int),
        remap=first(get("GetRemappedRows", _remap), get("Field(142)", lambda _: _remap(remap_fields))),
        retirement_pending=get("GetRetiredPagesPendingStatus", bool),
        nvlinks=_nvlinks(answer),
        nvlink_errors=get("NvLinkErrors", int),
        nvlink_recoveries=get("NvLinkRecoveries", int),
        fabric_state=first(
            get(fabric, lambda info: 0 if info["status"] == _NOT_SUPPORTED else int(info["state"])),
            Fact(0, "nvml", f"{answer.label} {fabric}")
            if answer.code(fabric) in (_NOT_SUPPORTED, 13)
            else _UNSUPPORTED,
        ),
        fabric_error=get(fabric, lambda info: f"error {info['status']}" if info["status"] else ""),
        limit_watts=first(get("GetEnforcedPowerLimit", _watts), get("GetPowerManagementLimit", _watts)),
        asks_for_reset=get("Field(230)", lambda action: action in _RESET_ACTIONS),
        manual_fans=Fact(any(policies), "nvml", f"{answer.label} GetFanControlPolicy")
        if policies
        else _UNSUPPORTED,
        throttled_seconds=_throttled_seconds(answer),
    )


def _remap(rows: list[Any]) -> Remap:
    return Remap(int(rows[0]), int(rows[1]), bool(rows[2]), bool(rows[3]))


def _nvlinks(answer: Answer) -> Fact[dict[int, bool]]:
    links = {
        link: bool(state) or answer.calls.get(f"Field(165,{link})") == _NVLINK_ASLEEP
        for link in range(36)
        if type(state := answer.calls.get(f"GetNvLinkState({link})")) is int
    }
    if any(answer.code(f"GetNvLinkState({link})") not in _ROUTINE for link in range(36)):
        return _FAILED
    has_none = answer.code("GetNvLinkState(0)") in (2, _NOT_SUPPORTED)
    return Fact(links, "nvml", f"{answer.label} GetNvLinkState") if links or has_none else _UNSUPPORTED


def _throttled_seconds(answer: Answer) -> Fact[dict[str, float]]:
    def seconds(*calls: str) -> float | None:
        counts = [answer.get(call, lambda nanoseconds: nanoseconds / 1e9).maybe for call in calls]
        return max((count for count in counts if count is not None), default=None)

    # The worker asks for whichever set of ids this driver has. The two thermal flags overlap in time.
    counters = {
        "thermal": seconds("Field(75)", "Field(251)", "Field(252)", "Field(269)", "Field(270)"),
        "power_brake": seconds("Field(253)", "Field(271)"),
        "power_cap": seconds("Field(74)"),
    }
    known = {reason: value for reason, value in counters.items() if value is not None}
    return Fact(known, "nvml", f"{answer.label} time throttled")


def users(reader: Reader, gpu: Part) -> Fact[int]:
    """How many processes compute on the GPU."""
    return Answer(reader, f"users/{gpu.subject}", gpu.subject).get("GetComputeRunningProcesses", int)

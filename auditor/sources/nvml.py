"""The NVML worker's answers. Each maps a call, such as `GetClockInfo(1)`, to its result or error."""

from collections.abc import Callable
from typing import Any, TypeVar

from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.driver import (
    NO_READINGS,
    Card,
    Driver,
    FabricState,
    Fault,
    GpuHealth,
    GpuState,
    Readings,
    Remap,
    Throttle,
    blank,
)
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.recording import Reader
from auditor.sources import nvml_api as api
from auditor.sources.nvml_api import Field, MemoryErrorType, Return, TemperatureThreshold, field_key, key
from auditor.sources.sysfs import ASLEEP

T = TypeVar("T")
MAX_GPUS = 1024
_GPU_FAULTS: dict[int, Fault] = {
    Return.INSUFFICIENT_POWER: Fault.UNPOWERED,
    Return.GPU_IS_LOST: Fault.LOST,
    Return.RESET_REQUIRED: Fault.RESET_REQUIRED,
}
_INIT_ERRORS: dict[int, tuple[Fault, str]] = {
    Return.NO_PERMISSION: (Fault.UNREACHABLE, "permission denied"),
    Return.INSUFFICIENT_POWER: (Fault.UNPOWERED, "insufficient power"),
    Return.DRIVER_NOT_LOADED: (Fault.NOT_LOADED, "driver not loaded"),
    Return.TIMEOUT: (Fault.HUNG, "timed out"),
    Return.LIBRARY_NOT_FOUND: (Fault.UNREACHABLE, "libnvidia-ml.so.1 not found"),
    Return.GPU_IS_LOST: (Fault.LOST, "GPU is lost"),
    Return.OPERATING_SYSTEM: (Fault.UNREACHABLE, "blocked by the operating system"),
    Return.LIB_RM_VERSION_MISMATCH: (Fault.MISMATCH, "driver/library version mismatch"),
    Return.UNKNOWN: (Fault.UNREACHABLE, "unknown error"),
}
_WORKER_FAULTS = {Gap.TIMEOUT: Fault.HUNG, Gap.CRASHED: Fault.CRASHED}
# No such part, function or version of a struct.
_ROUTINE = {
    None,
    Return.INVALID_ARGUMENT,
    Return.NOT_SUPPORTED,
    Return.FUNCTION_NOT_FOUND,
    Return.ARGUMENT_VERSION_MISMATCH,
    Return.DEPRECATED,
}
_CLOCK_EVENTS = {
    0x4: Throttle.POWER_CAP,
    0x8: Throttle.HARDWARE_SLOWDOWN,
    0x20: Throttle.SOFTWARE_THERMAL,
    0x40: Throttle.HARDWARE_THERMAL,
    0x80: Throttle.POWER_BRAKE,
}
_FABRIC_STATES = (
    FabricState.NO_FABRIC,
    FabricState.NOT_STARTED,
    FabricState.IN_PROGRESS,
    FabricState.COMPLETE,
)
# The worker asks for whichever of these ids its driver has.
_THROTTLE_TIMERS = {
    "thermal": (
        Field.PERF_POLICY_THERMAL,
        Field.EARLY_SW_THERM_SLOWDOWN,
        Field.EARLY_HW_THERM_SLOWDOWN,
        Field.SW_THERM_SLOWDOWN,
        Field.HW_THERM_SLOWDOWN,
    ),
    "power_brake": (Field.EARLY_HW_POWER_BRAKE_SLOWDOWN, Field.HW_POWER_BRAKE_SLOWDOWN),
    "power_cap": (Field.PERF_POLICY_POWER,),
}
_NVLINK_STATES = [key("GetNvLinkState", link) for link in range(api.MAX_NVLINKS)]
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
        if result is not None and not (type(result) is dict and "error" in result):
            return Fact(result, "nvml", f"{self.label} {call}").map(convert)
        if (code := self.code(call)) in _ROUTINE:
            return _UNSUPPORTED
        return _DENIED if code == Return.NO_PERMISSION else _FAILED

    def field(self, field: Field, convert: Callable[[Any], T | None]) -> Fact[T]:
        return self.get(field_key(field), convert)

    def threshold(self, kind: TemperatureThreshold) -> Fact[int]:
        return self.get(key("GetTemperatureThreshold", kind), _limit)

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
            return (
                Fault.UNREACHABLE
                if refusal in (Return.NO_PERMISSION, Return.OPERATING_SYSTEM)
                else Fault.LOST
            )
        # A container that has lost its devices gets "unknown error" from every call.
        blind = (
            self.code("GetPerformanceState") == self.code("GetCurrentClocksEventReasons") == Return.UNKNOWN
        )
        return Fault.UNREACHABLE if blind else Fault.NONE


_UNSUPPORTED = unknown(Gap.UNSUPPORTED, "The driver does not give this reading for this GPU.")
_FAILED = unknown(Gap.FAILED, "The driver failed to give a reading.", "Look for Xids in `dmesg`.")
_DENIED = unknown(Gap.DENIED, "The driver denied this reading.", "Run as root.")
_PAUSED = unknown(Gap.PAUSED, "The daemon has let go of the driver.", "Wait, or run `dl-audit pause 0`.")
_NOT_ASKED = {Gap.PAUSED: _PAUSED, Gap.ASLEEP: ASLEEP, Gap.NOT_RECORDED: NO_READINGS}
_STILL_ANSWERS = (Fault.NONE, Fault.RESET_REQUIRED)


def silence(fault: Fault | None) -> Fact[Any]:
    """Why a GPU has no readings."""
    if fault in (Fault.UNREACHABLE, Fault.NONE):
        return unknown(
            Gap.DENIED,
            "This process cannot reach the GPU through NVML.",
            "Run on the host, outside any job or container.",
        )
    if fault is None:
        return NO_READINGS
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
        fault, detail = _INIT_ERRORS.get(code, (Fault.UNREACHABLE, f"error {code}"))
    return Driver(
        fault=Fact(fault, "nvml", "Init"),
        detail=Fact(detail, "nvml", "Init"),
        version=first(
            system.get("GetDriverVersion", str),
            system.get("GetNVMLVersion", lambda v: str(v).partition(".")[2]),
        ),
        attached=system.get("GetCount", int),
        queried=Fact(True, "nvml", "Init"),
    )


def _limit(celsius: int) -> int | None:
    return int(celsius) if celsius > _LOWEST_ABSOLUTE_LIMIT else None


def _watts(milliwatts: int) -> float:
    return milliwatts / 1000


def _card(answer: Answer) -> Card:
    get = answer.get
    fans = get("GetNumFans", int)
    if not fans.known and answer.code("GetFanSpeed") == Return.NOT_SUPPORTED:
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
        max_megahertz=get(key("GetMaxClockInfo", api.SM_CLOCK), lambda clock: int(clock) or None),
        shutdown_celsius=answer.threshold(TemperatureThreshold.SHUTDOWN),
        shutdown_margin=answer.field(Field.TEMPERATURE_SHUTDOWN_TLIMIT, int),
        core_limit=first(
            answer.threshold(TemperatureThreshold.GPU_MAX), answer.threshold(TemperatureThreshold.SLOWDOWN)
        ),
        memory_limit=answer.threshold(TemperatureThreshold.MEM_MAX),
        fan_count=fans,
        default_watts=get("GetPowerManagementDefaultLimit", _watts),
        coherent=get("GetC2cModeInfoV", lambda info: bool(info["isC2cEnabled"])),
        in_guest=get("GetVirtualizationMode", lambda mode: mode in (1, 2)),
        persistent=get("GetPersistenceMode", bool),
        partitioned=get("GetMigMode", lambda modes: bool(modes[0])),
        fault=Fact(answer.fault, "nvml", answer.label),
        vendor=Fact(pci.NVIDIA, "nvml", f"{answer.label} vendor"),
        queried=Fact(True, "nvml", answer.label),
    )


def _read(
    reader: Reader,
    machine: Machine,
    gpu: Part,
    group: str,
    shape: type[Readings],
    decode: Callable[[Answer], Readings],
) -> Readings:
    if gpu.function.asleep.maybe:
        return blank(shape, ASLEEP)
    if not gpu.card.queried.maybe or gpu.card.fault.maybe not in _STILL_ANSWERS:
        driver = machine.driver.fault
        return blank(shape, silence(gpu.card.fault.maybe or driver.maybe) if driver.known else driver)
    answer = Answer(reader, f"{group}/{gpu.subject}", gpu.subject)
    if answer.entry.error in _NOT_ASKED:
        return blank(shape, _NOT_ASKED[answer.entry.error])
    fault = answer.fault
    readings = decode(answer) if fault in _STILL_ANSWERS else blank(shape, silence(fault))
    readings.fault = Fact(fault, "nvml", gpu.subject)
    return readings


def state(reader: Reader, machine: Machine, gpu: Part) -> GpuState:
    return _read(reader, machine, gpu, "state", GpuState, _state)


def health(reader: Reader, machine: Machine, gpu: Part) -> GpuHealth:
    return _read(reader, machine, gpu, "health", GpuHealth, _health)


def _sensor(celsius: int) -> int | None:
    return int(celsius) if 0 < celsius < 200 else None  # A sensor that is not there reads 0.


def _throttles(mask: int) -> frozenset[Throttle]:
    return frozenset(reason for bit, reason in _CLOCK_EVENTS.items() if int(mask) & bit)


def _state(answer: Answer) -> GpuState:
    get, fans = answer.get, answer.each("GetFanSpeed_v2") or answer.each("GetFanSpeed")[:1]
    return GpuState(
        celsius=first(
            get(key("GetTemperatureV", api.GPU_SENSOR), _sensor),
            get(key("GetTemperature", api.GPU_SENSOR), _sensor),
        ),
        memory_celsius=answer.field(Field.MEMORY_TEMP, _sensor),
        margin=get("GetMarginTemperature", int),
        reasons=first(
            get("GetCurrentClocksEventReasons", _throttles),
            get("GetCurrentClocksThrottleReasons", _throttles),
        ),
        performance_state=get("GetPerformanceState", lambda state: int(state) if state < 16 else None),
        utilisation=get("GetUtilizationRates", lambda rates: int(rates["gpu"])),
        megahertz=get(key("GetClockInfo", api.SM_CLOCK), int),
        watts=get("GetPowerUsage", _watts),
        fan_percents=Fact(tuple(fans), "nvml", f"{answer.label} GetFanSpeed") if fans else _UNSUPPORTED,
        intended_rpm=get("GetFanSpeedRPM", int),
        width=get("GetCurrPcieLinkWidth", pci.valid_width),
        generation=get("GetCurrPcieLinkGeneration", pci.valid_generation),
    )


def _health(answer: Answer) -> GpuHealth:
    get = answer.get
    fabric = "GetGpuFabricInfoV"
    if get(fabric, dict).gap is Gap.UNSUPPORTED:
        fabric = "GetGpuFabricInfo"
    remap_fields = [answer.field(field, int).maybe for field in api.REMAP_FIELDS]  # These work under MIG.
    policies = answer.each("GetFanControlPolicy_v2")
    return GpuHealth(
        replays=get("GetPcieReplayCounter", int),
        corrected_errors=get(key("GetTotalEccErrors", MemoryErrorType.CORRECTED, api.VOLATILE_ECC), int),
        uncorrected_errors=get(key("GetTotalEccErrors", MemoryErrorType.UNCORRECTED, api.VOLATILE_ECC), int),
        remap=first(
            get("GetRemappedRows", _remap), answer.field(Field.REMAPPED_COR, lambda _: _remap(remap_fields))
        ),
        retirement_pending=get("GetRetiredPagesPendingStatus", bool),
        nvlinks=_nvlinks(answer),
        nvlink_errors=get("NvLinkErrors", int),
        nvlink_recoveries=get("NvLinkRecoveries", int),
        fabric_state=_fabric_state(answer, fabric),
        fabric_error=get(fabric, lambda info: f"error {info['status']}" if info["status"] else ""),
        limit_watts=first(get("GetEnforcedPowerLimit", _watts), get("GetPowerManagementLimit", _watts)),
        asks_for_reset=answer.field(Field.GET_GPU_RECOVERY_ACTION, lambda action: action in _RESET_ACTIONS),
        manual_fans=Fact(any(policies), "nvml", f"{answer.label} GetFanControlPolicy")
        if policies
        else _UNSUPPORTED,
        throttled_seconds=_throttled_seconds(answer),
    )


def _fabric_state(answer: Answer, call: str) -> Fact[FabricState]:
    if answer.code(call) in (Return.NOT_SUPPORTED, Return.FUNCTION_NOT_FOUND):
        return Fact(FabricState.NO_FABRIC, "nvml", f"{answer.label} {call}")
    return answer.get(
        call,
        lambda info: (
            FabricState.NO_FABRIC if info["status"] == Return.NOT_SUPPORTED else _FABRIC_STATES[info["state"]]
        ),
    )


def _remap(rows: list[Any]) -> Remap:
    return Remap(int(rows[0]), int(rows[1]), bool(rows[2]), bool(rows[3]))


def _nvlinks(answer: Answer) -> Fact[dict[int, bool]]:
    links = {
        link: bool(state) or answer.calls.get(field_key(Field.NVLINK_GET_STATE, link)) == _NVLINK_ASLEEP
        for link, call in enumerate(_NVLINK_STATES)
        if type(state := answer.calls.get(call)) is int
    }
    if any(answer.code(call) not in _ROUTINE for call in _NVLINK_STATES):
        return _FAILED
    has_none = answer.code(_NVLINK_STATES[0]) in (Return.INVALID_ARGUMENT, Return.NOT_SUPPORTED)
    return Fact(links, "nvml", f"{answer.label} GetNvLinkState") if links or has_none else _UNSUPPORTED


def _throttled_seconds(answer: Answer) -> Fact[dict[str, float]]:
    seconds = {}
    for reason, fields in _THROTTLE_TIMERS.items():
        timers = [answer.field(field, lambda nanoseconds: nanoseconds / 1e9) for field in fields]
        if known := [timer.value for timer in timers if timer.known]:
            seconds[reason] = max(known)  # The thermal flags overlap in time, so a sum would count twice.
    return Fact(seconds, "nvml", f"{answer.label} time throttled")


def users(reader: Reader, gpu: Part) -> Fact[int]:
    """How many processes compute on the GPU."""
    return Answer(reader, f"users/{gpu.subject}", gpu.subject).get("GetComputeRunningProcesses", int)

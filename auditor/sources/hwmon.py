"""hwmon sensors: chassis fans, PMBus supplies, and the GPUs that have an open driver."""

import re

from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.driver import Card, GpuState, blank
from auditor.model.host import Sensor
from auditor.model.pci import Function
from auditor.recording import Reader
from auditor.sources.sysfs import DEVICES

_GPU_DRIVERS = ("amdgpu", "radeon", "nouveau", "i915", "xe")
NOT_GIVEN = unknown(
    Gap.UNSUPPORTED, "This GPU's driver does not publish that reading in sysfs.", "Use the vendor's tool."
)


def chassis(reader: Reader) -> list[Sensor]:
    sensors: list[Sensor] = []
    for entry in reader.listing("sys/class/hwmon").maybe or ():
        folder = f"sys/class/hwmon/{entry}"
        files = reader.listing(folder).maybe or []
        fans = [name.removesuffix("_input") for name in files if re.fullmatch(r"fan\d+_input", name)]
        if not fans and "in1_label" not in files:
            continue
        chip = reader.text(f"{folder}/name").maybe or entry
        if chip not in _GPU_DRIVERS:
            sensors += filter(None, (_fan(reader, folder, chip, fan) for fan in fans))
            if reader.text(f"{folder}/in1_label").maybe == "vin" and fans:  # Voltage regulators have no fan.
                sensors += _supply(reader, folder, f"{chip}-{entry}")
    return sensors


def _fan(reader: Reader, folder: str, chip: str, fan: str) -> Sensor | None:
    rpm, floor, fault = (reader.number(f"{folder}/{fan}_{name}").maybe for name in ("input", "min", "fault"))
    name = reader.text(f"{folder}/{fan}_label").maybe or f"{chip}-{fan}"
    if fault:
        return Sensor("fan", name, "hwmon", f"{rpm or 0} RPM", "reports a fault", rpm=rpm)
    if not rpm:
        # An empty header and a stopped fan read alike; a minimum hints that someone expects a fan.
        return Sensor("fan", name, "hwmon", "0 RPM", rpm=0) if rpm == 0 and floor else None
    problem = f"is under its minimum of {floor} RPM" if floor and rpm < floor else ""
    return Sensor("fan", name, "hwmon", f"{rpm} RPM", problem, rpm=rpm)


def _supply(reader: Reader, folder: str, name: str) -> list[Sensor]:
    millivolts = reader.number(f"{folder}/in1_input").maybe
    if millivolts is None:
        return []
    lost = millivolts == 0 or reader.number(f"{folder}/in1_lcrit_alarm").maybe
    return [
        Sensor("psu", name, "hwmon", f"{millivolts / 1000:.0f} V in", "has lost its input" if lost else "")
    ]


def _folder(reader: Reader, address: str) -> str | None:
    return (
        reader.listing(f"{DEVICES}/{address}/hwmon")
        .map(lambda names: f"{DEVICES}/{address}/hwmon/{names[0]}")
        .maybe
    )


def _celsius(reader: Reader, path: str) -> Fact[int]:
    return first(
        reader.number(path).map(lambda millis: round(millis / 1000) if 0 < millis < 200_000 else None),
        NOT_GIVEN,
    )


def _sensor_named(reader: Reader, folder: str, *labels: str) -> str:
    """Recent Instinct cards have a junction sensor and no edge one."""
    found = {reader.text(f"{folder}/temp{n}_label").maybe: f"{folder}/temp{n}" for n in (1, 2, 3)}
    return next((found[label] for label in labels if label in found), "")


def _core(reader: Reader, folder: str) -> str:
    return _sensor_named(reader, folder, "edge", "junction", "pkg") or f"{folder}/temp1"


def gpu_card(reader: Reader, gpu: Function) -> Card:
    card, base = blank(Card, NOT_GIVEN), f"{DEVICES}/{gpu.address}"
    card.memory = first(reader.number(f"{base}/mem_info_vram_total"), NOT_GIVEN)
    if gpu.asleep.maybe or not (folder := _folder(reader, gpu.address)):
        return card
    card.core_limit = _celsius(reader, f"{_core(reader, folder)}_crit")
    if memory := _sensor_named(reader, folder, "mem", "vram"):
        card.memory_limit = _celsius(reader, f"{memory}_crit")
    if hotspot := _sensor_named(reader, folder, "junction"):
        card.hotspot_limit = _celsius(reader, f"{hotspot}_crit")
    # Fanless accelerators have a fan sensor too, which reads 0. They have no display output.
    rpm = reader.number(f"{folder}/fan1_input")
    has_fan = bool(rpm.maybe) or (rpm.known and gpu.class_code.maybe == pci.VGA)
    card.fan_count = Fact(int(has_fan), "sysfs", f"{gpu.address} fan1_input")
    return card


def gpu_state(reader: Reader, address: str) -> GpuState | None:
    if not (folder := _folder(reader, address)):
        return None
    state = blank(GpuState, NOT_GIVEN)
    state.celsius = _celsius(reader, f"{_core(reader, folder)}_input")
    if memory := _sensor_named(reader, folder, "mem", "vram"):
        state.memory_celsius = _celsius(reader, f"{memory}_input")
    if hotspot := _sensor_named(reader, folder, "junction"):
        state.hotspot_celsius = _celsius(reader, f"{hotspot}_input")
    state.utilisation = first(reader.number(f"{DEVICES}/{address}/gpu_busy_percent"), NOT_GIVEN)
    state.megahertz = reader.number(f"{folder}/freq1_input").map(lambda hertz: hertz // 10**6)
    microwatts = first(reader.number(f"{folder}/power1_average"), reader.number(f"{folder}/power1_input"))
    state.watts = microwatts.map(lambda value: value / 1e6)
    state.measured_rpm = reader.number(f"{folder}/fan1_input")
    state.fan_percents = first(
        reader.number(f"{folder}/pwm1").map(lambda duty: (round(duty / 2.55),)), NOT_GIVEN
    )
    return state


def fan_is_manual(reader: Reader, address: str) -> Fact[bool]:
    folder = _folder(reader, address)
    return reader.number(f"{folder}/pwm1_enable").map(lambda mode: mode == 1) if folder else NOT_GIVEN

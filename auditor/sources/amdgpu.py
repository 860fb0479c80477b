"""The backend for AMD's GPUs, from amdgpu's files in sysfs. Other open drivers share its hwmon files."""

from auditor.facts import Fact, Gap, first, unknown
from auditor.model import pci
from auditor.model.claims import Claims
from auditor.model.driver import Card, GpuHealth, GpuState, blank
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.model.pci import Function
from auditor.model.vendor import Vendor
from auditor.recording import Reader
from auditor.sources.sysfs import DEVICES

VENDOR = Vendor(
    name="AMD",
    module="amdgpu",
    device_variables=(("ROCR_VISIBLE_DEVICES",), ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")),
)
NOT_GIVEN = unknown(
    Gap.UNSUPPORTED, "This GPU's driver does not publish that reading in sysfs.", "Use the vendor's tool."
)


def survey(reader: Reader, gpus: list[Function]) -> list[Claims]:
    cards = reader.guarded(lambda: {gpu.address: _card(reader, gpu) for gpu in gpus})
    return [Claims("hwmon", cards=cards, up=False)]


def state(reader: Reader, machine: Machine, gpu: Part) -> GpuState:
    return reader.guarded(lambda: _state(reader, gpu.subject))


def health(reader: Reader, machine: Machine, gpu: Part) -> GpuHealth:
    readings = blank(GpuHealth, NOT_GIVEN)
    readings.manual_fans = reader.guarded(lambda: _fan_is_manual(reader, gpu.subject))
    return readings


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


def _card(reader: Reader, gpu: Function) -> Card:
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


def _state(reader: Reader, address: str) -> GpuState:
    state = blank(GpuState, NOT_GIVEN)
    if not (folder := _folder(reader, address)):
        return state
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


def _fan_is_manual(reader: Reader, address: str) -> Fact[bool]:
    folder = _folder(reader, address)
    return reader.number(f"{folder}/pwm1_enable").map(lambda mode: mode == 1) if folder else NOT_GIVEN

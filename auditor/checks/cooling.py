"""Heat, thermal throttling and fans."""

from collections.abc import Callable, Iterator
from statistics import fmean, median
from typing import TypeVar

from auditor.checks.base import (
    CRITICAL,
    INFO,
    WARNING,
    Case,
    Verdict,
    check,
    driven_gpus,
    failed,
    gpu_server,
    passed,
    undecided,
    unread,
    whole,
)
from auditor.facts import Fact, Gap, Missing, attempt, first, unknown
from auditor.model.driver import BUSY_PERCENT, HW_THERMAL, THERMAL, GpuState
from auditor.model.machine import Machine
from auditor.model.parts import Part

T = TypeVar("T")
STILL_PERCENT, STILL_RPM, IDLE_PERCENT = 3, 100, 10
_NOT_BUSY, _LOAD = (
    "Cooling is compared only between busy GPUs.",
    "Run `dl-audit now --load 30`, or audit during a job.",
)
HOTSPOT_LEAD_CELSIUS = 20  # How far a sound card's hot spot runs above its edge.
_HEAT_SINK = "Check the airflow over the card, then have its thermal pads and paste looked at."
_NO_DUTY = unknown(
    Gap.UNSUPPORTED, "A passive GPU is hot, and the chassis fans' duty is unseen.", "Look at it in the BMC."
)


def _known(states: list[GpuState], reading: Callable[[GpuState], Fact[T]]) -> list[GpuState]:
    """The samples that have a reading. Raises if none has."""
    if found := [state for state in states if reading(state).known]:
        return found
    raise Missing(reading(states[-1]))


def _hottest(gpu: Part, case: Case) -> GpuState:
    return max(
        reversed(_known(case.window.states(gpu.subject), lambda s: s.celsius)), key=lambda s: s.celsius.value
    )


def _is_throttling(state: GpuState) -> bool:
    return bool((state.reasons.maybe or 0) & THERMAL)


def _under_strain(gpu: Part, case: Case) -> list[GpuState]:
    """The samples in which the GPU was hot or throttling."""
    states = case.window.states(gpu.subject)
    strained = [s for s in states if _is_throttling(s) or (s.celsius.maybe or 0) >= case.limits.hot_celsius]
    if not strained:
        _known(states, lambda state: state.celsius)
    return strained


def _condition(state: GpuState) -> str:
    heat = f"at {state.celsius.value} °C" if state.celsius.known else ""
    return " and ".join(filter(None, [heat, "throttling" if _is_throttling(state) else ""]))


def clock_lost(gpu: Part, state: GpuState) -> str:
    now, top = state.megahertz.maybe, gpu.card.max_megahertz.maybe
    return (
        f" Its clock is {now} of {top} MHz ({1 - now / top:.0%} down)." if now and top and now < top else ""
    )


@check("gpu-hot", WARNING, each=driven_gpus, pace="sample")
def hot(gpu: Part, case: Case) -> Verdict:
    """The core is at 80 °C or more, or the core, the memory or a hot spot is at the device's own limit.

    Cost: boost clocks fall as the GPU nears its limit, and heat ages the card.
    Remedy: check the airflow, the fans and the inlet temperature.
    Benign when: the card is built to run at 80 to 85 °C, and is not throttling.
    """
    state, card = _hottest(gpu, case), gpu.card
    celsius, remedy = state.celsius.value, "Check the airflow, the fans and the inlet temperature."
    for each in reversed(case.window.states(gpu.subject)):
        for place, heat, most in (
            ("memory", each.memory_celsius, card.memory_limit),
            ("hot spot", each.hotspot_celsius, card.hotspot_limit),
        ):
            if (heat.maybe or 0) >= (most.maybe or 999):
                message = (
                    f"The {place} of {gpu.where} is at {heat.value} °C; its limit is {most.value} °C. "
                    f"The core is at {celsius} °C."
                )
                return failed(message, _HEAT_SINK, heat, most, state.celsius)
    # Healthy, cool GPUs have reported margins of 0 and -5, so a margin alone is not believed.
    warm = max(celsius, (state.memory_celsius.maybe or 0) - 10) >= case.limits.hot_celsius - 10
    no_margin = warm and state.margin.known and state.margin.value <= 0
    if celsius < min(case.limits.hot_celsius, card.core_limit.maybe or 999) and not no_margin:
        return passed(f"At {celsius} °C.")
    if no_margin and celsius < case.limits.hot_celsius and (state.memory_celsius.maybe or 0) > celsius + 10:
        message = (
            f"The memory of {gpu.where} is at {state.memory_celsius.value} °C, at its own limit. "
            f"The core is at {celsius} °C."
        )
        return failed(message, _HEAT_SINK, state.memory_celsius, state.margin, state.celsius)
    limit = f"; its own limit is {card.core_limit.value} °C" if card.core_limit.known else ""
    if not limit and state.margin.known:
        limit = (
            ", at its own limit"
            if state.margin.value <= 0
            else f", {state.margin.value} °C from its own limit"
        )
    return failed(
        f"{gpu.where} is at {celsius} °C{limit}.", remedy, state.celsius, card.core_limit, state.margin
    )


@check("thermal-throttle", WARNING, each=driven_gpus, pace="sample")
def thermal_throttle(gpu: Part, case: Case) -> Verdict:
    """A thermal slowdown is active, at any temperature. It is critical for the hardware slowdown, and for the
    software one through most of a window of 30 s or more. The ordinary power cap is no finding.

    Cost: the clock drops, and every GPU in a data-parallel job waits for this one.
    Remedy: check the fans and the airflow; lower the power limit until they are mended.
    Benign when: it lasts a moment, while the fans spin up.
    """
    window = case.window
    states = _known(window.states(gpu.subject), lambda state: state.reasons)
    if not (throttled := list(filter(_is_throttling, states))):
        return passed("No thermal slowdown.")
    state = min(reversed(throttled), key=lambda each: each.megahertz.maybe or 0)
    hardware = any(each.reasons.value & HW_THERMAL for each in throttled)
    history = window.history(gpu.subject)
    share = sum(map(_is_throttling, history)) / len(history)
    sustained = window.seconds >= case.limits.sustained_throttle_seconds and share > 0.5
    heat = f" at {state.celsius.value} °C" if state.celsius.known else ""
    message = (
        f"{gpu.where} is in {'hardware' if hardware else 'software'} thermal "
        f"slowdown{heat}.{clock_lost(gpu, state)}"
    )
    if window.seconds >= 1:
        message += f" It was throttled for {share * window.seconds:.0f} of {window.seconds:.0f} s."
    if state.celsius.known and state.celsius.value < case.limits.hot_celsius - 5:
        memory = f" ({state.memory_celsius.value} °C)" if state.memory_celsius.known else ""
        message += f" The core is cool, so it is probably the memory{memory} or a hot spot."
    return failed(
        message,
        "Check the fans and the airflow. Until they are mended, lower the power limit with `nvidia-smi -pl`.",
        state.reasons.map(hex), state.celsius, state.megahertz, gpu.card.max_megahertz,
        severity=CRITICAL if hardware or sustained else WARNING,
    )  # fmt: skip


def _gpus_that_may_have_fans(machine: Machine) -> list[Part]:
    return [gpu for gpu in driven_gpus(machine) if gpu.card.fan_count.maybe != 0]


def _fastest_fan(state: GpuState) -> int:
    return max(state.fan_percents.value)


def _is_still(state: GpuState) -> bool:
    rpm = first(state.measured_rpm, state.intended_rpm)
    if rpm.known and (rpm.value < STILL_RPM or state.measured_rpm.known):
        return rpm.value < STILL_RPM
    return min(state.fan_percents.value) < STILL_PERCENT


@check("fan-stalled", CRITICAL, each=_gpus_that_may_have_fans, pace="sample")
def fan_stalled(gpu: Part, case: Case) -> Verdict:
    """A GPU with fans is at 75 °C or more, and a fan reads about zero. NVIDIA's driver gives the speed that
    it commands, not the speed that it measures, so a hot NVIDIA card whose fan reads above zero is unknown.

    Cost: the GPU throttles within seconds, and can shut down.
    Remedy: stop the job, then free or replace the fan.
    Benign when: the card is water-cooled and still reports its fan header.
    """
    states = _known(case.window.states(gpu.subject), lambda state: state.celsius)
    warm = [
        state
        for state in states
        if max(state.celsius.value, (state.hotspot_celsius.maybe or 0) - HOTSPOT_LEAD_CELSIUS)
        >= case.limits.fan_stalled_celsius
    ]
    if not warm:
        return passed(f"At {states[-1].celsius.value} °C, its fans may rest.")
    state = warm[-1]
    rpm = first(state.measured_rpm, state.intended_rpm)
    if _is_still(state) and (len(warm) == 1 or _is_still(warm[-2])):
        if not (gpu.card.fan_count.known or any(state.fan_percents.maybe or ()) or rpm.maybe):
            return undecided(
                "A fan reads 0%, as passive cards do too.", "Audit the live machine, or look at the card."
            )
        reading = (
            f"{rpm.value} RPM" if rpm.known and rpm.value < STILL_RPM else f"{min(state.fan_percents.value)}%"
        )
        return failed(
            f"{gpu.where} is at {state.celsius.value} °C, and a fan reads {reading}.",
            "Stop the job, then free or replace the fan.",
            state.celsius, state.fan_percents, rpm, gpu.card.fan_count,
        )  # fmt: skip
    if state.measured_rpm.known:
        return passed(f"Its fan turns at {state.measured_rpm.value} RPM.")
    return undecided(
        "The driver gives a fan's commanded speed, not whether it turns.", "Look at the fans of a hot card."
    )


@check("fan-curve", WARNING, each=_gpus_that_may_have_fans, pace="sample")
def fan_curve(gpu: Part, case: Case) -> Verdict | None:
    """A GPU is at 80 °C or throttling while its turning fan has 20 points or more to spare.

    Cost: clock speed is traded for quiet.
    Remedy: set a steeper fan curve, or give control back to the driver.
    Benign when: the machine stands in an office, and quiet matters more.
    """
    if not (strained := _under_strain(gpu, case)):
        return passed("Neither hot nor throttling.")
    state = strained[-1]
    speed = _fastest_fan(state)
    if speed < STILL_PERCENT or (state.measured_rpm.known and _is_still(state)):
        return None  # That is for fan-stalled.
    if speed > 100 - case.limits.fan_spare_points:
        return passed(f"Its fan is at {speed}%, with little to spare.")
    manual = case.window.health(gpu.subject).manual_fans
    control = {True: " Fan control is manual.", False: " Fan control is automatic.", None: ""}[manual.maybe]
    return failed(
        f"{gpu.where} is {_condition(state)} with its fan at only {speed}%.{control}",
        "Give fan control back to the driver, or raise the fixed speed."
        if manual.maybe
        else "Set a steeper fan curve, or a fixed speed of 85% or more while training.",
        state.celsius, state.fan_percents, manual,
    )  # fmt: skip


def _airflow_symptom(gpu: Part, case: Case) -> str:
    if not (strained := _under_strain(gpu, case)):
        return ""
    state = strained[-1]
    # A GPU is hot and idle for a while after every job, so it must have been idle throughout.
    busiest = [each.utilisation.maybe for each in case.window.history(gpu.subject)]
    if (
        all(busy is not None and busy < IDLE_PERCENT for busy in busiest)
        and (state.celsius.maybe or 0) >= case.limits.hot_celsius
    ):
        return f"at {state.celsius.value} °C while idle"
    flat_out = 100 - case.limits.fan_spare_points
    if gpu.card.fan_count.maybe != 0:
        return (
            f"{_condition(state)} with its fan at {_fastest_fan(state)}%"
            if _fastest_fan(state) > flat_out
            else ""
        )
    duties = [fan.percent for fan in case.window.checkup.sensors.maybe or () if fan.percent is not None]
    if not duties:
        raise Missing(_NO_DUTY)
    return (
        f"{_condition(state)} with the chassis fans at {median(duties):.0f}%"
        if median(duties) > flat_out
        else ""
    )


@check("airflow", WARNING, each=gpu_server, pace="sample")
def airflow(machine: Machine, case: Case) -> Iterator[Verdict]:
    """A GPU is hot or throttling with its fans flat out, or hot while idle. All the GPUs at once points at
    the chassis or the room, and is one finding.

    Cost: no fan setting will help; the GPU throttles until the air or the heat sink is mended.
    Remedy: clear dust and obstructions, fit blanking plates, and check the inlet temperature.
    Benign when: a job ended seconds ago.
    """
    gpus, suffering = driven_gpus(machine), {}
    all_strained = len(gpus) > 1 and all(attempt(_under_strain, gpu, case) for gpu in gpus)
    for gpu in gpus:
        try:
            if symptom := _airflow_symptom(gpu, case):
                suffering[gpu] = symptom
            else:
                yield passed("No sign of poor airflow.").on(gpu.subject, [gpu])
        except Missing as missing:
            if all_strained and missing.fact is _NO_DUTY and _is_throttling(_under_strain(gpu, case)[-1]):
                suffering[gpu] = _condition(_under_strain(gpu, case)[-1])
            else:
                yield unread(missing.fact).on(gpu.subject, [gpu])
    if len(suffering) == len(gpus) > 1:
        yield failed(
            f"All {len(gpus)} GPUs are too hot at once, which points at the chassis or the room: "
            f"{gpus[0].label} is {suffering[gpus[0]]}.",
            "Check the inlet temperature, the chassis fans and the filters.",
        ).on("machine", gpus)
        return
    for gpu, symptom in suffering.items():
        remedy = "Clear dust and obstructions, and leave a gap between cards. Then suspect its thermal paste."
        yield failed(f"{gpu.where} is {symptom}.", remedy, case.window.latest(gpu.subject).celsius).on(
            gpu.subject, [gpu]
        )


@check("thermal-outlier", WARNING, each=gpu_server, pace="sample")
def thermal_outlier(machine: Machine, case: Case) -> Iterator[Verdict]:
    """A busy GPU runs 15 °C above the median of its busy like.

    Cost: it will be the first to throttle, and the others will wait for it.
    Remedy: check its heat sink, its paste or cold plate, and the air that reaches it.
    Benign when: it sits in another card's exhaust, or runs heavier work than the others.
    """
    heat: dict[Part, float] = {}
    for gpu in machine.gpus:
        states = case.window.states(gpu.subject)
        if busy := [
            s.celsius.value for s in states if s.celsius.known and (s.utilisation.maybe or 0) >= BUSY_PERCENT
        ]:
            heat[gpu] = fmean(busy[-3:])
    for gpu in filter(machine.like, driven_gpus(machine)):
        peers = [heat[other] for other in machine.like(gpu) if other in heat]
        reading = case.window.latest(gpu.subject).celsius
        if gpu not in heat or not peers:
            verdict = undecided(_NOT_BUSY, _LOAD) if reading.known else unread(reading)
        elif heat[gpu] - median(peers) < case.limits.outlier_celsius:
            verdict = passed(f"At {heat[gpu]:.0f} °C, against {median(peers):.0f} °C for its like.")
        else:
            verdict = failed(
                f"{gpu.where} runs at {heat[gpu]:.0f} °C, "
                f"{heat[gpu] - median(peers):.0f} °C above the median of its busy like.",
                "Check its heat sink, its paste or cold plate, and the air that reaches it.",
                reading,
            )
        yield verdict.on(gpu.subject, [gpu])


@check("chassis-fan", CRITICAL, each=whole, pace="checkup")
def chassis_fan(machine: Machine, case: Case) -> Iterator[Verdict]:
    """The BMC or hwmon reports a failed fan. Empty headers are normal, and a fan that is only under the
    non-critical threshold is info.

    Cost: data-centre GPUs have no fans of their own, so those behind it will throttle.
    Remedy: replace the fan module.
    Benign when: quiet fans were fitted, which turn more slowly than the BMC's threshold.
    """
    sensors = case.window.checkup.sensors
    if not sensors.known and (machine.is_guest or not machine.gpus):
        return
    fans = [sensor for sensor in sensors.value if sensor.kind == "fan"]
    if not fans:
        yield undecided("No sensor reports a chassis fan.", "Look at the fans in the BMC's own interface.")
    for fan in fans:
        if fan.problem:
            evidence = Fact(fan.reading, fan.source, fan.name)
            speed = f", at {fan.reading}" if fan.reading[:1].isdigit() else ""
            severity = INFO if fan.marginal else CRITICAL
            verdict = failed(
                f"Fan {fan.name} {fan.problem}{speed}.",
                "Reseat or replace the fan.",
                evidence,
                severity=severity,
            )
        elif fan.rpm == 0:
            verdict = undecided(
                "A fan header reads 0 RPM, as an empty one does too.", "See whether a fan is plugged into it."
            )
        elif fan.percent is not None:
            continue  # A duty cycle is commanded, and proves nothing.
        else:
            verdict = passed(f"{fan.reading}.")
        yield verdict.on(f"fan:{fan.name}", machine.gpus if fan.problem else ())
    if fans and all(fan.percent is not None and not fan.problem for fan in fans):
        yield undecided(
            "The BMC gives only the fans' commanded speeds.", "Add the output of `sudo ipmitool sdr elist`."
        )

"""Temperatures and thermal throttling."""

from collections.abc import Callable, Iterator
from statistics import fmean, median
from typing import TypeVar

from auditor.checks.base import (
    CRITICAL,
    WARNING,
    Case,
    Verdict,
    check,
    driven_gpus,
    failed,
    gpu_server,
    passed,
    unknown_because,
    unknown_without,
)
from auditor.facts import Fact, Missing
from auditor.model.driver import BUSY_PERCENT, HW_THERMAL, THERMAL, GpuState
from auditor.model.machine import Machine
from auditor.model.parts import Part

T = TypeVar("T")
_NOT_BUSY, _LOAD = (
    "Cooling is compared only between busy GPUs.",
    "Run `dl-audit now --load 30`, or audit during a job.",
)
_HEAT_SINK = "Check the airflow over the card, then have its thermal pads and paste looked at."


def with_reading(states: list[GpuState], reading: Callable[[GpuState], Fact[T]]) -> list[GpuState]:
    """The samples that have a reading. Raises if none has."""
    if found := [state for state in states if reading(state).known]:
        return found
    raise Missing(reading(states[-1]))


def _hottest(gpu: Part, case: Case) -> GpuState:
    return max(
        reversed(with_reading(case.window.states(gpu.subject), lambda s: s.celsius)),
        key=lambda s: s.celsius.value,
    )


def is_throttling(state: GpuState) -> bool:
    return bool((state.reasons.maybe or 0) & THERMAL)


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
    states = with_reading(window.states(gpu.subject), lambda state: state.reasons)
    if not (throttled := list(filter(is_throttling, states))):
        return passed("No thermal slowdown.")
    state = min(reversed(throttled), key=lambda each: each.megahertz.maybe or 0)
    hardware = any(each.reasons.value & HW_THERMAL for each in throttled)
    history = window.history(gpu.subject)
    share = sum(map(is_throttling, history)) / len(history)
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
    for gpu in filter(machine.peers, driven_gpus(machine)):
        peers = [heat[other] for other in machine.peers(gpu) if other in heat]
        reading = case.window.latest(gpu.subject).celsius
        if gpu not in heat or not peers:
            verdict = unknown_because(_NOT_BUSY, _LOAD) if reading.known else unknown_without(reading)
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

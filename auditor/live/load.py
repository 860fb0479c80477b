"""`--load`: copies to prove each GPU's link, then heat to prove its cooling."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from auditor.facts import Gap, reaches
from auditor.live.probe import Probe
from auditor.live.worker import Worker, WorkerFailed
from auditor.model.driver import Copy, GpuState, LoadResult
from auditor.model.machine import Machine
from auditor.model.parts import Part
from auditor.model.vendor import Feature
from auditor.model.window import SETTLING_SAMPLES, Sample
from auditor.recording import Entry, Frame
from auditor.sources import nvml

SHUTDOWN_MARGIN_CELSIUS = 5
LIMIT_WHERE_UNKNOWN_CELSIUS = 90
IN_USE_PERCENT = 10
# A worker heats only for the slice that it was asked for, so it stops by itself if we stall.
HEAT_SLICE_SECONDS = 0.25


class LoadTest:
    def __init__(
        self,
        probe: Probe,
        machine: Machine,
        sample: Callable[[bool, bool], Sample],
        progress: Callable[[str, float], None],
    ) -> None:
        self._probe, self._machine, self._sample, self._progress = probe, machine, sample, progress
        self._workers: dict[Part, Worker] = {}
        self._results = {gpu: LoadResult() for gpu in machine.gpus}
        self._end = self._seconds = 0.0

    def run(self, seconds: float, survey: Frame) -> None:
        try:
            self._start()
            self._seconds, self._end = seconds, time.monotonic() + seconds
            self._probe.deadline.allow(seconds)
            self._measure_copies()
            self._heat()
            self._sample(True, True)
        finally:
            for worker in self._workers.values():
                worker.hang_up()
            for gpu in list(self._workers):
                self._dismiss(gpu)
        for gpu, result in self._results.items():
            result.heated_seconds = round(result.heated_seconds, 1)
            survey.add(Entry("load", gpu.subject, survey.t, msgspec.to_builtins(result)))

    def _start(self) -> None:
        states = self._sample(False, False).gpus
        for gpu, result in self._results.items():
            result.skipped = self._reason_to_skip(gpu, states.get(gpu.subject, GpuState()))
            if not result.skipped:
                cpus = map(str, gpu.function.local_cpus.maybe or ())
                try:
                    self._workers[gpu] = Worker(self._probe.deadline, "cuda_worker.py", gpu.subject, *cpus)
                except WorkerFailed as error:
                    result.skipped = _blame(error)
        self._progress("Starting CUDA", 0)
        self._ask(list(self._workers), "open")

    def _users(self, gpu: Part) -> int | None:
        return nvml.users(self._probe.reader(), gpu).maybe

    def _reason_to_skip(self, gpu: Part, state: GpuState) -> str:
        if gpu not in self._machine.gpus_with(Feature.CUDA):
            return "NVIDIA's driver does not run it"
        if gpu.card.partitioned.maybe:
            return "it is split with MIG"
        if danger := _danger(gpu, state):
            return danger
        users, busy = self._users(gpu), state.utilisation.maybe
        if users is None and busy is None:
            return "the driver does not say whether it is in use"
        return "someone is using it" if users or (busy or 0) >= IN_USE_PERCENT else ""

    def _ask(
        self, gpus: list[Part], request: str, meanwhile: Callable[[], None] = lambda: None
    ) -> dict[Part, dict[str, Any]]:
        for gpu in (gpus := [gpu for gpu in gpus if gpu in self._workers]):
            self._workers[gpu].send(request)
        meanwhile()
        answers = {}
        for gpu in filter(self._workers.__contains__, gpus):
            try:
                answer = self._workers[gpu].receive()
            except WorkerFailed as error:
                answer = {"error": _blame(error)}
            if "error" not in answer:
                answers[gpu] = answer
            else:
                setattr(self._results[gpu], "skipped" if request == "open" else "stopped", answer["error"])
                self._dismiss(gpu)
        return answers

    def _dismiss(self, gpu: Part) -> None:
        self._workers.pop(gpu).close(seconds=5)

    def _watch(self, stage: str, keep: bool = False) -> None:
        self._progress(stage, min(1 - (self._end - time.monotonic()) / self._seconds, 1))
        states = self._sample(False, keep).gpus
        for gpu in list(self._workers):
            joined = (self._users(gpu) or 0) > 1
            if reason := "someone else started using it" if joined else _danger(gpu, states[gpu.subject]):
                self._results[gpu].stopped = reason
                self._dismiss(gpu)

    def _measure_copies(self) -> None:
        turns = [[gpu] for gpu in self._workers]
        span = min(max(self._seconds / 4 / (2 * len(turns) + 2), 0.05), 0.5)
        for gpus, field in [
            *((turn, "alone") for turn in turns),
            *[(list(self._workers), "together")] * (len(turns) > 1),
        ]:
            speeds = [self._ask(gpus, f"{way} {span} {span / 2}") for way in ("in", "out")]
            for gpu, answer in speeds[1].items():
                setattr(
                    self._results[gpu],
                    field,
                    Copy(round(speeds[0][gpu]["speed"], 2), round(answer["speed"], 2)),
                )
            self._watch("Timing copies", keep=True)

    def _heat(self) -> None:
        slices = 0
        while self._workers and (time.monotonic() < self._end or slices < SETTLING_SAMPLES):
            slices += 1
            keep = self._end - time.monotonic() < 1 or slices <= SETTLING_SAMPLES
            heated = self._ask(
                list(self._workers), f"heat {HEAT_SLICE_SECONDS}", partial(self._watch, "Heating", keep)
            )
            for gpu, answer in heated.items():
                self._results[gpu].heated_seconds += answer["seconds"]


def _blame(error: WorkerFailed) -> str:
    culprit = {Gap.INTERNAL: "dl-audit had an internal error", Gap.OUT_OF_TIME: "time ran out"}
    return f"{culprit.get(error.gap, 'CUDA failed')} ({error})"


def _danger(gpu: Part, state: GpuState) -> str:
    celsius, card = state.celsius.maybe, gpu.card
    if celsius is None:
        return "its temperature cannot be read"
    if card.shutdown_celsius.known:
        near = celsius >= card.shutdown_celsius.value - SHUTDOWN_MARGIN_CELSIUS
    elif state.margin.known and card.shutdown_margin.known:
        near = state.margin.value <= card.shutdown_margin.value + SHUTDOWN_MARGIN_CELSIUS
    else:
        near = celsius >= LIMIT_WHERE_UNKNOWN_CELSIUS
    if reaches(state.memory_celsius, card.memory_limit):
        return f"its memory reached its limit, at {state.memory_celsius.value} °C"
    return f"it neared its shutdown temperature, at {celsius} °C" if near else ""

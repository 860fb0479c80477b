"""The tests, in their order. The heat comes last, so that the recording ends on hot GPUs."""

import msgspec

from auditor.live.load.crew import Crew
from auditor.live.load.heat import HeatTest
from auditor.live.load.pairs import PairTest
from auditor.model.load import Copy, MemoryTest
from auditor.recording import Entry, Frame

COPIES_SHARE, MEMORY_SHARE, MOST_MEMORY_SECONDS = 0.1, 0.04, 2


def run(crew: Crew, until_steady: bool) -> None:
    crew.admit()
    PairTest(crew).run()
    crew.start_workers()
    crew.start_clock()
    _time_copies(crew)
    _test_memory(crew)
    HeatTest(crew, until_steady).run()


def record(crew: Crew, survey: Frame) -> None:
    for gpu, result in crew.results.items():
        survey.add(Entry("load", gpu.subject, survey.t, msgspec.to_builtins(result)))


def _time_copies(crew: Crew) -> None:
    turns = [([gpu], "alone") for gpu in crew.gpus] + [(crew.gpus, "together")] * (len(crew.gpus) > 1)
    span = min(max(crew.seconds * COPIES_SHARE / (3 * len(turns) or 1), 0.05), 0.5)
    for gpus, field in turns:
        inward, outward = (crew.ask(dict.fromkeys(gpus, ("copy", to_gpu, span))) for to_gpu in (True, False))
        for gpu, answer in outward.items():
            if error := inward[gpu].get("error") or answer.get("error"):
                crew.stop(gpu, error)
            else:
                setattr(
                    crew.results[gpu], field, Copy(round(inward[gpu]["speed"], 2), round(answer["speed"], 2))
                )
        crew.watch("Timing copies", keep=True)


def _test_memory(crew: Crew) -> None:
    request = "test_memory", min(crew.seconds * MEMORY_SHARE, MOST_MEMORY_SECONDS)
    for gpu, answer in crew.ask(
        dict.fromkeys(crew.gpus, request), lambda: crew.watch("Testing memory")
    ).items():
        crew.results[gpu].memory = msgspec.convert(answer, MemoryTest)

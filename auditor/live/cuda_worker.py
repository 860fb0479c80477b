"""Loads GPUs through the driver's own libcuda. It runs as a child process, and frees all when its input ends.

Its arguments are the CPUs to run on. A request is a test's name and its arguments, as a JSON list.
"""

import json
import os
import sys
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from auditor.live.on_gpu import copies, driver, heat, memory, pairs
    from auditor.live.worker_loop import Channel
else:
    sys.path.append(os.path.dirname(__file__))  # An isolated Python leaves it off.
    from on_gpu import copies, driver, heat, memory, pairs
    from worker_loop import Channel

Answer = dict[str, Any]


class Tests:
    """Those of one GPU run on the first that was opened."""

    def __init__(self, channel: Channel) -> None:
        self._heartbeat = channel.heartbeat
        self.gpus: list[driver.Gpu] = []
        self._ends: dict[str, pairs.End] = {}

    def answer(self, request: str) -> Answer:
        name, *arguments = json.loads(request)
        try:
            answer: Answer = getattr(self, name)(*arguments)
        except driver.CudaError as error:
            return {"error": str(error), "code": error.code}
        return answer

    @cached_property
    def _copies(self) -> copies.Copies:
        return copies.Copies(self.gpus[0])

    @cached_property
    def _heat(self) -> heat.Heat:
        return heat.Heat(self.gpus[0])

    def open(self, address: str) -> Answer:
        self.gpus.append(driver.Gpu(address))
        return {}

    def copy(self, to_gpu: bool, seconds: float) -> Answer:
        return {"speed": self._copies.speed(to_gpu, seconds)}

    def test_memory(self, seconds: float) -> Answer:
        return memory.test(self.gpus[0], seconds, self._heartbeat)

    def heat_checked(self, seconds: float, stream: bool) -> Answer:
        return self._heat.checked(seconds, stream)

    def heat_unchecked(self, seconds: float) -> Answer:
        return self._heat.unchecked(seconds)

    def open_for_pairs(self, address: str) -> Answer:
        self.open(address)
        self._ends[address] = pairs.End(self.gpus[-1])
        return {}

    def test_pair(self, sender: str, receiver: str, seconds: float) -> Answer:
        return pairs.test(self._ends[sender], self._ends[receiver], seconds, self._heartbeat)


if __name__ == "__main__":
    # Memory is placed on the node of the CPU that first touches it.
    if cpus := {int(cpu) for cpu in sys.argv[1:]} & os.sched_getaffinity(0):
        os.sched_setaffinity(0, cpus)
    tests = Tests(channel := Channel())
    try:
        channel.serve(tests.answer)
    finally:
        for gpu in tests.gpus:
            gpu.close()

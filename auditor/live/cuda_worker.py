"""Loads one GPU through the driver's own libcuda. It runs as a child process, and frees all when its input
ends.
"""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from auditor.live.worker_loop import Channel
else:
    from worker_loop import Channel

BUFFER_BYTES = 128 << 20
THREADS, BLOCKS_PER_MULTIPROCESSOR = 256, 8
LAUNCH_SECONDS = 0.05  # Short launches keep a display responsive, and let us stop at once.
_MULTIPROCESSOR_COUNT = 16
# Four independent chains of fused multiply-adds. The store keeps the compiler from dropping them.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64

.visible .entry heat(.param .u64 sink, .param .u32 rounds)
{
    .reg .pred %more;
    .reg .u32 %left, %thread;
    .reg .u64 %out;
    .reg .f32 %a, %b, %c, %d, %k;

    ld.param.u64 %out, [sink];
    ld.param.u32 %left, [rounds];
    mov.u32 %thread, %tid.x;
    cvt.rn.f32.u32 %k, %thread;
    fma.rn.f32 %a, %k, 0f3B000000, 0f3DCCCCCD;
    add.f32 %b, %a, 0f3E4CCCCD;
    add.f32 %c, %a, 0f3E99999A;
    add.f32 %d, %a, 0f3ECCCCCD;
AGAIN:
    fma.rn.f32 %a, %a, %a, 0fBFF33333;
    fma.rn.f32 %b, %b, %b, 0fBFF33333;
    fma.rn.f32 %c, %c, %c, 0fBFF33333;
    fma.rn.f32 %d, %d, %d, 0fBFF33333;
    sub.u32 %left, %left, 1;
    setp.ne.u32 %more, %left, 0;
    @%more bra AGAIN;
    add.f32 %a, %a, %b;
    add.f32 %c, %c, %d;
    add.f32 %a, %a, %c;
    cvta.to.global.u64 %out, %out;
    st.global.f32 [%out], %a;
    ret;
}
"""


class CudaError(Exception):
    pass


class Gpu:
    def __init__(self, address: str) -> None:
        self._address = address
        self._undo: list[Callable[[], object]] = []
        self._rounds = 1000

    def _call(self, name: str, *arguments: Any) -> None:
        if code := getattr(self._cuda, name)(*arguments):
            raise CudaError(f"{name} gave CUDA error {code}")

    def open(self) -> dict[str, Any]:
        try:
            self._cuda = cuda = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise CudaError("libcuda.so.1 was not found") from error
        self._device, context = ctypes.c_int(), ctypes.c_void_p()
        self._host, self._memory = ctypes.c_void_p(), ctypes.c_uint64()
        self._call("cuInit", 0)
        self._call("cuDeviceGetByPCIBusId", ctypes.byref(self._device), self._address.encode())
        self._call("cuDevicePrimaryCtxRetain", ctypes.byref(context), self._device)
        release = getattr(cuda, "cuDevicePrimaryCtxRelease_v2", None) or cuda.cuDevicePrimaryCtxRelease
        self._undo.append(lambda: release(self._device))
        self._call("cuCtxSetCurrent", context)
        self._call("cuMemHostAlloc", ctypes.byref(self._host), ctypes.c_size_t(BUFFER_BYTES), 0)
        self._undo.append(lambda: cuda.cuMemFreeHost(self._host))
        self._call("cuMemAlloc_v2", ctypes.byref(self._memory), ctypes.c_size_t(BUFFER_BYTES))
        self._undo.append(lambda: cuda.cuMemFree_v2(self._memory))
        self._kernel = ctypes.c_void_p()
        return {}

    def copy(self, to_gpu: bool, seconds: float, warm_up: float) -> dict[str, Any]:
        """The link takes a moment to wake to its full speed, so the first copies are not timed."""
        size = ctypes.c_size_t(BUFFER_BYTES)
        call = (
            ("cuMemcpyHtoD_v2", self._memory, self._host, size)
            if to_gpu
            else ("cuMemcpyDtoH_v2", self._host, self._memory, size)
        )
        for span in (warm_up, seconds):
            start, copies = time.perf_counter(), 0
            while not copies or time.perf_counter() - start < span:
                self._call(*call)
                copies += 1
            self._call("cuCtxSynchronize")
        return {"speed": copies * BUFFER_BYTES / (time.perf_counter() - start) / 1e9}

    def heat(self, seconds: float) -> dict[str, Any]:
        if not self._kernel:
            module, count = ctypes.c_void_p(), ctypes.c_int()
            self._call("cuModuleLoadData", ctypes.byref(module), PTX)
            self._undo.append(lambda: self._cuda.cuModuleUnload(module))
            self._call("cuModuleGetFunction", ctypes.byref(self._kernel), module, b"heat")
            self._call("cuDeviceGetAttribute", ctypes.byref(count), _MULTIPROCESSOR_COUNT, self._device)
            self._blocks = max(count.value, 1) * BLOCKS_PER_MULTIPROCESSOR
        start = time.perf_counter()
        while (launched := time.perf_counter()) - start < seconds:
            rounds = ctypes.c_uint(self._rounds)
            parameters = (ctypes.c_void_p * 2)(ctypes.addressof(self._memory), ctypes.addressof(rounds))
            self._call(
                "cuLaunchKernel", self._kernel, self._blocks, 1, 1, THREADS, 1, 1, 0, None, parameters, None
            )
            self._call("cuCtxSynchronize")
            if time.perf_counter() - launched < LAUNCH_SECONDS / 2:
                self._rounds = min(2 * self._rounds, 1 << 26)
        return {"seconds": time.perf_counter() - start}

    def answer(self, request: str) -> dict[str, Any]:
        action, *numbers = request.split()
        try:
            if action == "open":
                return self.open()
            return (
                self.heat(float(numbers[0]))
                if action == "heat"
                else self.copy(action == "in", *map(float, numbers))
            )
        except (CudaError, AttributeError) as error:
            return {"error": str(error)}

    def free(self) -> None:
        for undo in reversed(self._undo):
            undo()


if __name__ == "__main__":
    # Memory is placed on the node of the CPU that first touches it.
    if cpus := {int(cpu) for cpu in sys.argv[2:]} & os.sched_getaffinity(0):
        os.sched_setaffinity(0, cpus)
    gpu = Gpu(sys.argv[1])
    try:
        Channel().serve(gpu.answer)
    finally:
        gpu.free()

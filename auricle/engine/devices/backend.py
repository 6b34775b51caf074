"""A device that is open, and what ggml cannot say about it."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import ggml

from ...errors import DeviceError, OutOfMemory
from . import remote
from .context import Value
from .cpu_count import usable_cores
from .execution import MAX_THREADS, Execution
from .registry import find_device, free_memory

_HEAD_WIDTHS_EVERYWHERE = (64, 80, 96, 112, 128, 256)  # in both CUDA's and Metal's fused attention
# Their fused attention misses the accuracy budget. CUDA's sums in f16, whatever is asked.
_COARSE_ATTENTION = ("cuda", "vulkan")
# As a multiple of a plan's size.
_MEMORY_NEEDED = {"cuda": 1.5, "metal": 1.0}
_CUDA_F16_SUMS = "GGML_CUDA_FORCE_CUBLAS_COMPUTE_16F"


class Backend:
    def __init__(self, execution: Execution) -> None:
        self.device = find_device(execution.device)
        self.name, self.kind = self.device.name, self.device.kind
        self._remote_use = (os.getpid(), self.device.address)
        self.is_cpu = self.kind == "cpu"
        self.precision = execution.precision
        self.threads = int(execution.threads or min(usable_cores(), MAX_THREADS))

        # GPUs round a float32 product's operands to 11 bits (f16 or TF32), whatever is asked.
        self.rounds_operands = not self.is_cpu
        self.takes_coarse_ops = execution.lowering != "plain"
        self._fuses_attention = self.takes_coarse_ops and self.kind not in _COARSE_ATTENTION
        if self.kind == "cuda" and _CUDA_F16_SUMS not in os.environ:
            # Lets tensor cores take f16 and sum in float32. ggml reads it at its first product,
            # and aborts if the opposite is set too.
            os.environ.setdefault("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F", "1")

        with self.exclusive():
            self.handle = ggml.ggml_backend_dev_init(self.device.handle, None)
            if not self.handle:
                raise DeviceError(f"{self.name} could not be started")
            self.buffer_type = ggml.ggml_backend_get_default_buffer_type(self.handle)
        remote.users[self._remote_use] += self.kind == "rpc"

    def exclusive(self) -> AbstractContextManager[Any]:
        """To hold around work on the device. Backends on one RPC server share a connection."""
        return remote.lock if self.kind == "rpc" else nullcontext()

    def fuses_attention(self, head_width: int, queries: int) -> bool:
        """The limits that `supports` does not know."""
        # An RPC server claims every op, and aborts on one that its device lacks.
        is_usual = head_width in _HEAD_WIDTHS_EVERYWHERE and queries < 65536
        return self._fuses_attention and (self.is_cpu or is_usual)

    def sums_in_f32_unasked(self, matrix: Value, rows: Value) -> bool:
        """Asking CUDA for float32 sums widens f16 weights on every run, and halves the rate.

        Its plain product of more than 16 rows needs no asking, given the variable set above.
        """
        _, count, *batch = rows.contents.ne
        is_plain = matrix.contents.type == ggml.GGML_TYPE_F16 and count > 16 and batch == [1, 1]
        return self.kind == "cuda" and is_plain and _CUDA_F16_SUMS not in os.environ

    def check_room_for(self, graph: Any) -> None:
        """Metal crashes on a failed allocation, and CUDA on a lack of working space as it runs."""
        if self.kind not in _MEMORY_NEEDED:
            return
        allocator, size = ggml.ggml_gallocr_new(self.buffer_type), ctypes.c_size_t()
        ggml.ggml_gallocr_reserve_n_size(allocator, graph, None, None, ctypes.byref(size))
        ggml.ggml_gallocr_free(allocator)
        if free_memory(self.device.handle) < size.value * _MEMORY_NEEDED[self.kind]:
            raise self.out_of_memory(f"a plan of {size.value / 2**20:,.0f} MiB")

    def prefer_huge_pages(self, address: int, size: int) -> None:
        """Products stride through many pages at once, more than the TLB holds at 4 KiB each."""
        if self.is_cpu and hasattr(mmap, "MADV_HUGEPAGE"):
            spare = -address % mmap.PAGESIZE
            start, length = ctypes.c_void_p(address + spare), ctypes.c_size_t(max(size - spare, 0))
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)

    def supports(self, value: Value) -> bool:
        return bool(ggml.ggml_backend_dev_supports_op(self.device.handle, value))

    def compute(self, graph: Any, alone: bool = False) -> None:
        """`alone` keeps a CPU to one thread."""
        if not ggml.ggml_graph_n_nodes(graph):
            return  # RPC aborts on an empty graph
        if self.is_cpu:
            ggml.ggml_backend_cpu_set_n_threads(self.handle, 1 if alone else self.threads)
        status = ggml.ggml_backend_graph_compute(self.handle, graph)
        if status == ggml.GGML_STATUS_ALLOC_FAILED:
            raise self.out_of_memory("its working space")
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.name} failed to compute (ggml status {status})")

    def out_of_memory(self, purpose: str) -> OutOfMemory:
        return OutOfMemory(f"out of memory: {self.name} has too little free for {purpose}")

    def free(self) -> None:
        ggml.ggml_backend_free(self.handle)
        remote.users[self._remote_use] -= self.kind == "rpc"

"""A device that is open."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import ggml

from ...errors import DeviceError, OutOfMemory
from . import remote
from .context import Context, Value, is_view
from .cpu_count import usable_cores
from .execution import MAX_THREADS, Execution
from .registry import check_can_start, find_device, is_software, memory
from .traits import traits_of

_HEAD_WIDTHS_EVERYWHERE = (64, 80, 96, 112, 128, 256)  # in both CUDA's and Metal's fused attention
# GPU kernels count values in 32 bits. Some abort past that, and some go wrong silently.
_MOST_VALUES = 2**31 - 1
_F16_SUMS, _F32_SUMS = (f"GGML_CUDA_FORCE_CUBLAS_COMPUTE_{bits}F" for bits in (16, 32))


class TooLarge(OutOfMemory):
    """It was sized beforehand, and there is room for this share of it."""

    share = 0.0


class Backend:
    def __init__(self, execution: Execution) -> None:
        self.device = find_device(execution.device)
        self.name, self.kind = self.device.name, self.device.kind
        self._remote_use = (os.getpid(), self.device.address)
        self.is_cpu = self.kind == "cpu"
        self.traits = traits_of(self.kind)
        self.precision = execution.precision
        self.threads = int(execution.threads or min(usable_cores(), MAX_THREADS))
        self.takes_coarse_ops = execution.lowering != "plain"
        if self.traits.has_cublas:
            _ask_cublas_for_f32_sums()
        check_can_start(self.device)
        with self.exclusive():
            self.handle = self._start()
            self.buffer_type = ggml.ggml_backend_get_default_buffer_type(self.handle)
        remote.users[self._remote_use] += self.kind == "rpc"

    def exclusive(self) -> AbstractContextManager[Any]:
        """To hold around work on the device. Backends on one RPC server share a connection."""
        return remote.lock if self.kind == "rpc" else nullcontext()

    def fuses_attention(self, head_width: int, queries: int) -> bool:
        """The limits that `supports` does not know."""
        if not self.takes_coarse_ops:
            return False
        # An RPC server claims every op, and aborts on one that its device lacks.
        is_usual = head_width in _HEAD_WIDTHS_EVERYWHERE and queries < 65536
        is_fine_enough = self.precision == "draft" or not self.traits.has_coarse_attention
        return is_fine_enough and (is_usual or not self.traits.rounds_operands)

    def sums_in_f32_unasked(self, matrix: Value, rows: Value) -> bool:
        """Asking cuBLAS for float32 sums widens f16 weights on every run, and halves the rate.

        Its plain product needs no asking, given the variable that is set for it. A few rows of
        float32 go to other kernels, which do.
        """
        _, count, *batch = rows.contents.ne
        is_plain = matrix.contents.type == ggml.GGML_TYPE_F16 and batch == [1, 1]
        is_for_cublas = count > 16 or rows.contents.type == ggml.GGML_TYPE_F16
        return self.traits.has_cublas and is_plain and is_for_cublas and _F16_SUMS not in os.environ

    def check_room_for(self, size: int, purpose: str) -> None:
        """Metal crashes on a failed allocation, and CUDA on a lack of working space as it runs."""
        if self.traits.headroom is None:
            return
        if size > (room := memory(self.device)[0] - self.traits.headroom):
            error = TooLarge(self._lacking(f"{purpose} of {size / 2**20:,.0f} MiB"))
            error.share = max(room, 0) / size
            raise error

    def prefer_huge_pages(self, address: int, size: int) -> None:
        """Products stride through many pages at once, more than the TLB holds at 4 KiB each."""
        if self.is_cpu and hasattr(mmap, "MADV_HUGEPAGE"):
            spare = -address % mmap.PAGESIZE
            start, length = ctypes.c_void_p(address + spare), ctypes.c_size_t(max(size - spare, 0))
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)

    def supports(self, value: Value) -> bool:
        return bool(ggml.ggml_backend_dev_supports_op(self.device.handle, value))

    def holds(self, value: Value) -> bool:
        """Whether one tensor may be this large."""
        if is_view(value) or not self.traits.rounds_operands:
            return True
        is_checked = self.traits.headroom is not None
        if is_checked and ggml.ggml_nbytes(value) > self._largest_buffer():
            return False
        return bool(ggml.ggml_nelements(value) <= _MOST_VALUES)

    def compute(self, graph: Any, alone: bool = False) -> None:
        """`alone` keeps a CPU to one thread."""
        if not ggml.ggml_graph_n_nodes(graph):
            return  # RPC aborts on an empty graph
        if self.is_cpu:
            ggml.ggml_backend_cpu_set_n_threads(self.handle, 1 if alone else self.threads)
        status = ggml.ggml_backend_graph_compute(self.handle, graph)
        if self.traits.reports_failure_late:
            status = status or self._status_of_the_last()
        if status == ggml.GGML_STATUS_ALLOC_FAILED:
            raise self.out_of_memory("its working space")
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.name} failed to compute (ggml status {status})")

    def forget_freed_buffers(self) -> None:
        """ggml leaves them in Vulkan's unused bindings, which llvmpipe reads all the same."""
        if self.kind == "vulkan" and is_software(self.device.handle):
            self._restart()

    def out_of_memory(self, purpose: str) -> OutOfMemory:
        return OutOfMemory(self._lacking(purpose))

    def free(self) -> None:
        ggml.ggml_backend_free(self.handle)
        remote.users[self._remote_use] -= self.kind == "rpc"

    def _start(self) -> Any:
        if not (handle := ggml.ggml_backend_dev_init(self.device.handle, None)):
            raise DeviceError(f"{self.name} could not be started")
        return handle

    def _restart(self) -> None:
        """Its buffers last."""
        old, self.handle = self.handle, self._start()
        ggml.ggml_backend_free(old)

    def _status_of_the_last(self) -> int:
        """A backend that has failed once goes on failing, so it is replaced."""
        with closing(Context()) as context:
            status: int = ggml.ggml_backend_graph_compute(self.handle, context.graph(1))
        if status:
            self._restart()
        return status

    def _largest_buffer(self) -> int:
        return int(ggml.ggml_backend_buft_get_max_size(self.buffer_type))

    def _lacking(self, purpose: str) -> str:
        return f"out of memory: {self.name} has too little free for {purpose}"


def _ask_cublas_for_f32_sums() -> None:
    """That lets tensor cores take f16 and sum in float32. ggml reads it at its first product."""
    if _F16_SUMS not in os.environ:
        os.environ.setdefault(_F32_SUMS, "1")
    elif _F32_SUMS in os.environ:
        raise DeviceError(f"{_F16_SUMS} and {_F32_SUMS} are both set; unset the first")

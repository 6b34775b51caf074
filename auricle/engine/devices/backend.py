"""A device, and the choice of how ops are lowered on it."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import ggml

from ...errors import DeviceError, OutOfMemory
from ..cuda.gpu import open_gpu
from ..cuda.lowering import CudaLowering
from ..graph.precision import Precision as Precision
from ..kernels.library import choose_kernels
from ..kernels.lowering import TunedLowering
from ..runtime.weights import WeightStore
from ..stock.lowering import StockLowering
from . import remote
from .context import Context, Value
from .cpu_count import usable_cores
from .registry import find_device, free_memory

MAX_THREADS = 512  # ggml's limit
_HEAD_WIDTHS_EVERYWHERE = (64, 80, 96, 112, 128, 256)  # in both CUDA's and Metal's fused attention
# Their fused attention misses the accuracy budget. CUDA's sums in f16, whatever is asked.
_COARSE_ATTENTION = ("cuda", "vulkan")
_CUDA_F16_SUMS = "GGML_CUDA_FORCE_CUBLAS_COMPUTE_16F"


@dataclass(frozen=True)
class Settings:
    """`lowering` is for tests and benchmarks: "portable" declines what only some NVIDIA GPUs have,
    "stock" the tuned kernels, and "plain" ggml's fused attention too."""

    device: str = "auto"
    precision: Precision = "fast"
    threads: int | None = None
    lowering: Literal["best", "portable", "stock", "plain"] = "best"

    def __post_init__(self) -> None:
        if self.precision not in ("fast", "exact"):
            raise ValueError(f"precision must be 'fast' or 'exact', got {self.precision!r}")
        if self.threads is None:
            return
        if isinstance(self.threads, bool) or not hasattr(self.threads, "__index__"):
            raise TypeError(f"threads must be an integer, got {self.threads!r}")
        if not 1 <= self.threads <= MAX_THREADS:
            raise ValueError(f"threads must be from 1 to {MAX_THREADS}, got {self.threads}")


class Backend:
    def __init__(self, settings: Settings) -> None:
        self.device, self._device_handle = find_device(settings.device)
        self.kind, _, address = self.device.name.partition(":")
        self._remote_use = (os.getpid(), address)
        self.is_cpu = self.kind == "cpu"
        self.precision = settings.precision
        self.threads = int(settings.threads or min(usable_cores(), MAX_THREADS))
        tuned = self.is_cpu and settings.lowering == "best"
        self.kernels = choose_kernels().kernels if tuned else None

        # GPUs round a float32 product's operands to 11 bits (f16 or TF32), whatever is asked.
        self.rounds_operands = not self.is_cpu
        self._fuses_attention = settings.lowering != "plain" and self.kind not in _COARSE_ATTENTION
        if self.kind == "cuda" and _CUDA_F16_SUMS not in os.environ:
            # Lets tensor cores take f16 and sum in float32. ggml reads it at its first product,
            # and aborts if the opposite is set too.
            os.environ.setdefault("GGML_CUDA_FORCE_CUBLAS_COMPUTE_32F", "1")

        with self.exclusive():
            self.handle = ggml.ggml_backend_dev_init(self._device_handle, None)
            if not self.handle:
                raise DeviceError(f"{self.device.name} could not be started")
            self.buffer_type = ggml.ggml_backend_get_default_buffer_type(self.handle)
        if self.is_cpu:
            ggml.ggml_backend_cpu_set_n_threads(self.handle, self.threads)
        remote.users[self._remote_use] += self.kind == "rpc"
        self.gpu = open_gpu(self.device.name, settings.lowering, self.threads)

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

    def check_headroom(self, size: int) -> None:
        """CUDA takes working space as it runs, and aborts if there is none."""
        if self.kind == "cuda" and free_memory(self._device_handle) < size:
            raise self.out_of_memory("its working space")

    def lowering(self, weights: WeightStore, context: Context) -> StockLowering:
        if self.kernels:
            return TunedLowering(self, weights, context, self.kernels)
        if self.gpu:
            return CudaLowering(self, weights, context, self.gpu)
        return StockLowering(self, weights, context)

    def prefer_huge_pages(self, address: int, size: int) -> None:
        """Products stride through many pages at once, more than the TLB holds at 4 KiB each."""
        if self.is_cpu and hasattr(mmap, "MADV_HUGEPAGE"):
            spare = -address % mmap.PAGESIZE
            start, length = ctypes.c_void_p(address + spare), ctypes.c_size_t(max(size - spare, 0))
            ctypes.CDLL(None).madvise(start, length, mmap.MADV_HUGEPAGE)

    def supports(self, value: Value) -> bool:
        return bool(ggml.ggml_backend_dev_supports_op(self._device_handle, value))

    def compute(self, graph: Any) -> None:
        if not ggml.ggml_graph_n_nodes(graph):
            return  # RPC aborts on an empty graph
        status = ggml.ggml_backend_graph_compute(self.handle, graph)
        if status == ggml.GGML_STATUS_ALLOC_FAILED:
            raise self.out_of_memory("its working space")
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name} failed to compute (ggml status {status})")

    def out_of_memory(self, purpose: str) -> OutOfMemory:
        return OutOfMemory(f"{self.device.name} has too little free memory for {purpose}")

    def free(self) -> None:
        if self.gpu:
            self.gpu.free()
        ggml.ggml_backend_free(self.handle)
        remote.users[self._remote_use] -= self.kind == "rpc"

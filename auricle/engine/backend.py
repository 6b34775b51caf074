"""A device, and the choice of how ops are lowered on it."""

from __future__ import annotations

import ctypes
import mmap
from dataclasses import dataclass
from typing import Any, Literal

import ggml

from ..errors import DeviceError
from .cpu_count import usable_cores
from .devices import find_device
from .graph import Context, Value
from .kernels.library import choose_kernels
from .kernels.lowering import TunedLowering
from .stock import StockLowering
from .weights import WeightStore

Precision = Literal["fast", "exact"]
MAX_THREADS = 512  # ggml's limit


class OutOfMemory(DeviceError):
    """A smaller batch may still fit."""


@dataclass(frozen=True)
class Settings:
    """`lowering` is for tests and benchmarks: "stock" declines the tuned kernels, and "plain"
    ggml's fused attention too."""

    device: str = "auto"
    precision: Precision = "fast"
    threads: int | None = None
    lowering: Literal["best", "stock", "plain"] = "best"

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
        self.is_cpu = self.device.name == "cpu"
        self.precision = settings.precision
        self.threads = int(settings.threads or min(usable_cores(), MAX_THREADS))
        tuned = self.is_cpu and settings.lowering == "best"
        self.kernels = choose_kernels().kernels if tuned else None
        # With f16 weights the CPU rounds the activations too, and is no faster for it.
        self.product_dtype = "f32"
        self.fuses_attention = settings.lowering != "plain"

        self.handle = ggml.ggml_backend_dev_init(self._device_handle, None)
        if not self.handle:
            raise DeviceError(f"{self.device.name} could not be started")
        self.buffer_type = ggml.ggml_backend_get_default_buffer_type(self.handle)
        if self.is_cpu:
            ggml.ggml_backend_cpu_set_n_threads(self.handle, self.threads)

    def lowering(self, weights: WeightStore, context: Context) -> StockLowering:
        if self.kernels:
            return TunedLowering(self, weights, context, self.kernels)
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
        status = ggml.ggml_backend_graph_compute(self.handle, graph)
        if status == ggml.GGML_STATUS_ALLOC_FAILED:
            raise self.out_of_memory("its working space")
        if status != ggml.GGML_STATUS_SUCCESS:
            raise DeviceError(f"{self.device.name} failed to compute (ggml status {status})")

    def out_of_memory(self, purpose: str) -> OutOfMemory:
        return OutOfMemory(f"{self.device.name} has too little free memory for {purpose}")

    def free(self) -> None:
        ggml.ggml_backend_free(self.handle)

"""Chooses and loads the kernel library for this CPU."""

from __future__ import annotations

import ctypes
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...aliases import Precision
from ...errors import AuricleWarning, DeviceError
from ..devices.execution import KERNELS_VARIABLE, wanted_kernels
from .arguments import ACTIVATIONS, FORMATS

# Fastest first.
INSTRUCTION_SETS = ("avx512vnni", "avx512", "avxvnni", "avx2", "neon")
_FOLDER = Path(__file__).parent


class Kernels:
    """The functions of src/kernels.h, from one instruction set's library."""

    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(str(path))
        self.pack_matrix = self._function(
            "pack_matrix", c_int64, c_void_p, c_int64, c_int64, c_void_p
        )
        self.pack_matrix.restype = None
        self.matrix_words = self._function("matrix_words", c_int64, c_int64, c_int64)
        self.product_scratch_words = self._function("product_scratch_words", c_void_p)
        self.attention_scratch_words = self._function("attention_scratch_words", c_void_p)
        self.packed_heads_words = self._function("packed_heads_words", c_void_p, c_int64, c_int64)
        self._spin_tile = self._function("spin_tile", c_int64, c_int64)

    def has_activation(self, name: str) -> bool:
        return name in ACTIVATIONS

    def peak_gops(self, precision: Precision, threads: int) -> float:
        def spin(thread: int) -> float:
            started = time.perf_counter()
            operations: int = self._spin_tile(FORMATS[precision], 200_000)
            return operations / (time.perf_counter() - started) / 1e9

        with ThreadPoolExecutor(threads) as pool:
            return sum(pool.map(spin, range(threads)))

    def address(self, kernel: str) -> c_void_p:
        return ctypes.cast(self._library[f"auricle_{kernel}"], c_void_p)

    def _function(self, name: str, *arguments: Any) -> Any:
        function = self._library[f"auricle_{name}"]
        function.argtypes, function.restype = arguments, c_int64
        return function


class Choice(NamedTuple):
    kernels: Kernels | None
    description: str


def choose_kernels() -> Choice:
    return _choose(wanted_kernels(), _FOLDER)


def runnable_instruction_sets(folder: Path = _FOLDER) -> list[str]:
    """Those that were built, and that this CPU runs."""
    built = [isa for isa in INSTRUCTION_SETS if (folder / f"lib{isa}.so").exists()]
    if not built:
        raise OSError("no library is installed")
    cpu_runs = ctypes.CDLL(str(folder / "libcpu_features.so")).auricle_cpu_runs
    cpu_runs.argtypes, cpu_runs.restype = [ctypes.c_char_p], ctypes.c_bool
    return [isa for isa in built if cpu_runs(isa.encode())]


@cache
def _choose(wanted: str, folder: Path) -> Choice:
    try:
        runnable = runnable_instruction_sets(folder)
        reason = "no tuned kernels suit this CPU"
    except OSError as error:
        runnable, reason = [], f"the tuned kernels were not built: {error}"
    if wanted not in ("auto", *runnable):
        choices = ", ".join(["auto", *runnable, "stock"])
        raise DeviceError(f"{KERNELS_VARIABLE}={wanted} cannot run here; choose from {choices}")
    if not runnable:
        warnings.warn(f"using ggml's slower stock ops: {reason}", AuricleWarning, stacklevel=2)
        return Choice(None, f"stock ({reason})")
    isa = runnable[0] if wanted == "auto" else wanted
    return Choice(Kernels(folder / f"lib{isa}.so"), f"tuned ({isa})")

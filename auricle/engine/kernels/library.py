"""Chooses and loads the kernel libraries for this CPU."""

from __future__ import annotations

import ctypes
import time
import warnings
from ctypes import c_int64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import AuricleWarning, DeviceError
from ..devices.execution import KERNELS_VARIABLE, wanted_kernels
from ..devices.threads import side_by_side
from ..graph.op_table import FINISHING
from .instruction_sets import InstructionSet, for_machine

_FOLDER = Path(__file__).parent


class Kernels:
    """The functions of src/kernels.h, for one number format on one instruction set."""

    def __init__(self, path: Path) -> None:
        self.name = path.stem
        self._library = ctypes.CDLL(str(path))
        self.pack_matrix = self._function("pack_matrix", c_void_p, c_int64, c_int64, c_void_p)
        self.start_team = self._function("start_team", c_int64)
        self.run_calls = self._function("run_calls", c_void_p, c_void_p, c_int64)
        self.end_team = self._function("end_team", c_void_p)
        self.start_team.restype = c_void_p
        self.pack_matrix.restype = self.run_calls.restype = self.end_team.restype = None
        self.matrix_words = self._function("matrix_words", c_int64, c_int64)
        self.matmul_scratch_words = self._function("matmul_scratch_words", c_void_p)
        self.depthwise_scratch_words = self._function("depthwise_scratch_words", c_void_p)
        self.attention_scratch_words = self._function("attention_scratch_words", c_void_p)
        self.prediction_scratch_words = self._function("prediction_scratch_words", c_void_p)
        self.packed_heads_words = self._function("packed_heads_words", c_void_p, c_int64, c_int64)
        self.packed_positions_words = self._function("packed_positions_words", c_void_p)
        self.pack_positions = self._function("pack_positions", c_void_p, c_void_p)
        self._spin_tile = self._function("spin_tile", c_int64)

    def has_activation(self, name: str) -> bool:
        return hasattr(self._library, f"auricle_finish_{name}")

    def can_finish_with(self, step: str) -> bool:
        """Tells whether a kernel's epilogue can apply this op or activation to its output."""
        return step in FINISHING or self.has_activation(step)

    def image_words(self, method: str, buffer: str, args: Any) -> int:
        """Returns the size of a 2-D convolution's buffer, in 32-bit words.

        `method` is "convolution" or "winograd", and `buffer` is "filter" or "scratch".
        """
        return int(self._function(f"{method}_{buffer}_words", c_void_p)(ctypes.byref(args)))

    def pack_filters(self, method: str, args: Any, matrix: int, filters: int) -> None:
        """Packs weights for `method`. It reads them at the address `matrix`, and writes the result
        at the address `filters`."""
        self._function(f"pack_{method}", *[c_void_p] * 3)(ctypes.byref(args), matrix, filters)

    def peak_gops(self, threads: int) -> float:
        """Measures the innermost loop's rate on cached operands, in 10^9 operations a second."""

        def spin(thread: int) -> float:
            started = time.perf_counter()
            operations: int = self._spin_tile(200_000)
            return operations / (time.perf_counter() - started) / 1e9

        return sum(side_by_side(spin, list(range(threads))))

    def address(self, function: str) -> c_void_p:
        return ctypes.cast(self._library[f"auricle_{function}"], c_void_p)

    def _function(self, name: str, *arguments: Any) -> Any:
        function = self._library[f"auricle_{name}"]
        function.argtypes, function.restype = arguments, c_int64
        return function


class Choice(NamedTuple):
    """The chosen instruction set, or None for ggml's ops, and how `devices()` describes it."""

    isa: InstructionSet | None
    description: str


def choose_instruction_set() -> Choice:
    wanted = wanted_kernels()
    # "cuda" names no instruction set, so it leaves the choice for the CPU open.
    return _choose("auto" if wanted == "cuda" else wanted, _FOLDER)


def load_kernels(isa: InstructionSet) -> dict[str, Kernels]:
    """Loads a library for each level of precision that an instruction set has kernels for."""
    return {level: _load(_FOLDER / f"{isa.library(v)}.so") for level, v in isa.variants.items()}


_load = cache(Kernels)


def runnable_instruction_sets(folder: Path = _FOLDER, only: str = "") -> list[InstructionSet]:
    """Lists the instruction sets that were built and that this CPU can run, fastest first.

    If `only` is given, only that instruction set is tested. This matters because testing for AMX
    enables AMX for the whole process.
    """
    built = [
        isa
        for isa in for_machine()
        if all(
            (folder / f"{isa.library(variant)}.so").exists() for variant in isa.variants.values()
        )
    ]
    if not built:
        raise OSError("no library is installed")
    cpu_has = ctypes.CDLL(str(folder / "libcpu_features.so")).auricle_cpu_has
    cpu_has.argtypes, cpu_has.restype = [ctypes.c_char_p], ctypes.c_bool
    tried = [isa for isa in built if only in ("", isa.name)]
    return [isa for isa in tried if all(cpu_has(feature.encode()) for feature in isa.needs())]


@cache
def _choose(wanted: str, folder: Path) -> Choice:
    try:
        found = runnable_instruction_sets(folder, only=wanted) or runnable_instruction_sets(folder)
        runnable = {isa.name: isa for isa in found}
        reason = "no tuned kernels suit this CPU"
    except OSError as error:
        runnable, reason = {}, f"the tuned kernels were not built, or cannot be loaded: {error}"
    if wanted not in ("auto", *runnable):
        choices = ", ".join(["auto", *runnable, "stock", "cuda"])
        raise DeviceError(f"{KERNELS_VARIABLE}={wanted} cannot run here; choose from {choices}")
    if not runnable:
        warnings.warn(f"using ggml's ops, which are slower: {reason}", AuricleWarning, stacklevel=2)
        return Choice(None, f"stock ({reason})")
    name = next(iter(runnable)) if wanted == "auto" else wanted
    return Choice(runnable[name], f"tuned ({name})")

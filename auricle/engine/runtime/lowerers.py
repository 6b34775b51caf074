"""Chooses between the tuned kernels and ggml's ops for each device, and lists the devices."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ...errors import AuricleWarning
from ..devices import registry
from ..devices.backend import Backend
from ..devices.context import Context
from ..devices.execution import KERNELS_VARIABLE, Execution, wanted_kernels
from ..devices.registry import Device
from ..ggml_ops.base import Lowering, Weights
from ..ggml_ops.lowering import GgmlLowering
from ..kernels.library import choose_instruction_set, load_kernels
from ..kernels.lowering import TunedLowering
from ..kernels.team import Team

# At run time the CUDA code is imported only for a GPU, because importing it slows start-up.
if TYPE_CHECKING:
    from ..cuda.gpu import Gpu


class Lowerer(NamedTuple):
    """A session's way of lowering graphs. The defaults are for ggml's ops.

    `start` makes the lowering for one plan. `is_tuned` is true for Auricle's own kernels, which
    skip the frames that no clip uses. `can_finish_with` tells whether a step, such as an
    activation, can be fused into the op before it.
    """

    start: Callable[[Backend, Weights, Context], Lowering] = GgmlLowering
    is_tuned: bool = False
    can_finish_with: Callable[[str], bool] = lambda step: True
    # Measures the innermost loop's peak rate in 10^9 operations a second, or gives 0 if it cannot.
    peak_gops: Callable[[], float] = lambda: 0.0
    free: Callable[[], None] = lambda: None


def choose_lowerer(backend: Backend, execution: Execution) -> Lowerer:
    if callable(execution.lowering):
        own: Lowerer = execution.lowering(backend)
        return own
    if execution.lowering in ("stock", "plain") or wanted_kernels() == "stock":
        return Lowerer()
    if backend.is_cpu and (isa := choose_instruction_set().isa):
        levels = load_kernels(isa)
        precision = backend.precision if backend.precision in levels else "fast"
        kernels = levels[precision]
        team, peak = Team(kernels, backend.threads), partial(kernels.peak_gops, backend.threads)
        start = partial(TunedLowering, team, levels, precision)
        return Lowerer(start, True, kernels.can_finish_with, peak, team.free)
    # The CUDA kernels have not been tested on a real GPU, so they are used only on request.
    if backend.kind == "cuda" and (execution.lowering != "best" or wanted_kernels() == "cuda"):
        from ..cuda import gpu as cuda

        try:
            is_portable = execution.lowering == "portable"
            target = cuda.find_target(int(backend.device.address), is_portable)
            return cuda_lowerer(cuda.Gpu(target, backend.threads))
        except OSError as reason:
            warnings.warn(
                f"using ggml's ops, which are slower: {reason}", AuricleWarning, stacklevel=2
            )
    return Lowerer()


def cuda_lowerer(gpu: Gpu) -> Lowerer:
    from ..cuda.kernels import has_activation
    from ..cuda.lowering import CudaLowering

    return Lowerer(partial(CudaLowering, gpu), True, has_activation, free=gpu.free)


def devices() -> list[Device]:
    """Lists the devices on this machine that can run a model, with the CPU first.

    A GPU is listed only if the installed ggml was built with its back end, such as CUDA, Metal or
    Vulkan. Remote devices (`rpc:HOST:PORT`) are not listed.

    Returns:
        One record for each device, with these attributes:

            - `name`: the value to pass as `device=`, such as `"cpu"` or `"cuda:0"`.
            - `description`: the hardware's own name.
            - `free_memory` and `total_memory`: the device's memory, in bytes.
            - `lowering`: the code that runs the model. `"tuned (avx2)"` means Auricle's own
              kernels for that instruction set, and `"stock"` means ggml's ops.
            - `draft`: the arithmetic that `precision="draft"` uses, `"int8"` or `"f16"`. It is
              `"fast"` on a device where `draft` is the same as `fast`.

    Raises:
        DeviceError: If the environment variable `AURICLE_KERNELS` names kernels that this
            machine cannot run.

    Examples:
        >>> cpu = auricle.devices()[0]
        >>> cpu.name
        'cpu'
    """
    return [describe_device(name) for name in registry.names()]


def describe_device(name: str) -> Device:
    """Returns the record that `devices` gives for one device."""
    found = registry.find_device(name)
    described = registry.describe(found, _description(found))
    is_tuned_cpu = found.kind == "cpu" and wanted_kernels() != "stock"
    isa = choose_instruction_set().isa if is_tuned_cpu else None
    draft = isa.variants.get("draft") if isa else None
    if draft:
        return replace(described, draft=draft.format)
    return described if found.kind == "cpu" else replace(described, draft="f16")


def _description(device: registry.Found) -> str:
    """Says which kernels a device uses, for `Device.lowering`."""
    if device.kind not in ("cpu", "cuda"):
        return "stock"
    if wanted_kernels() == "stock":
        return f"stock (set by {KERNELS_VARIABLE})"
    if device.kind == "cpu":
        return choose_instruction_set().description
    if wanted_kernels() != "cuda":
        return "stock"
    from ..cuda.gpu import find_target

    try:
        return f"tuned ({find_target(int(device.address)).architecture})"
    except OSError as reason:
        return f"stock ({reason})"

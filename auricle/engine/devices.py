"""Finds devices through ggml's registry."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

import ggml

from ..errors import DeviceError
from .kernels.library import choose_kernels


@dataclass(frozen=True)
class Device:
    """Somewhere that a model can run. Pass `name` as `device=`. Memory is in bytes."""

    name: str
    description: str
    free_memory: int
    total_memory: int
    lowering: str


def devices() -> list[Device]:
    """The devices of this machine that the installed ggml can use."""
    return [_describe(name, handle) for name, handle in _registered().items()]


def find_device(name: str) -> tuple[Device, Any]:
    """A device and ggml's handle for it."""
    if not isinstance(name, str):
        raise TypeError(f"device must be a string such as 'cpu', got {name!r}")
    present = _registered()
    name = "cpu" if name == "auto" else name
    if name not in present:
        raise DeviceError(f"there is no device {name!r}; present: {', '.join(present)}")
    return _describe(name, present[name]), present[name]


def _registered() -> dict[str, Any]:
    found = {}
    for index in range(ggml.ggml_backend_dev_count()):
        handle = ggml.ggml_backend_dev_get(index)
        if ggml.ggml_backend_dev_type(handle) == ggml.GGML_BACKEND_DEVICE_TYPE_CPU:
            found["cpu"] = handle
    return found


def _describe(name: str, handle: Any) -> Device:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    ggml.ggml_backend_dev_memory(handle, ctypes.byref(free), ctypes.byref(total))
    description = ggml.ggml_backend_dev_description(handle).decode(errors="replace").strip()
    lowering = choose_kernels().description if name == "cpu" else "stock"
    return Device(name, description, free.value, total.value, lowering)

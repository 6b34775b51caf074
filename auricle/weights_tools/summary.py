"""What there is to say about a model file."""

from __future__ import annotations

import math
from dataclasses import asdict
from typing import Any

from .model_file import ModelFile


def summarise(file: ModelFile) -> dict[str, Any]:
    types: dict[str, dict[str, int]] = {}
    for tensor in file.tensors.values():
        totals = types.setdefault(tensor.type.name, {"tensors": 0, "bytes": 0})
        totals["tensors"] += 1
        totals["bytes"] += tensor.type.size(tensor.shape)
    return {
        "file": str(file.files[0].path),
        "architecture": file.model.architecture,
        "format_version": file.format_version,
        "config": asdict(file.model.config),
        "parameters": sum(math.prod(tensor.shape) for tensor in file.tensors.values()),
        "bytes": file.files[0].size,
        "types": types,
        "origin": dict(file.origin),
    }

"""Tells whether a file's weights are those that were written."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from .stored import StoredTensor

CHECKSUM_KEY = "auricle.checksum"
# The bits of infinity. Any greater magnitude is a NaN.
_INFINITY = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0x7F800000}


class Checksum:
    """Covers the config, and each tensor's name, type, shape and bytes in the file's order."""

    def __init__(self, architecture: str, metadata: Mapping[str, Any]) -> None:
        config = {
            # A file holds a float in 32 bits.
            key: float(np.float32(value)) if type(value) is float else value
            for key, value in metadata.items()
            if key.startswith(f"{architecture}.")
        }
        self._hash = xxhash.xxh3_64(json.dumps([architecture, config], sort_keys=True).encode())

    def add(
        self, name: str, type_name: str, shape: tuple[int, ...], data: NDArray[np.uint8]
    ) -> None:
        self._hash.update(json.dumps([name, type_name, shape]).encode())
        self._hash.update(data.data)

    def __str__(self) -> str:
        return f"xxh3_64:{self._hash.hexdigest()}"


def is_finite(tensor: StoredTensor, data: NDArray[np.uint8]) -> bool:
    if not (infinity := _INFINITY.get(tensor.type.name)):
        return bool(np.isfinite(tensor.type.decode(data, tensor.shape)).all())
    # Read as integers, since NumPy is slow with 16-bit floats. Each sign takes a pass.
    size = tensor.type.size((1,))
    positive, negative = (int(data.view(f"<{kind}{size}").max()) for kind in "iu")
    return positive < infinity and negative < infinity + (1 << 8 * size - 1)

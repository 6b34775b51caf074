"""Row-major helpers over a ggml context. The one place that knows ggml's reversed axes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import ggml
import numpy as np
from numpy.typing import NDArray

from .node import Shape

# A pointer to a ggml tensor.
Value = Any

DTYPES: dict[str, tuple[int, type[np.generic]]] = {
    "f32": (ggml.GGML_TYPE_F32, np.float32),
    "f16": (ggml.GGML_TYPE_F16, np.float16),
    "i32": (ggml.GGML_TYPE_I32, np.int32),
}


def extents(shape: Sequence[int]) -> tuple[int, ...]:
    """ggml's four sizes for a row-major shape."""
    return (*reversed(shape), 1, 1, 1)[:4]


class Context:
    """Holds the descriptions of up to `tensors` tensors, but not their data."""

    def __init__(self, tensors: int, spare_bytes: int = 0) -> None:
        self.size = int(tensors * ggml.ggml_tensor_overhead() + spare_bytes)
        self.handle = ggml.ggml_init(ggml.ggml_init_params(self.size, None, True))

    def __getattr__(self, op: str) -> Callable[..., Value]:
        """`context.add(a, b)` is `ggml_add(context, a, b)`."""
        return partial(getattr(ggml, f"ggml_{op}"), self.handle)

    def leaf(self, shape: Shape, dtype: str = "f32") -> Value:
        return self.new_tensor_4d(DTYPES[dtype][0], *extents(shape))

    def reshape(self, x: Value, shape: Shape) -> Value:
        if tuple(x.contents.ne) == extents(shape):
            return x
        return self.reshape_4d(x, *extents(shape))

    def tile(self, x: Value, shape: Shape) -> Value:
        return self.repeat_4d(x, *extents(shape))

    def view(self, x: Value, shape: Shape, strides: Shape, offset: int = 0) -> Value:
        """Four axes over x's floats. Strides, for all axes but the last, count floats."""
        byte_strides = (4 * stride for stride in reversed(strides))
        return self.view_4d(x, *extents(shape), *byte_strides, 4 * offset)

    def transposed(self, x: Value, axes: Sequence[int]) -> Value:
        """A view with NumPy's meaning of `axes`. ggml asks where each axis goes instead."""
        last = len(axes) - 1
        destinations = [last - axes.index(last - axis) for axis in range(len(axes))]
        return self.permute(x, *destinations, *range(len(axes), 4))

    def free(self) -> None:
        ggml.ggml_free(self.handle)


def upload(value: Value, array: NDArray[Any]) -> None:
    """Copies an array to the start of a tensor, on whichever device that is."""
    data = np.ascontiguousarray(array)
    _check_fits(value, data.nbytes)
    ggml.ggml_backend_tensor_set(value, ctypes.c_void_p(data.ctypes.data), 0, data.nbytes)


def download(value: Value, into: NDArray[np.float32], offset: int = 0) -> None:
    """Fills a contiguous array from a tensor, starting `offset` floats in."""
    _check_fits(value, 4 * offset + into.nbytes)
    ggml.ggml_backend_tensor_get(value, ctypes.c_void_p(into.ctypes.data), 4 * offset, into.nbytes)


def _check_fits(value: Value, size: int) -> None:
    if size > ggml.ggml_nbytes(value):
        raise ValueError(f"{size} bytes do not fit a tensor of {ggml.ggml_nbytes(value)}")

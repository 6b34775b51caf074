"""Row-major helpers over a ggml context. The one place that knows ggml's reversed axes."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ggml
import numpy as np
from numpy.typing import NDArray

from ...aliases import Shape

# A pointer to a ggml tensor.
Value = Any

DTYPES: dict[str, tuple[int, type[np.generic]]] = {
    "f32": (ggml.GGML_TYPE_F32, np.float32),
    "f16": (ggml.GGML_TYPE_F16, np.float16),
    "i32": (ggml.GGML_TYPE_I32, np.int32),
}


_VIEWS = (ggml.GGML_OP_RESHAPE, ggml.GGML_OP_VIEW, ggml.GGML_OP_PERMUTE, ggml.GGML_OP_TRANSPOSE)


class Piece(NamedTuple):
    """An array, and its place in a tensor of four-byte values."""

    value: Value
    array: NDArray[Any]
    offset: int = 0


def is_view(value: Value) -> bool:
    return value.contents.op in _VIEWS


def extents(shape: Sequence[int]) -> tuple[int, ...]:
    """ggml's four sizes for a row-major shape."""
    return (*reversed(shape), 1, 1, 1)[:4]


class Context:
    """Holds the descriptions of up to `tensors` tensors, but not their data."""

    def __init__(self, tensors: int, spare_bytes: int = 0) -> None:
        self.size = int(tensors * ggml.ggml_tensor_overhead() + spare_bytes)
        # ggml aborts if it cannot get memory, so NumPy gets it. ggml wants multiples of 16.
        self._memory = np.empty(self.size + 32, np.uint8)
        start = self._memory.ctypes.data + -self._memory.ctypes.data % 16
        room = self.size + -self.size % 16
        self.handle = ggml.ggml_init(ggml.ggml_init_params(room, start, True))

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

    def custom(self, shape: Shape, dtype: str, operands: Sequence[Value]) -> Value:
        """A node that ggml allocates, and must never compute."""
        listed = (ctypes.POINTER(ggml.ggml_tensor) * len(operands))(*operands), len(operands)
        nothing = ctypes.cast(0, ggml.ggml_custom_op_t)
        return self.custom_4d(DTYPES[dtype][0], *extents(shape), *listed, nothing, 1, None)

    def free(self) -> None:
        ggml.ggml_free(self.handle)
        del self._memory


def upload(value: Value, array: NDArray[Any], offset: int = 0) -> None:
    """Copies an array into a tensor, on whichever device that is."""
    data = np.ascontiguousarray(array)
    check_fits(Piece(value, data, offset))
    ggml.ggml_backend_tensor_set(value, ctypes.c_void_p(data.ctypes.data), 4 * offset, data.nbytes)


def download(value: Value, into: NDArray[Any], offset: int = 0) -> None:
    check_fits(Piece(value, into, offset))
    ggml.ggml_backend_tensor_get(value, ctypes.c_void_p(into.ctypes.data), 4 * offset, into.nbytes)


def check_fits(piece: Piece) -> None:
    size, room = 4 * piece.offset + piece.array.nbytes, ggml.ggml_nbytes(piece.value)
    if size > room:
        raise ValueError(f"{size} bytes do not fit a tensor of {room}")

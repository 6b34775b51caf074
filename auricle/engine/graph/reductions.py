"""Sums and means over any axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .bounds import refusal
from .op_table import op_node
from .tensor import Tensor, checked_axis, node_of

Axes = int | Sequence[int] | None


def sum(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `numpy.sum`, except that a sum of everything has the shape (1,)."""
    return _summed("sum", x, axis, keepdims)


def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """As `numpy.mean`, except that a mean of everything has the shape (1,)."""
    total = _summed("mean", x, axis, keepdims)
    return total * (math.prod(total.shape) / math.prod(x.shape))


def _summed(op: str, x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    shape = node_of(x).shape
    every_axis = range(len(shape))
    given = every_axis if axis is None else axis if isinstance(axis, Sequence) else [axis]
    summed = sorted(checked_axis(op, each, shape) for each in given)
    if len(set(summed)) < len(summed):
        raise ValueError(f"{op}: {axis} names an axis of {shape} twice")
    if not summed:
        return x
    if node_of(x).packing and summed[0] < 2:
        raise refusal(op, "it cannot reduce the batch or the time axis")

    others = [each for each in every_axis if each not in summed]
    if others + summed != list(every_axis):
        x = x.transpose(others + summed)
    left = [shape[each] for each in others]
    total = Tensor(op_node("sum", (*left, 1), {"x": node_of(x.reshape(*left, -1))}))
    with_ones = [1 if each in summed else shape[each] for each in every_axis]
    return total.reshape(with_ones if keepdims else left or [1])

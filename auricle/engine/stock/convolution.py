"""Convolutions in stock ggml ops. ggml's own conv_1d is wrong for batches."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...aliases import Ints
from ..devices.context import Value
from ..graph.node import Node, derived, feed, packing_of
from ..graph.packing import Batch, Packing, Taps
from .base import Lowering
from .products import product, weight_matrix

TENSORS_PER_TAP = 4


def gathered(lowering: Lowering, node: Node) -> Value:
    """Gathers each output's taps into one row, for a product."""
    g, taps, groups = lowering.g, node.attrs["taps"], node.attrs["groups"]
    given, rows = packing_of(node.inputs["x"]), packing_of(node).rows
    channels, depth = node.inputs["x"].shape[-1] // groups, node.inputs["weight"].shape[1]

    index = feed(_tap_rows, (groups * rows * taps.count,), "i32", taps, given, groups)
    x = lowering.take(lowering.operand(node, "x"), channels, index)
    if taps.left_padding or taps.right_padding:
        inside = feed(_taps_inside, (rows, taps.count, 1), "f32", taps, given)
        x = g.mul(g.reshape(x, (groups, rows, taps.count, channels)), lowering.value(inside))
    matrix = g.reshape(weight_matrix(lowering, node), (groups, node.shape[-1] // groups, depth))
    result = product(lowering, node, matrix, g.reshape(x, (groups, rows, depth)))
    return g.cont(g.transposed(result, (1, 0, 2))) if groups > 1 else result


def depthwise(lowering: Lowering, node: Node) -> Value:
    """Lays the clips end to end with their padding, filters that as one, and picks the outputs."""
    g, taps, channels = lowering.g, node.attrs["taps"], node.shape[-1]
    given, weight = packing_of(node.inputs["x"]), node.inputs["weight"]
    rows = _padded_rows(taps, given)
    sources = feed(_padded_sources, (rows,), "i32", taps, given)
    inside = lowering.value(feed(_padded_inside, (rows, 1), "f32", taps, given))
    padded = g.mul(lowering.take(lowering.operand(node, "x"), channels, sources), inside)
    if weight.is_weight:
        by_tap = lowering.value(derived(np.transpose, weight.shape[::-1], [weight]))
    else:
        by_tap = g.cont(g.transpose(lowering.value(weight)))
    picked = feed(_padded_outputs, (packing_of(node).rows,), "i32", taps, given)
    return lowering.take(_filtered(lowering, padded, by_tap, taps), channels, picked)


def _filtered(lowering: Lowering, x: Value, by_tap: Value, taps: Taps) -> Value:
    """Of (rows, channels), at every row from which all the taps fit."""
    g, (channels, rows, *_) = lowering.g, x.contents.ne
    if lowering.backend.takes_coarse_ops:
        # It tells by their strides that the channels lie together, even by those of unit axes.
        kernel = g.permute(g.reshape(by_tap, (taps.count, channels, 1)), 2, 3, 0, 1)
        image = g.permute(x, 2, 0, 1, 3)
        result = g.conv_2d_dw_direct(kernel, image, 1, 1, 0, 0, taps.dilation, 1)
        # Metal lacks it.
        if lowering.backend.supports(result):
            return g.permute(result, 1, 2, 0, 3)

    def rows_from(first: int, count: int, of: Value) -> Value:
        return g.view(
            of, (1, 1, count, channels), (count * channels,) * 2 + (channels,), first * channels
        )

    fitting = rows - (taps.count - 1) * taps.dilation
    terms = (
        g.mul(rows_from(tap * taps.dilation, fitting, x), rows_from(tap, 1, by_tap))
        for tap in range(taps.count)
    )
    return reduce(g.add, terms)


def _tap_times(taps: Taps, given: Packing, batch: Batch) -> tuple[Ints, Ints]:
    """For each output row and tap: the time that it reads, and the nearest within its clip."""
    made = given.after(taps)
    first = made.positions(batch) * taps.stride - taps.left_padding
    times = first[:, None] + np.arange(taps.count) * taps.dilation
    return times, np.clip(times, 0, made.per_row(batch, given.lengths(batch) - 1)[:, None])


def _tap_rows(taps: Taps, given: Packing, groups: int, batch: Batch) -> Ints:
    starts = given.after(taps).per_row(batch, given.starts(batch))
    rows = starts[:, None] + _tap_times(taps, given, batch)[1]
    return np.stack([rows * groups + group for group in range(groups)])


def _taps_inside(taps: Taps, given: Packing, batch: Batch) -> NDArray[Any]:
    return np.asarray(np.equal(*_tap_times(taps, given, batch)))


def _padded_rows(taps: Taps, given: Packing) -> int:
    return given.rows + given.max_clips * (taps.left_padding + taps.right_padding)


def _padded(taps: Taps, given: Packing, clips: list[NDArray[Any]], mode: Any) -> NDArray[Any]:
    joined = np.concatenate(
        [np.pad(x, (taps.left_padding, taps.right_padding), mode) for x in clips]
    )
    return np.pad(joined, (0, _padded_rows(taps, given) - len(joined)))


def _padded_sources(taps: Taps, given: Packing, batch: Batch) -> Ints:
    """Padding reads its own clip, since multiplying another's NaN by zero would not cancel it."""
    return _padded(taps, given, [np.r_[span] for span in given.spans(batch)], "edge")


def _padded_inside(taps: Taps, given: Packing, batch: Batch) -> NDArray[Any]:
    return _padded(taps, given, [np.ones(length) for length in given.lengths(batch)], "constant")


def _padded_outputs(taps: Taps, given: Packing, batch: Batch) -> Ints:
    made, lengths = given.after(taps), given.lengths(batch) + taps.left_padding + taps.right_padding
    starts: Ints = made.per_row(batch, np.cumsum(lengths) - lengths)
    return starts + made.positions(batch) * taps.stride

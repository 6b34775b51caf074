"""Lowers every op to stock ggml ops. Nothing here assumes host memory, so it serves any device."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...aliases import Ints
from ..devices.context import Value
from ..graph.node import Node, feed, packing_of
from ..graph.op_table import OPS
from ..graph.packing import Batch, Packing, Taps
from . import activations, attention, prediction
from .base import Lowering
from .products import product, weight_matrix


class StockLowering(Lowering):
    """Has a method named after each op, and one for all the activations."""

    def lower(self, node: Node) -> Value:
        if OPS[node.op].is_activation:
            return self.lower_activation(node.extended(activation=node.op))
        return getattr(self, f"lower_{node.op}")(node)

    def lower_activation(self, node: Node) -> Value:
        return self._finish(node, self.operand(node, "x"))

    def lower_add(self, node: Node) -> Value:
        return self.g.add(self.operand(node, "a"), self.operand(node, "b"))

    def lower_multiply(self, node: Node) -> Value:
        return self.g.mul(self.operand(node, "a"), self.operand(node, "b"))

    def lower_affine(self, node: Node) -> Value:
        return self.g.scale_bias(self.operand(node, "x"), node.attrs["scale"], node.attrs["shift"])

    def lower_softmax(self, node: Node) -> Value:
        return self.g.soft_max(self.operand(node, "x"))

    def lower_norm(self, node: Node) -> Value:
        return self._finish(node, self._normalised_input(node))

    def lower_reshape(self, node: Node) -> Value:
        return self.g.reshape(self.operand(node, "x"), node.shape)

    def lower_transpose(self, node: Node) -> Value:
        return self.g.cont(self.g.transposed(self.operand(node, "x"), node.attrs["axes"]))

    def lower_repeat(self, node: Node) -> Value:
        return self.g.tile(self.operand(node, "x"), node.shape)

    def lower_concatenate(self, node: Node) -> Value:
        axis = len(node.shape) - 1 - node.attrs["axis"]
        return self.g.concat(self.operand(node, "a"), self.operand(node, "b"), axis)

    def lower_slice(self, node: Node) -> Value:
        shape, axis, picked = node.inputs["x"].shape, node.attrs["axis"], node.attrs["picked"]
        outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
        count, run = (1, len(picked) * inner) if picked.step == 1 else (len(picked), inner)
        step = picked.step * inner if count > 1 else run
        strides = (math.prod(shape), shape[axis] * inner, step)
        view = self.g.view(
            self.operand(node, "x"), (1, outer, count, run), strides, picked.start * inner
        )
        return self.g.reshape(self.g.cont(view), node.shape)

    def lower_take_rows(self, node: Node) -> Value:
        rows = self.take(self.operand(node, "x"), node.shape[-1], node.inputs["rows"])
        return self._finish(node, self.g.reshape(rows, node.shape))

    def lower_matmul(self, node: Node) -> Value:
        columns = self.g.cont(self.g.transpose(self.operand(node, "b")))
        return product(self, node, columns, self.operand(node, "a"))

    def lower_linear(self, node: Node) -> Value:
        rows = (math.prod(node.shape[:-1]), node.inputs["x"].shape[-1])
        x = self.g.reshape(self._normalised_input(node), rows)
        return self._finish_product(node, product(self, node, weight_matrix(self, node), x))

    def lower_conv1d(self, node: Node) -> Value:
        """Gathers each output's taps into one row. ggml's own conv_1d is wrong for batches."""
        g, taps, groups = self.g, node.attrs["taps"], node.attrs["groups"]
        given, rows = packing_of(node.inputs["x"]), packing_of(node).rows
        channels, depth = node.inputs["x"].shape[-1] // groups, node.inputs["weight"].shape[1]

        index = feed(_tap_rows, (groups * rows * taps.count,), "i32", taps, given, groups)
        x = self.take(self.operand(node, "x"), channels, index)
        if taps.left_padding or taps.right_padding:
            inside = feed(_taps_inside, (rows, taps.count, 1), "f32", taps, given)
            x = g.mul(g.reshape(x, (groups, rows, taps.count, channels)), self.value(inside))
        matrix = g.reshape(weight_matrix(self, node), (groups, node.shape[-1] // groups, depth))
        result = product(self, node, matrix, g.reshape(x, (groups, rows, depth)))
        if groups > 1:
            result = g.cont(g.transposed(result, (1, 0, 2)))
        return self._finish_product(node, result)

    def lower_attention(self, node: Node) -> Value:
        return attention.lower(self, node)

    def lower_predict_rows(self, node: Node) -> Value:
        return prediction.lower(self, node)

    def lower_time_norm(self, node: Node) -> Value:
        g, packing = self.g, packing_of(node)
        # A mean over a clip is a sum over its slot, in which unused rows weigh nothing.
        shares = self.value(feed(_shares, (packing.slots, 1, packing.capacity), "f32", packing))
        x = g.cont(g.transpose(self.operand(node, "x")))
        x = g.sub(x, g.sum_rows(g.mul(x, shares)))
        variance = g.sum_rows(g.mul(g.mul(x, shares), x))
        x = g.div(x, g.sqrt(g.scale_bias(variance, 1.0, node.attrs["eps"])))
        return self._finish(node, self._scaled_and_shifted(node, g.cont(g.transpose(x))))

    def _normalised_input(self, node: Node) -> Value:
        x = self.operand(node, "x")
        if "norm" in node.attrs:
            normalise = self.g.norm if node.attrs["norm"] == "layer_norm" else self.g.rms_norm
            x = normalise(x, node.attrs["eps"])
        return self._scaled_and_shifted(node, x)

    def _scaled_and_shifted(self, node: Node, x: Value) -> Value:
        if weight := self.operand(node, "norm_weight"):
            x = self.g.mul(x, weight)
        if bias := self.operand(node, "norm_bias"):
            x = self.g.add(x, bias)
        return x

    def _finish_product(self, node: Node, result: Value) -> Value:
        x = self.g.reshape(result, node.shape)
        bias = self.operand(node, "bias")
        return self._finish(node, self.g.add(x, bias) if bias else x)

    def _finish(self, node: Node, x: Value) -> Value:
        if "activation" in node.attrs:
            x = getattr(activations, node.attrs["activation"])(self.g, x)
        residual = self.operand(node, "residual")
        return self.g.add(x, residual) if residual else x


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


def _shares(packing: Packing, batch: Batch) -> NDArray[Any]:
    return packing.per_row(batch, 1 / packing.lengths(batch))

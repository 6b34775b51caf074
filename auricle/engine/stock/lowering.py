"""Lowers every op to stock ggml ops. Nothing here assumes host memory, so it serves any device."""

from __future__ import annotations

import math
from typing import Any

from numpy.typing import NDArray

from ..devices.context import Value
from ..graph.node import Node, feed, packing_of
from ..graph.op_table import OPS, is_depthwise
from ..graph.packing import Batch, Packing
from . import activations, attention, convolution, prediction
from .base import Lowering
from .products import product, weight_matrix


def most_tensors(node: Node) -> int:
    """No lowering of this node makes more ggml tensors. Running out would abort the process."""
    taps: int = node.attrs["taps"].count if is_depthwise(node) else 0
    return 96 + taps * convolution.TENSORS_PER_TAP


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

    def lower_divide(self, node: Node) -> Value:
        return self.g.div(self.operand(node, "a"), self.operand(node, "b"))

    def lower_glu(self, node: Node) -> Value:
        x, rows, width = self.operand(node, "x"), math.prod(node.shape[:-1]), node.shape[-1]
        strides = (2 * width * rows, 2 * width * rows, 2 * width)
        values, gates = (self.g.view(x, (1, 1, rows, width), strides, at) for at in (0, width))
        return self.g.reshape(self.g.mul(self.g.sigmoid(self.g.cont(gates)), values), node.shape)

    def lower_sum(self, node: Node) -> Value:
        return self.g.sum_rows(self.operand(node, "x"))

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
        convolve = convolution.depthwise if is_depthwise(node) else convolution.gathered
        return self._finish_product(node, convolve(self, node))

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


def _shares(packing: Packing, batch: Batch) -> NDArray[Any]:
    return packing.per_row(batch, 1 / packing.lengths(batch))

"""Matrix products in stock ggml ops, as precise as their node needs on this device."""

from __future__ import annotations

import ggml

from ..devices.context import Value
from ..graph.node import Node
from ..graph.precision import LOW_SCALE, needs_split_operands
from .base import Lowering


def splits(lowering: Lowering, node: Node) -> bool:
    backend = lowering.backend
    return backend.rounds_operands and needs_split_operands(node, backend.precision)


def weight_matrix(lowering: Lowering, node: Node) -> Value:
    weight = node.inputs["weight"]
    if not weight.is_weight:
        return lowering.value(weight)
    # The CPU stays in float32: with f16 weights it rounds activations too, for no gain.
    is_rounded = lowering.backend.rounds_operands and not splits(lowering, node)
    return lowering.weights.plain(weight, "f16" if is_rounded else "f32")


def product(lowering: Lowering, node: Node, matrix: Value, rows: Value) -> Value:
    g = lowering.g

    def plain(matrix: Value, rows: Value) -> Value:
        result = g.mul_mat(matrix, rows)
        if not lowering.backend.sums_in_f32_unasked(matrix, rows):
            ggml.ggml_mul_mat_set_prec(result, ggml.GGML_PREC_F32)
        return result

    def parts(x: Value) -> tuple[Value, Value]:
        high = g.cast(g.cast(x, ggml.GGML_TYPE_F16), ggml.GGML_TYPE_F32)
        return high, g.scale(g.sub(x, high), LOW_SCALE)

    if not splits(lowering, node):
        return plain(matrix, rows)
    (matrix_high, matrix_low), (high, low) = parts(matrix), parts(rows)
    small = g.add(plain(matrix_high, low), plain(matrix_low, high))
    return g.add(plain(matrix_high, high), g.scale(small, 1 / LOW_SCALE))

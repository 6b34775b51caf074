"""Attention in stock ggml ops: fused where the device allows, else as two products."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import ggml
import numpy as np
from numpy.typing import NDArray

from ..devices.context import Value
from ..graph.node import Node, derived, feed
from ..graph.ops import packing_of
from ..graph.packing import Batch, Ints

if TYPE_CHECKING:
    from .lowering import StockLowering


def lower(lowering: StockLowering, node: Node) -> Value:
    g, backend, scale = lowering.g, lowering.backend, node.attrs["scale"]
    q, k, v = (_heads(lowering, node, name) for name in "qkv")
    # The fused op takes its mask in f16, which is exact only for 0 and -inf.
    is_plain = not node.inputs.keys() & {"mask", "biases"} and not lowering.splits_products(node)
    if is_plain and backend.fuses_attention(node.attrs["head_width"], node.shape[1]):
        pair = (g.cast(x, ggml.GGML_TYPE_F16) if backend.rounds_operands else x for x in (k, v))
        fused = g.flash_attn_ext(q, *pair, _visibility(lowering, node, "f16"), scale, 0.0, 0.0)
        ggml.ggml_flash_attn_ext_set_prec(fused, ggml.GGML_PREC_F32)
        if backend.supports(fused):
            return g.reshape(fused, node.shape)

    scores = g.scale(lowering.product(node, g.cont(k), g.cont(q)), scale)
    if bias := _relative_bias(lowering, node):
        scores = g.add(scores, bias)
    if mask := lowering.operand(node, "mask"):
        # A query with every key at -inf would give NaN, and the next layer would spread it.
        scores = g.clamp(g.add(scores, mask), -1e30, 1e30)
    weights = g.soft_max_ext(scores, _visibility(lowering, node, "f32"), 1.0, 0.0)
    mixed = lowering.product(node, g.cont(g.transpose(v)), weights)
    return g.reshape(g.cont(g.transposed(mixed, (0, 2, 1, 3))), node.shape)


def _heads(lowering: StockLowering, node: Node, name: str) -> Value:
    """A view of an operand as (batch, heads, time, head width)."""
    source, head_width = node.inputs[name], node.attrs["head_width"]
    (slots, length, width), packing = source.shape, packing_of(source)
    value, stride, offset = lowering.columns(source)
    if packing.clips_per_slot > 1:
        # Tuned kernels leave unused rows unwritten, and a mask does not cancel a NaN.
        def used_rows(batch: Batch) -> Ints:
            return np.arange(length).clip(max=int(packing.lengths(batch).sum()) - 1)

        value = lowering.take(value, stride, feed(used_rows, (length,), "i32"))
    shape = (slots, length, width // head_width, head_width)
    view = lowering.g.view(value, shape, (length * stride, stride, head_width), offset)
    return lowering.g.transposed(view, (0, 2, 1, 3))


def _visibility(lowering: StockLowering, node: Node, dtype: str) -> Value | None:
    """What to add to the scores so that a query sees only its own clip and, if causal, its past."""
    queries, keys, causal = packing_of(node), packing_of(node.inputs["k"]), node.attrs["causal"]
    if keys.is_full and not causal:
        return None

    def fill(batch: Batch) -> NDArray[Any]:
        # Unused queries see every key: a row of nothing but -inf would give NaN.
        mask = np.zeros((queries.rows, keys.capacity), np.float16)
        for rows, seen in zip(queries.spans(batch), keys.spans(batch), strict=True):
            first = seen.start % keys.capacity
            end = first + seen.stop - seen.start
            mask[rows, :first] = mask[rows, end:] = -np.inf
            if causal:
                own_keys = np.arange(end - (rows.stop - rows.start), end)
                mask[rows][np.arange(keys.capacity) > own_keys[:, None]] = -np.inf
        return mask

    shape = (keys.slots, 1, queries.capacity, keys.capacity)
    return lowering.shared_feed((queries, keys, causal, dtype), fill, shape, dtype)


def _relative_bias(lowering: StockLowering, node: Node) -> Value | None:
    if not (biases := node.inputs.get("biases")):
        return None
    g, queries, keys = lowering.g, packing_of(node), packing_of(node.inputs["k"])
    (heads, distances), slots = biases.shape, keys.slots

    def places(batch: Batch) -> Ints:
        apart = keys.positions(batch).reshape(slots, 1, -1) - queries.positions(batch).reshape(
            slots, -1, 1
        )
        return (apart + distances // 2).clip(0, distances - 1)

    def ungated() -> Value:
        table = lowering.value(derived(np.transpose, (distances, heads), [biases]))
        rows = lowering.take(table, heads, feed(places, (queries.rows * keys.capacity,), "i32"))
        rows = g.reshape(rows, (slots, queries.capacity, keys.capacity, heads))
        return g.cont(g.transposed(rows, (0, 3, 1, 2)))

    gates = g.reshape(
        g.cont(g.transpose(lowering.operand(node, "gates"))), (slots, heads, queries.capacity, 1)
    )
    return g.mul(lowering.shared((biases.weight_key, queries, keys), ungated), gates)

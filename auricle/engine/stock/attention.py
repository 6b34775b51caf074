"""Attention in stock ggml ops: fused where the device allows, else as two products."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ggml
import numpy as np
from numpy.typing import NDArray

from ...aliases import Ints
from ..devices.context import Value
from ..graph.node import Node, derived, feed, packing_of
from ..graph.packing import Batch, Packing
from .base import Lowering
from .products import product, splits


def is_plain_attention(node: Node) -> bool:
    """Whether a query's keys follow from its own clip and position alone, as tuned kernels need."""
    is_self_attention = packing_of(node.inputs["k"]).narrowed() == packing_of(node).narrowed()
    return "mask" not in node.inputs and (is_self_attention or not node.attrs["causal"])


def lower(lowering: Lowering, node: Node) -> Value:
    g, backend, scale = lowering.g, lowering.backend, node.attrs["scale"]
    q, k, v = (_heads(lowering, node, name) for name in "qkv")
    # The fused op takes its mask in f16, which is exact only for 0 and -inf.
    adds_to_scores = node.inputs.keys() & {"mask", "biases", "by_distance"}
    is_plain = not adds_to_scores and not splits(lowering, node)
    if is_plain and backend.fuses_attention(node.attrs["head_width"], node.shape[1]):
        pair = (g.cast(x, ggml.GGML_TYPE_F16) if backend.rounds_operands else x for x in (k, v))
        fused = g.flash_attn_ext(q, *pair, _visibility(lowering, node, "f16"), scale, 0.0, 0.0)
        ggml.ggml_flash_attn_ext_set_prec(fused, ggml.GGML_PREC_F32)
        if backend.supports(fused):
            return g.reshape(fused, node.shape)

    scores = product(lowering, node, g.cont(k), g.cont(q))
    if relative := _scores_of_relative_keys(lowering, node):
        scores = g.add(scores, relative)
    scores = g.scale(scores, scale)
    if bias := _relative_bias(lowering, node):
        scores = g.add(scores, bias)
    if mask := lowering.operand(node, "mask"):
        # A query with every key at -inf would give NaN, and the next layer would spread it.
        scores = g.clamp(g.add(scores, mask), -1e30, 1e30)
    weights = g.soft_max_ext(scores, _visibility(lowering, node, "f32"), 1.0, 0.0)
    mixed = product(lowering, node, g.cont(g.transpose(v)), weights)
    return g.reshape(g.cont(g.transposed(mixed, (0, 2, 1, 3))), node.shape)


def _heads(lowering: Lowering, node: Node, name: str) -> Value:
    """A view of an operand as (batch, heads, time, head width)."""
    x, head_width = node.inputs[name], node.attrs["head_width"]
    (slots, length, width), packing = x.shape, packing_of(x)
    value, stride, offset = lowering.columns(x)
    if packing.clips_per_slot > 1:
        # Tuned kernels leave unused rows unwritten, and a mask does not cancel a NaN.
        value = lowering.take(value, stride, feed(_used_rows, (length,), "i32", packing))
    shape = (slots, length, width // head_width, head_width)
    view = lowering.g.view(value, shape, (length * stride, stride, head_width), offset)
    return lowering.g.transposed(view, (0, 2, 1, 3))


def _visibility(lowering: Lowering, node: Node, dtype: str) -> Value | None:
    queries, keys, causal = packing_of(node), packing_of(node.inputs["k"]), node.attrs["causal"]
    if keys.fills_its_slots and not causal:
        return None
    shape = (keys.slots, 1, queries.capacity, keys.capacity)
    return lowering.value(feed(_mask, shape, dtype, queries, keys, causal))


def _relative_bias(lowering: Lowering, node: Node) -> Value | None:
    if not (biases := node.inputs.get("biases")):
        return None
    g, queries, keys = lowering.g, packing_of(node), packing_of(node.inputs["k"])
    (heads, distances), slots = biases.shape, keys.slots

    def ungated() -> Value:
        table = lowering.value(derived(np.transpose, (distances, heads), [biases]))
        return _looked_up(lowering, node, table, _distances, distances, distances // 2)

    gates = g.reshape(
        g.cont(g.transpose(lowering.operand(node, "gates"))), (slots, heads, queries.capacity, 1)
    )
    return g.mul(lowering.shared((biases.key, queries, keys), ungated), gates)


def _scores_of_relative_keys(lowering: Lowering, node: Node) -> Value | None:
    if not (by_distance := node.inputs.get("by_distance")):
        return None
    table = lowering.g.cont(lowering.g.transpose(lowering.value(by_distance)))
    return _looked_up(
        lowering, node, table, _own_distances, by_distance.shape[-1], node.attrs["behind"]
    )


def _looked_up(
    lowering: Lowering, node: Node, table: Value, choose: Callable[..., Ints], *arguments: int
) -> Value:
    """(batch, heads, queries, keys), from a table whose rows hold a value for each head."""
    queries, keys, heads = packing_of(node), packing_of(node.inputs["k"]), table.contents.ne[0]
    places = feed(choose, (queries.rows * keys.capacity,), "i32", queries, keys, *arguments)
    shape = (keys.slots, queries.capacity, keys.capacity, heads)
    rows = lowering.g.reshape(lowering.take(table, heads, places), shape)
    return lowering.g.cont(lowering.g.transposed(rows, (0, 3, 1, 2)))


def _used_rows(packing: Packing, batch: Batch) -> Ints:
    return np.arange(packing.capacity).clip(max=max(int(packing.lengths(batch).sum()) - 1, 0))


def _mask(queries: Packing, keys: Packing, causal: bool, batch: Batch) -> NDArray[Any]:
    """What to add to the scores so that a query sees only its own clip and, if causal, its past."""
    # Unused queries see every key: a row of nothing but -inf would give NaN.
    mask = np.zeros((queries.rows, keys.capacity), np.float16)
    # A clip's last query goes with its last key, whether or not that query is kept.
    extra_keys = keys.lengths(batch) - queries.whole_lengths(batch)
    own_keys = queries.positions(batch) + queries.per_row(batch, extra_keys)
    for rows, seen in zip(queries.spans(batch), keys.spans(batch), strict=True):
        first, count = seen.start % keys.capacity, seen.stop - seen.start
        mask[rows, :first] = mask[rows, first + count :] = -np.inf
        if causal:
            mask[rows, first : first + count][np.arange(count) > own_keys[rows, None]] = -np.inf
    return mask


def _distances(queries: Packing, keys: Packing, distances: int, behind: int, batch: Batch) -> Ints:
    """For each query and key, its place in a row of biases."""
    key_positions = keys.positions(batch).reshape(keys.slots, 1, -1)
    apart = key_positions - queries.positions(batch).reshape(keys.slots, -1, 1)
    return (apart + behind).clip(0, distances - 1)


def _own_distances(
    queries: Packing, keys: Packing, distances: int, behind: int, batch: Batch
) -> Ints:
    """The same, where each query has a row of its own."""
    rows = np.arange(queries.rows).reshape(keys.slots, -1, 1)
    # Tuned kernels leave unused rows unwritten.
    used: Ints = rows.clip(max=max(max(span.stop for span in queries.spans(batch)) - 1, 0))
    return used * distances + _distances(queries, keys, distances, behind, batch)

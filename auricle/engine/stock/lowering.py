"""Lowers every op to stock ggml ops. Nothing here assumes host memory, so it serves any device.

Each method is named after its op, and returns a contiguous tensor of the node's shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import ggml
import numpy as np
from numpy.typing import NDArray

from ..devices.context import Context, Piece, Value, download, upload
from ..graph.node import Node, Shape, feed
from ..graph.ops import packing_of
from ..graph.packing import Batch, Ints, Packing, Taps
from ..graph.precision import needs_split_operands
from ..runtime.weights import WeightStore
from . import attention as stock_attention

if TYPE_CHECKING:
    from ..devices.backend import Backend

# Brings the part of a value that f16 loses back up among f16's normal numbers.
_LOW_PART_SCALE = 2048.0


class StockLowering:
    def __init__(self, backend: Backend, weights: WeightStore, context: Context) -> None:
        self.backend = backend
        self.weights = weights
        self.g = context
        self.feeds: list[tuple[Node, Value]] = []
        self._values: dict[Node, Value] = {}
        self._shared: dict[Hashable, Value] = {}
        self._parts: list[Context] = []

    def prepare(self, outputs: Sequence[Node]) -> list[Node]:
        """The graph to lower, given the fused one."""
        return list(outputs)

    def value(self, node: Node) -> Value:
        if node.is_weight:
            return self.weights.plain(node)
        if node not in self._values:
            self._values[node] = self.lower(node)
        return self._values[node]

    def lower(self, node: Node) -> Value:
        return getattr(self, f"lower_{node.op}")(node)

    def supports(self, value: Value) -> bool:
        return self.backend.supports(value)

    def operand(self, node: Node, name: str) -> Value | None:
        return self.value(node.inputs[name]) if name in node.inputs else None

    def shared(self, key: Hashable, build: Callable[[], Value]) -> Value:
        """A value that every block needs, made once."""
        if key not in self._shared:
            self._shared[key] = build()
        return self._shared[key]

    def shared_feed(
        self, key: Hashable, fill: Callable[[Batch], NDArray[Any]], shape: Shape, dtype: str
    ) -> Value:
        return self.shared(key, lambda: self.value(feed(fill, shape, dtype)))

    def bounds(self, node: Node) -> Value:
        """For clips that lie end to end: their count, the start of each, and their end."""
        packing = packing_of(node)

        def fill(batch: Batch) -> Ints:
            lengths = packing.lengths(batch)
            return np.concatenate([[len(lengths), 0], np.cumsum(lengths)])

        return self.shared_feed(("bounds", packing), fill, (packing.max_clips + 2,), "i32")

    def positions(self, node: Node) -> Value:
        packing = packing_of(node)
        return self.shared_feed(("positions", packing), packing.positions, (packing.rows,), "i32")

    def bind(self) -> int:
        """Called once the graph has its memory. Returns the bytes of any more that it takes."""
        return 0

    def program(self, graph: Any, nodes: range) -> Callable[[], None]:
        """What starts these nodes of the bound graph. `wait` and `read` await their end."""
        if len(nodes) < ggml.ggml_graph_n_nodes(graph):
            self._parts.append(Context(0, ggml.ggml_graph_overhead_custom(len(nodes), False)))
            whole, graph = graph, self._parts[-1].new_graph_custom(len(nodes), False)
            for index in nodes:
                ggml.ggml_graph_add_node(graph, ggml.ggml_graph_node(whole, index))
        return partial(self.backend.compute, graph)

    def wait(self) -> None:
        pass

    def write(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            upload(*piece)

    def read(self, pieces: Iterable[Piece]) -> None:
        for piece in pieces:
            download(*piece)

    def free(self) -> None:
        while self._parts:
            self._parts.pop().free()

    def lower_input(self, node: Node) -> Value:
        value = self.g.leaf(node.shape)
        ggml.ggml_set_input(value)
        return value

    def lower_feed(self, node: Node) -> Value:
        value = self.g.leaf(node.shape, node.attrs["dtype"])
        ggml.ggml_set_input(value)
        # As an output it outlives a run, so it is uploaded only when the lengths change.
        ggml.ggml_set_output(value)
        self.feeds.append((node, value))
        return value

    def lower_add(self, node: Node) -> Value:
        return self.g.add(self.operand(node, "a"), self.operand(node, "b"))

    def lower_multiply(self, node: Node) -> Value:
        return self.g.mul(self.operand(node, "a"), self.operand(node, "b"))

    def lower_affine(self, node: Node) -> Value:
        return self.g.scale_bias(self.operand(node, "x"), node.attrs["scale"], node.attrs["shift"])

    def lower_gelu(self, node: Node) -> Value:
        return self._finish(node, self.operand(node, "x"))

    def lower_sigmoid(self, node: Node) -> Value:
        return self.g.sigmoid(self.operand(node, "x"))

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
        return self.product(node, columns, self.operand(node, "a"))

    def lower_linear(self, node: Node) -> Value:
        rows = (math.prod(node.shape[:-1]), node.inputs["x"].shape[-1])
        x = self.g.reshape(self._normalised_input(node), rows)
        return self._finish_product(node, self.product(node, self._matrix(node), x))

    def lower_conv1d(self, node: Node) -> Value:
        """Gathers each output's taps into one row. ggml's own conv_1d is wrong for batches."""
        g, taps, groups = self.g, node.attrs["taps"], node.attrs["groups"]
        source, target = packing_of(node.inputs["x"]), packing_of(node)
        channels, depth = node.inputs["x"].shape[-1] // groups, node.inputs["weight"].shape[1]

        def tap_rows(batch: Batch) -> Ints:
            rows, _ = _tap_rows(taps, source, target, batch)
            return np.stack([rows * groups + group for group in range(groups)])

        index = feed(tap_rows, (groups * target.rows * taps.count,), "i32")
        x = self.take(self.operand(node, "x"), channels, index)
        if taps.left_padding or taps.right_padding:
            shape = (target.rows, taps.count, 1)
            inside = feed(lambda batch: _tap_rows(taps, source, target, batch)[1], shape)
            x = g.mul(g.reshape(x, (groups, *shape[:2], channels)), self.value(inside))
        matrix = g.reshape(self._matrix(node), (groups, node.shape[-1] // groups, depth))
        product = self.product(node, matrix, g.reshape(x, (groups, target.rows, depth)))
        if groups > 1:
            product = g.cont(g.transposed(product, (1, 0, 2)))
        return self._finish_product(node, product)

    def lower_attention(self, node: Node) -> Value:
        return stock_attention.lower(self, node)

    def lower_time_norm(self, node: Node) -> Value:
        g, packing = self.g, packing_of(node)

        def shares(batch: Batch) -> NDArray[Any]:
            return packing.per_row(batch, 1 / packing.lengths(batch))

        # A mean over a clip is a sum over its slot, in which unused rows weigh nothing.
        weights = self.value(feed(shares, (packing.slots, 1, packing.capacity)))
        x = g.cont(g.transpose(self.operand(node, "x")))
        x = g.sub(x, g.sum_rows(g.mul(x, weights)))
        variance = g.sum_rows(g.mul(g.mul(x, weights), x))
        x = g.div(x, g.sqrt(g.scale_bias(variance, 1.0, node.attrs["eps"])))
        return self._finish(node, self._scaled_and_shifted(node, g.cont(g.transpose(x))))

    def columns(self, node: Node) -> tuple[Value, int, int]:
        """A tensor that holds the node's rows, their stride and their offset, without a copy."""
        if node.op == "slice" and node.attrs["axis"] == len(node.shape) - 1:
            picked, source = node.attrs["picked"], node.inputs["x"]
            # Device kernels read rows in aligned groups of four floats.
            if picked.step == 1 and picked.start % 4 == source.shape[-1] % 4 == 0:
                return self.value(source), source.shape[-1], picked.start
        return self.value(node), node.shape[-1], 0

    def take(self, x: Value, width: int, rows: Node) -> Value:
        table = self.g.reshape(x, (ggml.ggml_nelements(x) // width, width))
        return self.g.get_rows(table, self.value(rows))

    def splits_products(self, node: Node) -> bool:
        return self.backend.rounds_operands and needs_split_operands(node, self.backend.precision)

    def operand_dtype(self, node: Node) -> str:
        # The CPU stays in float32: with f16 weights it rounds activations too, for no gain.
        return "f16" if self.backend.rounds_operands and not self.splits_products(node) else "f32"

    def _matrix(self, node: Node) -> Value:
        weight = node.inputs["weight"]
        if weight.is_weight:
            return self.weights.plain(weight, self.operand_dtype(node))
        return self.value(weight)

    def product(self, node: Node, matrix: Value, rows: Value) -> Value:
        if not self.splits_products(node):
            return self._device_product(matrix, rows)
        # Three products of parts that the device's rounding leaves alone keep 22 bits, not 11.
        (matrix_high, matrix_low), (high, low) = self._split(matrix), self._split(rows)
        small = self.g.add(
            self._device_product(matrix_high, low), self._device_product(matrix_low, high)
        )
        return self.g.add(
            self._device_product(matrix_high, high), self.g.scale(small, 1 / _LOW_PART_SCALE)
        )

    def _split(self, x: Value) -> tuple[Value, Value]:
        high = self.g.cast(self.g.cast(x, ggml.GGML_TYPE_F16), ggml.GGML_TYPE_F32)
        return high, self.g.scale(self.g.sub(x, high), _LOW_PART_SCALE)

    def _device_product(self, matrix: Value, rows: Value) -> Value:
        product = self.g.mul_mat(matrix, rows)
        if not self.backend.sums_in_f32_unasked(matrix, rows):
            ggml.ggml_mul_mat_set_prec(product, ggml.GGML_PREC_F32)
        return product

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

    def _finish_product(self, node: Node, product: Value) -> Value:
        x = self.g.reshape(product, node.shape)
        bias = self.operand(node, "bias")
        return self._finish(node, self.g.add(x, bias) if bias else x)

    def _finish(self, node: Node, x: Value) -> Value:
        g = self.g
        if node.attrs.get("activation") == "gelu":
            x = g.gelu_erf(x)
        elif node.attrs.get("activation") == "gelu_tanh":
            # On the CPU ggml's own tanh GELU is a table of f16 values.
            slope = 2 * math.sqrt(2 / math.pi)
            x = g.mul(x, g.sigmoid(g.mul(x, g.scale_bias(g.sqr(x), 0.044715 * slope, slope))))
        residual = self.operand(node, "residual")
        return g.add(x, residual) if residual else x


def _tap_rows(
    taps: Taps, source: Packing, target: Packing, batch: Batch
) -> tuple[Ints, NDArray[np.bool_]]:
    """For each output row and tap: an input row of the same clip, and whether it is no padding."""
    first = target.positions(batch) * taps.stride - taps.left_padding
    times = first[:, None] + np.arange(taps.count) * taps.dilation
    last = target.per_row(batch, source.lengths(batch) - 1)[:, None]
    inside = np.clip(times, 0, last)
    return target.per_row(batch, source.starts(batch))[:, None] + inside, inside == times

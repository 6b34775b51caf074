"""Lowers the coarse ops to the tuned CPU kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import ggml
import numpy as np

from ...aliases import Shape
from ..devices.backend import Backend
from ..devices.context import Context, Value
from ..graph.node import Node, derived, feed, packing_of
from ..graph.op_table import is_depthwise
from ..graph.packing import Taps
from ..graph.sketching import landmark_positions, regression_starts
from ..passes.fusion import fold_filters
from ..stock.attention import is_plain_attention
from ..stock.base import Weights
from ..stock.mixed import MixedLowering
from .arguments import (
    LEVEL_BIASES,
    MAX_HEAD_WIDTH,
    NORMS,
    AttentionArgs,
    KernelCall,
    PredictionArgs,
    ProductArgs,
    RowsArgs,
    TimeNormArgs,
)
from .library import Kernels
from .team import Team

_CACHE_LINE = 64
# Stock ops on fewer values than this take about a millisecond on one thread.
_LITTLE_WORK = 1 << 22
_PRODUCTS = (ggml.GGML_OP_MUL_MAT, ggml.GGML_OP_FLASH_ATTN_EXT)


class _Pointer(NamedTuple):
    """An address, known only once the graph is allocated: a tensor's, plus so many floats."""

    value: Value | None
    offset: int = 0


class _Call(NamedTuple):
    function: ctypes.c_void_p
    args: Any
    pointers: dict[str, _Pointer]


class TunedLowering(MixedLowering[_Call]):
    def __init__(
        self,
        team: Team,
        kernels_for: Callable[[Node], Kernels],
        backend: Backend,
        weights: Weights,
        context: Context,
    ) -> None:
        super().__init__(backend, weights, context)
        self._team, self._kernels, self._kernels_for = team, team.kernels, kernels_for

    def prepare(self, outputs: Sequence[Node]) -> list[Node]:
        return fold_filters(outputs)

    def series(self, calls: Sequence[_Call]) -> Callable[[], None]:
        listed = [KernelCall(c.function, ctypes.addressof(c.args)) for c in calls]
        return partial(self._team.run, (KernelCall * len(calls))(*listed))

    def stock_series(self, graph: Any, nodes: range) -> Callable[[], None]:
        """Little work does not wake ggml's threads, which would then spin beside the team."""
        values = [ggml.ggml_graph_node(graph, index) for index in nodes]
        has_product = any(value.contents.op in _PRODUCTS for value in values)
        is_little = not has_product and sum(map(ggml.ggml_nelements, values)) < _LITTLE_WORK
        return partial(self.backend.compute, self.part_of(graph, nodes), alone=is_little)

    def bind(self) -> int:
        words = max((call.args.work.scratch_words for call in self.calls.values()), default=0)
        self._scratch = np.zeros(4 * words * self.backend.threads + _CACHE_LINE, np.uint8)
        for _, args, pointers in self.calls.values():
            args.work.scratch = self._scratch.ctypes.data + -self._scratch.ctypes.data % _CACHE_LINE
            for path, (value, offset) in pointers.items():
                *parents, name = path.split(".")
                address = value.contents.data + 4 * offset if value else None
                setattr(reduce(getattr, parents, args), name, address)
        return self._scratch.nbytes

    def free(self) -> None:
        vars(self).pop("_scratch", None)
        super().free()

    def lower_linear(self, node: Node) -> Value:
        return (
            self._product(node) if node.inputs["weight"].is_weight else super().lower_linear(node)
        )

    def lower_conv1d(self, node: Node) -> Value:
        return (
            self._product(node) if node.inputs["weight"].is_weight else super().lower_conv1d(node)
        )

    def lower_add(self, node: Node) -> Value:
        a, b = node.inputs["a"], node.inputs["b"]
        if a.shape != b.shape:
            return super().lower_add(node)
        return self._map_rows(node.extended({"x": a, "residual": b}))

    def lower_activation(self, node: Node) -> Value:
        if not self._kernels.has_activation(node.op):
            return super().lower_activation(node)
        return self._map_rows(node)

    def lower_glu(self, node: Node) -> Value:
        args, pointers = RowsArgs(width=node.shape[-1]), {"bounds": self._bounds(node)}
        return self._finishing_call("glu", node, args, pointers)

    def _map_rows(self, node: Node) -> Value:
        pointers = {
            "picked_rows": _Pointer(self.operand(node, "rows")),
            "bounds": self._bounds(node),
        }
        return self._finishing_call("map_rows", node, RowsArgs(width=node.shape[-1]), pointers)

    lower_norm = lower_take_rows = _map_rows

    def lower_time_norm(self, node: Node) -> Value:
        args, pointers = TimeNormArgs(width=node.shape[-1]), {"bounds": self._bounds(node)}
        if filters := node.inputs.get("weight"):
            args.taps, args.stride = node.attrs["taps"].count, node.attrs["taps"].stride
            pointers["filters"] = _Pointer(self._by_tap(filters))
            pointers["input_bounds"] = self._bounds(node.inputs["x"])
        return self._finishing_call("time_norm", node, args, pointers)

    def lower_attention(self, node: Node) -> Value:
        keys, head_width = node.inputs["k"], node.attrs["head_width"]
        if head_width > MAX_HEAD_WIDTH or not is_plain_attention(node):
            return super().lower_attention(node)
        (q, q_stride, q_at), (k, k_stride, k_at), (v, v_stride, v_at) = (
            self.columns(node.inputs[name]) for name in "qkv"
        )
        args = AttentionArgs(
            query_stride=q_stride,
            key_stride=k_stride,
            value_stride=v_stride,
            heads=node.shape[-1] // head_width,
            key_heads=keys.shape[-1] // head_width,
            head_width=head_width,
            scale=node.attrs["scale"],
            is_causal=node.attrs["causal"],
        )
        if by_distance := node.inputs.get("by_distance"):
            args.distances, args.behind = by_distance.shape[-1], node.attrs["behind"]
        kernels = self._kernels_for(node)
        args.work.scratch_words = kernels.attention_scratch_words(ctypes.byref(args))
        packing = packing_of(keys)
        words = kernels.packed_heads_words(ctypes.byref(args), packing.rows, packing.max_clips)

        # A kernel has no barrier, so the two phases are two calls.
        key_bounds = {"key_bounds": self._bounds(keys)}
        pointers = {"keys": _Pointer(k, k_at), "values": _Pointer(v, v_at), **key_bounds}
        packed = self._call(kernels.address("pack_heads"), (words,), args, pointers, "packed")
        pointers = {
            "queries": _Pointer(q, q_at),
            "query_bounds": self._bounds(node),
            "packed": _Pointer(packed),
            "by_distance": _Pointer(self.operand(node, "by_distance")),
            **key_bounds,
        }
        if biases := node.inputs.get("biases"):
            args.reach = biases.shape[1] // 2 + LEVEL_BIASES
            levelled = derived(
                _reversed_with_level_ends, (args.heads, 2 * args.reach + 1), [biases]
            )
            pointers["biases"] = _Pointer(self.value(levelled))
            pointers["gates"] = _Pointer(self.operand(node, "gates"))
        if biases or by_distance or args.is_causal:
            pointers["query_positions"] = _Pointer(self.positions(node))
        return self._call(kernels.address("attention"), node.shape, args, pointers, "output")

    def lower_predict_rows(self, node: Node) -> Value:
        kernels, landmarks = self._kernels_for(node), node.attrs["landmarks"]
        x, stride, offset = self.columns(node.inputs["x"])
        args = PredictionArgs(
            input_stride=stride,
            width=node.shape[-1],
            window=landmarks.window,
            landmarks=landmarks.count,
            unchanged=kernels.address("finish_unchanged"),
        )
        args.work.scratch_words = kernels.prediction_scratch_words(ctypes.byref(args))
        clips, given = packing_of(node).max_clips, ("i32", landmarks, packing_of(node.inputs["x"]))
        operands = {
            "mean": node.inputs["mean"],
            "regression": node.inputs["regression"],
            "positions": feed(landmark_positions, (clips, landmarks.count), *given),
            "regression_starts": feed(regression_starts, (clips,), *given),
        }
        pointers = {name: _Pointer(self.value(operand)) for name, operand in operands.items()}
        pointers |= {"input": _Pointer(x, offset), "bounds": self._bounds(node.inputs["x"])}
        return self._call(kernels.address("predict_rows"), node.shape, args, pointers, "output")

    def _product(self, node: Node) -> Value:
        x, taps = node.inputs["x"], node.attrs.get("taps", Taps())
        args = ProductArgs(
            input_width=x.shape[-1],
            output_width=node.shape[-1],
            taps=taps.count,
            stride=taps.stride,
            dilation=taps.dilation,
            left_padding=taps.left_padding,
            groups=node.attrs.get("groups", 1),
        )
        kernels, weight = self._kernels_for(node), node.inputs["weight"]
        if is_depthwise(node):
            kernel, panels = "depthwise", self._by_tap(weight)
            args.work.scratch_words = kernels.depthwise_scratch_words(ctypes.byref(args))
        else:
            kernel, panels = "product", self._panels(kernels, weight, args.groups)
            args.work.scratch_words = kernels.product_scratch_words(ctypes.byref(args))
        pointers = {
            "input_bounds": self._bounds(x),
            "output_bounds": self._bounds(node),
            "panels": _Pointer(panels),
            "bias": _Pointer(self.operand(node, "bias")),
        }
        return self._finishing_call(kernel, node, args, pointers)

    def _by_tap(self, filters: Node) -> Value:
        return self.value(derived(np.transpose, filters.shape[::-1], [filters]))

    def _panels(self, kernels: Kernels, weight: Node, groups: int) -> Value:
        rows, depth = weight.shape[0] // groups, weight.shape[1]
        words = kernels.matrix_words(rows, depth)

        def fill(panels: Value) -> None:
            for group, matrix in enumerate(self.weights.read(weight).reshape(groups, rows, depth)):
                target = panels.contents.data + 4 * group * words
                kernels.pack_matrix(matrix.ctypes.data, rows, depth, target)

        key = (weight.key, kernels.name, groups)
        return self.weights.stored(key, (groups, words), "i32", fill)

    def _bounds(self, node: Node) -> _Pointer:
        return _Pointer(self.bounds(node))

    def _finishing_call(
        self, kernel: str, node: Node, args: Any, pointers: dict[str, _Pointer]
    ) -> Value:
        """Calls a kernel that can normalise as it reads, and finish as it writes."""
        args.norm.kind = NORMS[node.attrs.get("norm")]
        args.norm.epsilon = node.attrs.get("eps", 0.0)
        activation = node.attrs.get("activation", "unchanged")
        args.finish.activation = self._kernels.address(f"finish_{activation}")
        for field, name in (
            ("input", "x"),
            ("norm.weight", "norm_weight"),
            ("norm.bias", "norm_bias"),
            ("finish.residual", "residual"),
        ):
            pointers[field] = _Pointer(self.operand(node, name))
        return self._call(
            self._kernels_for(node).address(kernel), node.shape, args, pointers, "finish.output"
        )

    def _call(
        self,
        function: ctypes.c_void_p,
        shape: Shape,
        args: Any,
        pointers: dict[str, _Pointer],
        output: str,
    ) -> Value:
        operands = [pointer.value for pointer in pointers.values() if pointer.value]
        result = self.g.custom(shape, "f32", operands)
        self.add_call(result, _Call(function, args, {**pointers, output: _Pointer(result)}))
        return result


def _reversed_with_level_ends(biases: Any) -> Any:
    return np.pad(biases[:, ::-1], [(0, 0), (LEVEL_BIASES, LEVEL_BIASES)], "edge")

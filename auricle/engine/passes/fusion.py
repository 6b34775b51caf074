"""Folds neighbouring ops into the coarse ones that a backend lowers, so modules can stay plain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph.node import Node, derived, in_order, rewrite, use_counts
from ..graph.op_table import OPS, op_node
from ..graph.packing import Taps


def merge_products(outputs: Sequence[Node]) -> list[Node]:
    """Turns linear layers that share an input, as Q, K and V do, into slices of one product."""
    sharing: dict[Node, list[Node]] = defaultdict(list)
    for node in in_order(outputs):
        if _is_mergeable(node):
            sharing[node.inputs["x"]].append(node)
    merged: dict[Node, Node] = {}

    def rule(node: Node, rebuilt: Node) -> Node:
        if not _is_mergeable(node) or len(group := sharing[node.inputs["x"]]) == 1:
            return rebuilt
        if group[0] not in merged:
            merged[group[0]] = _joined_product(rebuilt.inputs["x"], group)
        first = sum(other.shape[-1] for other in group[: group.index(node)])
        picked, axis = range(first, first + node.shape[-1]), len(node.shape) - 1
        return op_node("slice", node.shape, {"x": merged[group[0]]}, axis=axis, picked=picked)

    return rewrite(outputs, rule)


def _is_mergeable(node: Node) -> bool:
    return node.op == "linear" and all(
        x.is_weight for name, x in node.inputs.items() if name != "x"
    )


def _joined_product(x: Node, group: Sequence[Node]) -> Node:
    width = sum(node.shape[-1] for node in group)
    weights = [node.inputs["weight"] for node in group]
    biases = [
        node.inputs.get("bias") or derived(np.zeros, node.shape[-1:], [], node.shape[-1])
        for node in group
    ]
    inputs = {
        "x": x,
        "weight": derived(_join, (width, x.shape[-1]), weights),
        "bias": derived(_join, (width,), biases),
    }
    finer = tuple(dict.fromkeys(rule for node in group for rule in node.attrs.get("finer", ())))
    return op_node("linear", (*x.shape[:-1], width), inputs, finer=finer)


def _join(*parts: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(parts)


def fold(outputs: Sequence[Node], can_finish_with: Callable[[str], bool]) -> list[Node]:
    """Folds a norm, a scale, an activation or a sum into a neighbour that nothing else needs."""
    uses = use_counts(outputs)

    def rule(node: Node, rebuilt: Node) -> Node:
        def unfinished(name: str, *absent: str) -> Node | None:
            x = rebuilt.inputs[name]
            if x.is_leaf or uses[node.inputs[name]] > 1 or x.packing != node.packing:
                return None
            is_free = not (x.inputs.keys() | x.attrs.keys()) & {*absent}
            return x if OPS[x.op].finishes and is_free else None

        op = OPS[node.op]
        if op.normalises and (x := unfinished("x", "activation", "residual")) and x.op == "norm":
            return rebuilt.extended(x.inputs, **x.attrs)
        is_scale = node.op == "affine" and _scales_exactly(node)
        if is_scale and (x := unfinished("x", "activation", "residual")) and _is_mergeable(x):
            weights = {name: x.inputs[name] for name in x.inputs.keys() & {"weight", "bias"}}
            scale = node.attrs["scale"]
            return x.extended(
                {n: derived(np.multiply, w.shape, [w], scale) for n, w in weights.items()}
            )
        is_foldable = op.is_activation and can_finish_with(node.op)
        if is_foldable and (x := unfinished("x", "activation", "residual")):
            return x.extended(activation=node.op)
        if node.op == "add" and node.inputs["b"].shape == node.shape:
            for name, other in (("b", "a"), ("a", "b")):
                if x := unfinished(name, "residual"):
                    return x.extended({"residual": rebuilt.inputs[other]})
        return rebuilt

    return rewrite(outputs, rule)


def _scales_exactly(affine: Node) -> bool:
    """A modest power of two, as in a half step, changes no bit wherever it is applied."""
    return not affine.attrs["shift"] and affine.attrs["scale"] in (0.25, 0.5, 2, 4)


def fold_filters(outputs: Sequence[Node]) -> list[Node]:
    """Folds a plain convolution of one channel into the norm over time that follows it.

    The norm then has its `weight` and `taps`, and cancels its bias. It is for the CPU's kernel.
    """
    uses = use_counts(outputs)

    def rule(node: Node, rebuilt: Node) -> Node:
        conv = rebuilt.inputs.get("x")
        if node.op != "time_norm" or not conv or conv.op != "conv1d" or uses[node.inputs["x"]] > 1:
            return rebuilt
        x, weight, taps = conv.inputs["x"], conv.inputs["weight"], conv.attrs["taps"]
        is_plain = taps == Taps(taps.count, taps.stride) and x.shape[-1] == 1 and weight.is_weight
        if not is_plain or "activation" in conv.attrs or "residual" in conv.inputs:
            return rebuilt
        return rebuilt.extended({"x": x, "weight": weight}, taps=taps)

    return rewrite(outputs, rule)

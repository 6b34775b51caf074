"""Folds neighbouring ops into the coarse ones that a backend lowers, so modules can stay plain."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..graph.node import Node, derived, in_order, rewrite, use_counts

# Ops that can apply an activation, and then add a residual, as they write their result.
_FINISHING = ("linear", "conv1d", "norm", "time_norm", "take_rows")


def fuse(outputs: Sequence[Node]) -> list[Node]:
    return _fold(_merge_products(outputs))


def _merge_products(outputs: Sequence[Node]) -> list[Node]:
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
        attrs = {"axis": len(node.shape) - 1, "picked": range(first, first + node.shape[-1])}
        return Node("slice", node.shape, {"x": merged[group[0]]}, attrs, node.packing)

    return rewrite(outputs, rule)


def _is_mergeable(node: Node) -> bool:
    return node.op == "linear" and all(
        source.is_weight for name, source in node.inputs.items() if name != "x"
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
    return Node("linear", (*x.shape[:-1], width), inputs, packing=x.packing)


def _join(*parts: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate(parts)


def _fold(outputs: Sequence[Node]) -> list[Node]:
    """Folds a norm, a GELU or a sum into its neighbour, unless the value between is needed."""
    uses = use_counts(outputs)

    def rule(node: Node, rebuilt: Node) -> Node:
        def unfinished(name: str, *absent: str) -> Node | None:
            source = rebuilt.inputs[name]
            taken = source.inputs.keys() | source.attrs.keys()
            is_private = uses[node.inputs[name]] == 1
            return (
                source if is_private and source.op in _FINISHING and not taken & {*absent} else None
            )

        if node.op == "linear":
            source = unfinished("x", "activation", "residual")
            if source and source.op == "norm":
                return rebuilt.extended(source.inputs, **source.attrs)
        if node.op == "gelu" and (source := unfinished("x", "activation", "residual")):
            return source.extended(**node.attrs)
        if node.op == "add" and node.inputs["b"].shape == node.shape:
            for name, other in (("b", "a"), ("a", "b")):
                if source := unfinished(name, "residual"):
                    return source.extended({"residual": rebuilt.inputs[other]})
        return rebuilt

    return rewrite(outputs, rule)

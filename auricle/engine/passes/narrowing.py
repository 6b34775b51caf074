"""Confines work to the kept rows of each clip, wherever no later op needs the others.

In a transformer that is all of the deepest block, apart from its keys and values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from ..graph.node import Node, feed, in_order, rewrite
from ..graph.ops import packing_of
from ..graph.packing import Batch, Ints, Packing

_ROW_BY_ROW = ("linear", "norm", "gelu", "sigmoid", "softmax", "affine", "add", "multiply")


def narrow(outputs: Sequence[Node]) -> list[Node]:
    """The kept rows of these outputs, which share one packing."""
    whole = packing_of(outputs[0])
    kept = whole.narrowed()

    def row_by_row_inputs(node: Node) -> list[str]:
        names = [name for name, source in node.inputs.items() if source.packing is whole]
        if node.op == "attention":
            return [name for name in names if name not in ("k", "v")]
        return names if node.op in _ROW_BY_ROW else []

    needed_whole: set[Node] = set()
    for node in reversed(in_order(outputs)):
        passed_on = [] if node in needed_whole else row_by_row_inputs(node)
        if not passed_on:
            needed_whole.add(node)
        needed_whole.update(source for name, source in node.inputs.items() if name not in passed_on)

    rows = feed(lambda batch: _kept_rows(whole, kept, batch), (kept.rows,), "i32")

    @cache
    def kept_part(node: Node) -> Node:
        if node.packing is kept:
            return node
        return Node("take_rows", node.shape, {"x": node, "rows": rows}, packing=kept)

    def rule(node: Node, rebuilt: Node) -> Node:
        if node in needed_whole:
            return rebuilt
        inputs = {name: kept_part(rebuilt.inputs[name]) for name in row_by_row_inputs(node)}
        return replace(rebuilt.extended(inputs), packing=kept)

    return [kept_part(node) for node in rewrite(outputs, rule)]


def _kept_rows(whole: Packing, kept: Packing, batch: Batch) -> Ints:
    starts: Ints = kept.per_row(batch, whole.starts(batch))
    return starts + kept.positions(batch)

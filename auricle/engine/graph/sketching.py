"""Lets a few rows of a clip's padding, the landmarks, stand for all of it.

Such a clip holds its first rows and then the landmarks. Attention still sees a whole window: the
keys and values of the other rows are predicted from those of the landmarks.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from ...aliases import Ints
from .node import Node, feed, in_order, rewrite
from .op_table import op_node
from .ops import positions_in_clips
from .packing import Batch, Packing
from .tensor import Tensor, node_of


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Set k serves a clip with `starts[k]` rows of its own, and its `positions[k]` lie past those.

    A regression has a row for each position from a set's start to the end of the window, set after
    set. A clip that fills the window has no landmarks.
    """

    window: int
    starts: tuple[int, ...]
    positions: Ints

    @property
    def count(self) -> int:
        return int(self.positions.shape[1])

    @property
    def regression_rows(self) -> int:
        return sum(self.window - first for first in self.starts)

    def own_rows(self, rows: int) -> int:
        return rows if rows == self.window else rows - self.count

    def of_clip(self, rows: int) -> Ints:
        positions: Ints = self.positions[self._set(rows)]
        return positions

    def regression_start(self, rows: int) -> int:
        """Add a position to this for its row of a regression."""
        chosen = self._set(rows)
        return sum(self.window - first for first in self.starts[:chosen]) - self.starts[chosen]

    def _set(self, rows: int) -> int:
        return 0 if rows == self.window else self.starts.index(self.own_rows(rows))


# For an attention's number and "k" or "v": their mean at each position, and the regression.
Predictors = Callable[[int, str], tuple[Tensor, Tensor]]


def sketched(
    outputs: Sequence[Tensor], landmarks: Landmarks, predictors: Predictors
) -> list[Tensor]:
    """The outputs of a model that adds a table of positions, then attends within its clips."""
    attentions = count()

    def rule(node: Node, rebuilt: Node) -> Node:
        rows = node.inputs.get("rows")
        if rows and rows.attrs["function"] is positions_in_clips:
            moved = feed(_positions, rows.shape, "i32", landmarks, node.packing)
            return rebuilt.extended({"rows": moved})
        if node.op != "attention":
            return rebuilt
        number, given = next(attentions), rebuilt.inputs
        whole = {x: _predicted(given[x], landmarks, *predictors(number, x)) for x in "kv"}
        return rebuilt.extended(whole)

    return [Tensor(node) for node in rewrite([node_of(x) for x in outputs], rule)]


def attention_operands(outputs: Sequence[Tensor]) -> list[Tensor]:
    """The queries, keys and values of each attention that these outputs need."""
    nodes = in_order([node_of(x) for x in outputs])
    return [Tensor(node.inputs[x]) for node in nodes if node.op == "attention" for x in "qkv"]


def landmark_positions(landmarks: Landmarks, packing: Packing, batch: Batch) -> Ints:
    """(clips, landmarks)"""
    return np.stack([landmarks.of_clip(rows) for rows in packing.lengths(batch)])


def regression_starts(landmarks: Landmarks, packing: Packing, batch: Batch) -> Ints:
    return np.array([landmarks.regression_start(rows) for rows in packing.lengths(batch)])


def _predicted(x: Node, landmarks: Landmarks, mean: Tensor, regression: Tensor) -> Node:
    assert x.packing
    fitting = max(x.packing.capacity // (landmarks.starts[0] + landmarks.count), 1)
    packing = replace(
        x.packing,
        fixed_rows=landmarks.window,
        clips_per_slot=min(x.packing.clips_per_slot, fitting),
    )
    inputs = {"x": x, "mean": node_of(mean), "regression": node_of(regression)}
    shape = (packing.slots, packing.capacity, x.shape[-1])
    return op_node("predict_rows", shape, inputs, packing, landmarks=landmarks)


def _positions(landmarks: Landmarks, packing: Packing, batch: Batch) -> Ints:
    positions = packing.positions(batch)
    for span in packing.spans(batch):
        if (rows := span.stop - span.start) < landmarks.window:
            positions[span][-landmarks.count :] = landmarks.of_clip(rows)
    return positions

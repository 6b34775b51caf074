"""Runs a model on batches of clips of any lengths, through a few shared plans."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...errors import DeviceError
from ..graph.node import Node
from ..graph.ops import packing_of
from ..graph.packing import Batch, Clip, Packing
from ..graph.tensor import Tensor, node_of
from ..passes.narrowing import narrow
from .plan import Plan, Rows, Step
from .session import Session

Floats = NDArray[np.float32]

_CLIPS_END_TO_END = 128
_DEVICE_BATCH_WINDOWS = 16


class Forward(Hashable, Protocol):
    """Maps a packed input to outputs of one shape. Equal ones share their plans."""

    def __call__(self, x: Tensor) -> Sequence[Tensor]: ...


class _Layout(NamedTuple):
    slots: int
    capacity: int
    clips_per_slot: int
    is_full: bool


class ClipRunner:
    def __init__(self, session: Session, window_rows: int) -> None:
        self._session = session
        self._window_rows = window_rows
        # Tuned kernels skip unused rows, so clips lie end to end in a roomy plan. Stock ops compute
        # every row and want attention as a batch, so there each clip has a snug slot.
        self._end_to_end = bool(session.backend.kernels or session.backend.gpu)
        self._capacity = window_rows // 8
        self._batch_rows = window_rows * (1 if session.backend.is_cpu else _DEVICE_BATCH_WINDOWS)

    def fits(self, lengths: Sequence[int]) -> bool:
        """Whether clips of these lengths make one batch. A single clip always does."""
        if self._end_to_end:
            fitting = sum(lengths) <= self._batch_rows and len(lengths) <= _CLIPS_END_TO_END
        else:
            layout = self._layout(lengths)
            fitting = layout.slots * layout.capacity <= self._batch_rows
        return fitting or len(lengths) == 1

    def submit(self, forward: Forward, clips: Sequence[Clip]) -> Future[list[Floats]]:
        """For each clip, an array of shape (outputs, kept rows, channels)."""
        return self._session.submit(self._run, forward, clips)

    def build(self, forward: Forward, clips: Sequence[Clip]) -> list[tuple[Step, int]]:
        """Builds the plan for these clips. Returns its steps, and the operations in each."""
        plan, batch, _ = self._session.submit(self._prepare, forward, clips).result()
        return [(step, _operations(step.node, batch)) for step in plan.steps]

    def profile(self, forward: Forward, clips: Sequence[Clip]) -> list[float]:
        """The seconds that each step takes."""

        def timed_steps() -> list[float]:
            plan, batch, given = self._prepare(forward, clips)
            return plan.profile(given, batch)

        return self._session.submit(timed_steps).result()

    def _run(self, forward: Forward, clips: Sequence[Clip]) -> list[Floats]:
        try:
            return self._run_together(forward, clips)
        # Besides running out of memory, a device may decline an op whose tensors are too large.
        except DeviceError:
            if len(clips) == 1:
                raise
            half = len(clips) // 2
            longest = max(len(clip.values) for clip in clips)
            self._batch_rows = min(self._batch_rows, half * longest)
            self._capacity = 1
            return self._run(forward, clips[:half]) + self._run(forward, clips[half:])

    def _run_together(self, forward: Forward, clips: Sequence[Clip]) -> list[Floats]:
        plan, batch, given = self._prepare(forward, clips)
        results, wanted = [], []
        for span in packing_of(plan.outputs[0]).spans(batch):
            shape = (len(plan.outputs), span.stop - span.start, plan.outputs[0].shape[-1])
            results.append(np.empty(shape, np.float32))
            wanted += [Rows(output, into, span.start) for output, into in enumerate(results[-1])]
        plan.run(given, batch, wanted)
        return results

    def _prepare(self, forward: Forward, clips: Sequence[Clip]) -> tuple[Plan, Batch, list[Rows]]:
        batch = Batch(tuple(len(clip.values) for clip in clips), tuple(clip.keep for clip in clips))
        layout, channels = self._layout(batch.lengths), clips[0].values.shape[1]
        plan = self._session.plan((forward, layout), _tracer(forward, layout, channels))
        packing = packing_of(plan.inputs[0])
        placed = zip(clips, packing.spans(batch), strict=True)
        if self._end_to_end:
            return plan, batch, [Rows(0, clip.values, span.start) for clip, span in placed]
        values = np.zeros((packing.rows, channels), np.float32)
        for clip, span in placed:
            values[span] = clip.values
        return plan, batch, [Rows(0, values)]

    def _layout(self, lengths: Sequence[int]) -> _Layout:
        if self._end_to_end:
            # Spare rows cost nothing, so the roomiest plan so far serves every smaller batch.
            rows = sum(lengths)
            roomy = 1 << (rows - 1).bit_length()
            capacity = min(roomy, self._batch_rows) if rows <= self._batch_rows else roomy
            self._capacity = max(self._capacity, capacity)
            return _Layout(1, self._capacity, _CLIPS_END_TO_END, False)
        longest = max(lengths)
        capacity = max(
            longest, min(_bucket(longest, 4, self._window_rows // 64), self._window_rows)
        )
        slots = _bucket(len(lengths), 4, 1)
        return _Layout(slots, capacity, 1, sum(lengths) == slots * capacity)


def _operations(node: Node, batch: Batch) -> int:
    """The multiplications and additions of a node's matrix products."""
    if node.op not in ("linear", "conv1d", "attention"):
        return 0
    rows = packing_of(node).lengths(batch)
    if node.op == "attention":
        return 4 * int(rows @ packing_of(node.inputs["k"]).lengths(batch)) * node.shape[-1]
    return 2 * int(rows.sum()) * math.prod(node.inputs["weight"].shape)


def _bucket(size: int, steps_per_doubling: int, least_step: int) -> int:
    step = max((1 << size.bit_length() - 1) // steps_per_doubling, least_step, 1)
    return -(-size // step) * step


def _tracer(
    forward: Forward, layout: _Layout, channels: int
) -> Callable[[], tuple[list[Node], list[Node]]]:
    def trace() -> tuple[list[Node], list[Node]]:
        packing = Packing(lengths=lambda batch: np.array(batch.lengths), **layout._asdict())
        x = Node("input", (layout.slots, layout.capacity, channels), packing=packing)
        return [x], narrow([node_of(output) for output in forward(Tensor(x))])

    return trace

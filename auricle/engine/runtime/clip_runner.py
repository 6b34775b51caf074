"""Runs a module on batches of clips of any lengths, through a few shared plans."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import Future
from copy import copy
from functools import partial
from itertools import cycle
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...aliases import Floats
from ...errors import DeviceError
from ..devices.backend import TooLarge
from ..devices.execution import Execution
from ..graph.module import Module
from ..graph.node import Node, packing_of
from ..graph.op_table import OPS
from ..graph.packing import Batch, Clip, Packing
from ..graph.tensor import Tensor, node_of
from .packs import PackFolder
from .plan import Plan, Rows
from .session import Session
from .slots import Slots

# The most clips in one batch of the tuned kernels, which lay the clips end to end.
_MOST_CLIPS_END_TO_END = 128
_MOST_HELPERS, _CORES_PER_HELPER = 8, 8


class Forward(Hashable, Protocol):
    """A function from a batch of clips to outputs that all have one shape.

    The function is part of a plan's cache key, so functions that compare equal share their plans.
    """

    def __call__(self, x: Tensor) -> Sequence[Tensor]: ...


class StepCost(NamedTuple):
    op: str
    module: str
    operations: int


class ClipRunner:
    """Runs one module, with its weights on one device, on clips of any lengths.

    `window_rows` is the number of input frames in a full window, which sets the size of a batch.
    `packs` is a folder that caches the weights in the layout that the CPU's kernels read.
    """

    def __init__(
        self,
        module: Module,
        weights: Mapping[str, ArrayLike],
        execution: Execution,
        window_rows: int,
        packs: PackFolder | None = None,
    ) -> None:
        self._session = session = Session(module, weights, execution, packs)
        self.device, self.threads = session.backend.name, session.backend.threads
        # `helpers` is how many extra threads may prepare clips. When the model runs on only a few
        # CPU cores, the caller's thread keeps up by itself.
        helpers = self.threads // _CORES_PER_HELPER if session.backend.is_cpu else self.threads
        self.helpers = min(helpers, _MOST_HELPERS)
        self.rounds_coarsely = session.backend.traits.rounds_operands
        self.peak_gops = session.lowerer.peak_gops
        # Tuned kernels skip unused frames, so clips lie end to end in one large plan. ggml's ops
        # compute every frame and need a batch axis for attention, so each clip gets a slot that is
        # only a little longer than the clip.
        self._end_to_end = session.lowerer.is_tuned
        self._size_plans_for(window_rows)

    def for_windows_of(self, rows: int) -> ClipRunner:
        """Returns a runner that shares the device and weights, for windows of `rows` frames."""
        other = copy(self)
        other._size_plans_for(rows)
        return other

    def _size_plans_for(self, window_rows: int) -> None:
        windows = self._session.backend.traits.batch_windows
        self._window_rows, self._batch_rows = window_rows, window_rows * windows
        self._capacity = window_rows // 8

    def fits(self, lengths: Sequence[int]) -> bool:
        """Tells whether clips of these lengths can be submitted at once. One clip always can."""
        if self._end_to_end:
            fitting = sum(lengths) <= self._batch_rows and len(lengths) <= _MOST_CLIPS_END_TO_END
        else:
            fitting = self._slots.can_wait(lengths)
        return fitting or len(lengths) == 1

    def submit(self, forward: Forward, clips: Sequence[Clip]) -> Future[list[Floats]]:
        """Queues clips. The future gives an array (outputs, kept frames, ...) for each clip."""
        return self._session.submit(self._run, forward, clips)

    def build(self, forward: Forward, clips: Sequence[Clip]) -> list[StepCost]:
        """Builds the plan for these clips, and lists its steps."""
        plan, batch, _ = self._session.submit(self._prepare, forward, clips).result()
        return [
            StepCost(node.op, module, OPS[node.op].cost(node, batch))
            for node, module, _ in plan.steps
        ]

    def profile(self, forward: Forward, clips: Sequence[Clip]) -> list[float]:
        """Runs the plan for these clips, and returns the seconds that each step took."""

        def timed_steps() -> list[float]:
            plan, batch, inputs = self._prepare(forward, clips)
            return plan.profile(inputs, batch)

        return self._session.submit(timed_steps).result()

    def drop_plans(self) -> None:
        self._session.drop_plans()

    def close(self) -> None:
        self._session.close()

    def _run(self, forward: Forward, clips: Sequence[Clip]) -> list[Floats]:
        lengths = [len(clip.values) for clip in clips]
        results: dict[int, Floats] = {}
        waiting, clip_limit = list(range(len(clips))), len(clips)
        if not self._end_to_end:
            waiting.sort(key=lambda place: -lengths[place])
        while waiting:
            taken = waiting[:clip_limit]
            if not self._end_to_end:
                taken = taken[: self._slots.next_count([lengths[place] for place in taken])]
            try:
                outputs = self._run_together(forward, [clips[place] for place in taken])
            # The device ran out of memory or refused a large tensor, so retry with fewer clips.
            except DeviceError as error:
                if len(taken) == 1:
                    raise
                # `TooLarge` says what fraction of the batch would fit.
                share = error.share if isinstance(error, TooLarge) else 0.5
                clip_limit = max(int(len(taken) * share), 1)
                longest = max(lengths[place] for place in taken)
                # Keep later batches this small too, and stop reusing the plan that was too large.
                self._batch_rows, self._capacity = min(self._batch_rows, clip_limit * longest), 1
            else:
                results.update(zip(taken, outputs, strict=True))
                del waiting[: len(taken)]
        return [results[place] for place in range(len(clips))]

    def _run_together(self, forward: Forward, clips: Sequence[Clip]) -> list[Floats]:
        plan, batch, inputs = self._prepare(forward, clips)
        results, wanted = [], []
        for span in packing_of(plan.outputs[0]).spans(batch):
            shape = (len(plan.outputs), span.stop - span.start, *plan.outputs[0].shape[2:])
            results.append(np.empty(shape, np.float32))
            wanted += [Rows(output, into, span.start) for output, into in enumerate(results[-1])]
        plan.run(inputs, batch, wanted)
        return results

    def _prepare(self, forward: Forward, clips: Sequence[Clip]) -> tuple[Plan, Batch, list[Rows]]:
        batch = Batch(tuple(len(clip.values) for clip in clips), tuple(clip.keep for clip in clips))
        packing, channels = self._packing(batch.lengths), clips[0].values.shape[1]
        trace = partial(trace_clips, forward, packing, channels)
        plan = self._session.plan((forward, packing, channels), trace)
        if self._end_to_end:
            placed = zip(clips, packing.spans(batch), strict=True)
            return plan, batch, [Rows(0, clip.values, span.start) for clip, span in placed]
        # Pad with the clip's last frame. Zeros could turn into NaNs, which no mask would remove.
        values = np.empty((packing.slots, packing.capacity, channels), np.float32)
        for slot, clip in zip(values, cycle(clips)):
            slot[: len(clip.values)], slot[len(clip.values) :] = clip.values, clip.values[-1]
        return plan, batch, [Rows(0, values)]

    def _packing(self, lengths: Sequence[int]) -> Packing:
        if self._end_to_end:
            # Unused frames take no time, so the largest plan so far serves every smaller batch.
            rows = sum(lengths)
            power_of_two = 1 << (rows - 1).bit_length()
            capacity = (
                min(power_of_two, self._batch_rows) if rows <= self._batch_rows else power_of_two
            )
            self._capacity = max(self._capacity, capacity)
            return Packing(1, self._capacity, _MOST_CLIPS_END_TO_END)
        return self._slots.packing(lengths)

    @property
    def _slots(self) -> Slots:
        return Slots(self._window_rows, self._batch_rows)


def trace_clips(forward: Forward, packing: Packing, channels: int) -> tuple[list[Node], list[Node]]:
    """Traces `forward` on a batch of clips, and returns the graph's inputs and outputs."""
    x = Node("input", (packing.slots, packing.capacity, channels), packing=packing)
    outputs = [node_of(output) for output in forward(Tensor(x))]
    if len({(node.shape, node.packing) for node in outputs}) != 1 or not outputs[0].packing:
        shapes = [node.shape for node in outputs]
        raise ValueError(f"outputs must come from the clips and have one shape, got {shapes}")
    return [x], outputs

"""How clips of different lengths lie along a tensor's rows.

A packed tensor has the shape (slots, capacity, channels), like an ordinary batch. With one slot,
the clips lie end to end in it; with several, each clip starts its own. Only the capacity is fixed
in a plan: the lengths arrive with each run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
_Length = TypeVar("_Length", int, Ints)


@dataclass(frozen=True)
class Clip:
    """One clip's input, (rows, channels), and which rows of the model's output are wanted."""

    values: NDArray[np.float32]
    keep: range


@dataclass(frozen=True)
class Batch:
    """All that a plan needs to know about one run's clips, apart from their values."""

    lengths: tuple[int, ...] = ()
    keep: tuple[range, ...] = ()


@dataclass(frozen=True)
class Taps:
    """Which input rows a convolution reads for each output row."""

    count: int = 1
    stride: int = 1
    dilation: int = 1
    left_padding: int = 0
    right_padding: int = 0

    @property
    def surplus(self) -> int:
        reach = self.dilation * (self.count - 1) + 1
        return self.left_padding + self.right_padding - reach + self.stride

    def output_length(self, length: _Length) -> _Length:
        return (length + self.surplus) // self.stride


@dataclass(frozen=True, eq=False)
class Packing:
    slots: int
    capacity: int
    lengths: Callable[[Batch], Ints]
    clips_per_slot: int = 1
    is_full: bool = False  # every slot holds one clip that fills it
    is_narrowed: bool = False  # holds only the kept rows of each clip

    @staticmethod
    def dense(slots: int, length: int) -> Packing:
        return Packing(slots, length, lambda batch: np.full(slots, length), is_full=True)

    @property
    def rows(self) -> int:
        return self.slots * self.capacity

    @property
    def max_clips(self) -> int:
        return self.slots * self.clips_per_slot

    def starts(self, batch: Batch) -> Ints:
        lengths = self.lengths(batch)
        if self.slots == 1:
            return np.cumsum(lengths) - lengths
        return np.arange(len(lengths)) * self.capacity

    def spans(self, batch: Batch) -> Iterator[slice]:
        for start, length in zip(self.starts(batch), self.lengths(batch), strict=True):
            yield slice(int(start), int(start + length))

    def per_row(self, batch: Batch, per_clip: NDArray[Any]) -> NDArray[Any]:
        """Each row's entry in `per_clip`, or 0 for a row that no clip holds."""
        values = np.zeros(self.rows, per_clip.dtype)
        for span, value in zip(self.spans(batch), per_clip, strict=True):
            values[span] = value
        return values

    def positions(self, batch: Batch) -> Ints:
        """Each row's place in its clip; 0 for a row that no clip holds."""
        positions = np.zeros(self.rows, np.int64)
        for clip, span in enumerate(self.spans(batch)):
            first = batch.keep[clip].start if self.is_narrowed else 0
            positions[span] = np.arange(first, first + span.stop - span.start)
        return positions

    def after(self, taps: Taps) -> Packing:
        """The packing of a convolution's output."""
        if taps.stride == 1 and taps.surplus == 0:
            return self
        surplus = max(taps.surplus, taps.surplus * self.clips_per_slot)
        return replace(
            self,
            capacity=(self.capacity + surplus) // taps.stride,
            lengths=lambda batch: taps.output_length(self.lengths(batch)),
        )

    def narrowed(self) -> Packing:
        return replace(
            self,
            lengths=lambda batch: np.array([len(rows) for rows in batch.keep]),
            is_full=False,
            is_narrowed=True,
        )

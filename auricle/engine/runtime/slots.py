"""How stock ops take clips: a slot each, in batches of like lengths, and in few enough shapes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ..graph.packing import Packing

# Clips are sorted among this many batches' worth.
_LOOK_AHEAD = 4
_CAPACITIES_PER_DOUBLING = 4
_COUNTS_PER_DOUBLING = 2


class Slots(NamedTuple):
    window_rows: int
    batch_rows: int

    def can_wait(self, lengths: Sequence[int]) -> bool:
        """Whether these are few enough to be sorted together. Like ones gain nothing by it."""
        capacity = self._capacity(max(lengths))
        if self._capacity(min(lengths)) == capacity:
            return len(lengths) <= self._most_slots(capacity)
        return sum(lengths) <= _LOOK_AHEAD * self.batch_rows

    def next_count(self, lengths: Sequence[int]) -> int:
        """How many make the next batch, of clips that come longest first.

        Shorter clips take any spare slots, and make up at least a window.
        """
        capacity = self._capacity(lengths[0])
        alike = sum(self._capacity(length) == capacity for length in lengths)
        wanted = _rounded_up(max(alike, self.window_rows // capacity), _COUNTS_PER_DOUBLING)
        return min(wanted, self._most_slots(capacity), len(lengths))

    def packing(self, lengths: Sequence[int]) -> Packing:
        capacity = self._capacity(max(lengths))
        slots = _rounded_up(len(lengths), _COUNTS_PER_DOUBLING)
        return Packing(slots, capacity, is_full=sum(lengths) == slots * capacity)

    def _capacity(self, length: int) -> int:
        rounded = _rounded_up(length, _CAPACITIES_PER_DOUBLING, self.window_rows // 64)
        return max(length, min(rounded, self.window_rows))

    def _most_slots(self, capacity: int) -> int:
        room = max(self.batch_rows // capacity, 1)
        return room - room % _step(room, _COUNTS_PER_DOUBLING)


def _step(size: int, per_doubling: int) -> int:
    return max((1 << size.bit_length() - 1) // per_doubling, 1)


def _rounded_up(size: int, per_doubling: int, least_step: int = 1) -> int:
    return size + -size % max(_step(size, per_doubling), least_step)

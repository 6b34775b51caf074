"""Keeps decoded audio in step with its timestamps, by filling gaps, and warns where it cannot."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ..recording import BLOCK_FRAMES, MAX_CLAIMED_HOURS, Block, note

# Timestamps jitter, so a shift counts only if it lasts for this many blocks.
_NEIGHBOURS = 16
# A sudden jump in the timestamps counts as a gap if it is longer than this.
_LEAST_GAP_SECONDS = 0.015
# A gradual drift, a jump back, or a delay of the sound after the picture is ignored up to this.
TOLERATED_SECONDS = 0.1
_LONGEST_GAP_SECONDS = 3600


def on_timeline(
    name: str, stamped: Iterable[tuple[float | None, Block]], on_gap: Callable[[], None]
) -> Iterator[Block]:
    """Yields the blocks, with silence wherever their timestamps leave a gap.

    `stamped` gives each block with its timestamp in seconds, or with None if it has none.
    The first block is placed at time 0. `on_gap` is called before each gap is filled.
    """
    timeline, seconds, lag = _Timeline(name, on_gap), 0.0, None
    for time, block in stamped:
        lag = time - seconds if time is not None else lag
        seconds += block.seconds
        timeline.ahead.append((lag, block))
        if len(timeline.ahead) > _NEIGHBOURS:
            yield from timeline.release()
    while timeline.ahead:
        yield from timeline.release()


class _Timeline:
    """A short queue of blocks, which looks ahead to tell real gaps from jitter.

    A block's lag is its timestamp minus the total length of the blocks before it. A gap shows as a
    lasting rise in the lag. `_allowed_for` is the lag that has been dealt with so far. `ahead`
    holds the blocks not yet yielded, and `_behind` holds the lags of the latest yielded blocks.
    """

    def __init__(self, name: str, on_gap: Callable[[], None]) -> None:
        self._name, self._on_gap, self._noted_kinds = name, on_gap, set[str]()
        self.ahead: deque[tuple[float | None, Block]] = deque()
        self._behind: deque[float] = deque(maxlen=_NEIGHBOURS)
        self._seconds = self._allowed_for = 0.0

    def release(self) -> Iterator[Block]:
        """Yields the oldest block in the queue, after any silence that belongs before it."""
        lag, block = self.ahead[0]
        if lag is not None:
            if not self._behind:
                self._allowed_for = lag
            if abs(lag - self._allowed_for) > _LEAST_GAP_SECONDS:
                yield from self._allow_for_shift(block)
            self._behind.append(lag)
        self.ahead.popleft()
        self._seconds += block.seconds
        yield block

    def _allow_for_shift(self, block: Block) -> Iterator[Block]:
        """Yields silence for a gap before `block`, or notes a jump that cannot be filled."""
        lags = [lag for lag, _ in self.ahead if lag is not None]
        gap, overlap = min(lags) - self._allowed_for, self._allowed_for - max(lags)
        # The very first and last timestamps are often off by a packet, so a sudden jump counts only
        # with at least two timestamps on each side of it.
        has_both_sides = len(self._behind) > 1 and len(lags) > 1
        is_step = has_both_sides and min(lags) - max(self._behind) > _LEAST_GAP_SECONDS
        is_gap = gap > (_LEAST_GAP_SECONDS if is_step else TOLERATED_SECONDS)
        at = f"at {self._seconds:.2f} s"
        if is_gap and gap <= _LONGEST_GAP_SECONDS and self._seconds < MAX_CLAIMED_HOURS * 3600:
            self._on_gap()
            self._note_once(
                "gap",
                f"the sound has a gap of {gap:.2f} s {at}, or is damaged there; "
                "this gap and any later gaps are filled with silence",
            )
            frames, channels = round(gap * block.rate), block.samples.shape[1]
            self._allowed_for += frames / block.rate
            self._seconds += frames / block.rate
            for left in range(frames, 0, -BLOCK_FRAMES):
                yield Block(np.zeros((min(left, BLOCK_FRAMES), channels), np.float32), block.rate)
        elif is_gap or overlap > TOLERATED_SECONDS:
            self._allowed_for += (shift := gap if is_gap else -overlap)
            self._note_once(
                "jump",
                f"the timestamps jump by {shift:+.2f} s {at}; "
                "from there on, frames follow the sound and not the timestamps",
            )

    def _note_once(self, kind: str, message: str) -> None:
        if kind not in self._noted_kinds:
            self._noted_kinds.add(kind)
            note(self._name, message)

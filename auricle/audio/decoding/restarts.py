"""Finds the sound that is lost where MPEG transport or program streams were joined.

FFmpeg reads on past such a join, but tells tracks apart only by their numbers. If the next file
gives its sound another number, that sound is not in the track that is being read.
"""

from __future__ import annotations

import math
from collections import Counter

# A jump back in time of more than this shows the start of another file.
_LEAST_JUMP_SECONDS = 1


class Restarts:
    """A count of the times that each track's clock starts again."""

    def __init__(self) -> None:
        self._times: dict[int, float] = {}
        self._counts = Counter[int]()
        self._sound_time, self._has_new_sound = -math.inf, False

    def add(self, track: int, is_sound: bool, time: float) -> None:
        """Notes a packet's decoding time, in seconds."""
        if track in self._times:
            self._counts[track] += time < self._times[track] - _LEAST_JUMP_SECONDS
        elif is_sound:
            # The other tracks may have started again already.
            has_restarted = any(self._counts.values())
            self._has_new_sound |= has_restarted or time < self._sound_time - _LEAST_JUMP_SECONDS
        self._times[track] = time
        if is_sound:
            self._sound_time = time

    def leave_out(self, track: int) -> bool:
        """Tells whether some file's sound is missing from a track."""
        return self._has_new_sound or self._counts[track] < max(self._counts.values(), default=0)

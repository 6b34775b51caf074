"""Finds the sound that is lost where MPEG transport or program streams were joined.

FFmpeg reads on past such a join, but tells tracks apart only by their numbers. If the next file
gives its sound another number, that sound becomes a track which never plays with the first. It may
even take the number of the first file's picture.
"""

from __future__ import annotations

from bisect import bisect

# A jump back in time of more than this shows the start of another file.
_LEAST_JUMP_SECONDS = 1


class Interleaving:
    """The offsets of the packets of one sound track, and of what may play in its place."""

    def __init__(self, own_track: int) -> None:
        self._own_track, self._own = own_track, list[int]()
        # A stretch is another sound track, or a picture track from where its clock starts again.
        self._stretches: list[list[int]] = []
        self._latest_stretch: dict[int, list[int]] = {}
        self._latest_time: dict[int, float] = {}
        self._latest_restart = 0

    def add(self, track: int, is_sound: bool, offset: int, time: float) -> None:
        has_restarted = time < self._latest_time.get(track, time) - _LEAST_JUMP_SECONDS
        self._latest_time[track] = time
        if track == self._own_track:
            self._own.append(offset)
            return
        if has_restarted:
            self._latest_restart = offset
        if has_restarted or (is_sound and track not in self._latest_stretch):
            self._stretches.append(stretch := list[int]())
            self._latest_stretch[track] = stretch
        if track in self._latest_stretch:
            self._latest_stretch[track].append(offset)

    def is_broken(self) -> bool:
        """Tells whether a whole stretch plays while the chosen track has no packets."""
        # A picture's parser may make one packet of all the sound that took its number.
        if self._own and self._latest_restart > self._own[-1]:
            return True
        # Tracks that play together may take turns a packet or two at a time.
        own, others = self._own, (x for x in self._stretches if len(x) > 2)
        return any(2 <= bisect(own, x[1]) == bisect(own, x[-1]) for x in others)

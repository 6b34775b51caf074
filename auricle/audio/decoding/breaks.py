"""Tells whether the sound read so far may follow a loss, without reading the rest of the file.

A break is a place after which sound may come too early, with no sign from the decoder. It is only
a suspicion, such as stray bytes between two frames. Decoding the whole file settles it.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Collection
from typing import BinaryIO

from . import avi, demuxers
from .coverage import Coverage
from .hidden_damage import first_break

# A break shows only by the packets after it, so a search goes this far past the bytes in question.
_MARGIN_BYTES = 1 << 17


class BreakWatch:
    """Relates times in the decoded sound to the breaks in its file.

    `search` returns the offset of the first break before a given offset, or None. `known` is the
    offset of a break that has been found already.
    """

    def __init__(self, search: Callable[[int], int | None], known: int | None) -> None:
        self._search, self._found, self._searched_to = search, known, 0
        self._times: list[float] = []
        self._offsets: list[int] = []

    def mark(self, seconds: float, offset: int) -> None:
        """Records that the first `seconds` of sound took the decoder as far as `offset`."""
        self._times.append(seconds)
        self._offsets.append(max([offset, *self._offsets[-1:]]))

    def has_a_break_before(self, seconds: float) -> bool:
        if not self._times:
            return False
        offset = self._offsets[min(bisect_left(self._times, seconds), len(self._times) - 1)]
        if self._found is None and offset > self._searched_to:
            # Each search starts afresh. Doubling keeps their total cost linear, for many segments.
            self._searched_to = max(offset, 2 * self._searched_to)
            self._found = self._search(self._searched_to + _MARGIN_BYTES)
        return self._found is not None and self._found <= offset


def first_possible_loss(
    file: BinaryIO, format: str, tracks: Collection[str], track: int, coverage: Coverage, limit: int
) -> int | None:
    """Finds the first break before offset `limit`, in a file that FFmpeg is reading.

    Where a loss would show only in the file's totals, it may lie anywhere, so the answer is 0.
    Any segment of such a file costs a decoding of all of it.
    """
    # FFmpeg goes back in an AVI only to follow the index, which may leave out chunks.
    if format == "avi" and not coverage.has_gone_back:
        survey = avi.survey_of(file, track, limit)
        return survey.resumes_at or survey.broken_at
    # Writers often misstate a VOC file's size, so only decoding shows whether it is short.
    if format == "voc" or any(demuxers.has_wrong_times(format, codec) for codec in tracks):
        return 0
    return first_break(file, format, tracks, limit)

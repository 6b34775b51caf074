"""Steps through the formats that have no file signature: MPEG audio, raw AAC and AC-3.

Such a file is a series of frames: packets of compressed audio, each with a header from which its
size follows. A run is a series of frames with nothing between them.
"""

from __future__ import annotations

import operator
import re
import sys
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from .headers import read_at
from .tags import start_of_final_tags

# Raw samples often hold what looks like a frame or two, but not this many in a row.
CONVINCING_FRAMES = 10
_HEADER_BYTES = 14
# Enough for a convincing run of stereo frames at any bit rate.
PROBED_BYTES = 1 << 15

# The bit rate in kbit/s for each index in a frame header, by layer. The first table is for MPEG-1,
# and the second is for MPEG-2 and MPEG-2.5.
_MPEG1_KBITS = {
    1: tuple(range(0, 449, 32)),
    2: (0, 32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_MPEG2_KBITS = {
    1: (0, 32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    **dict.fromkeys((2, 3), (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)),
}
_MPEG1_RATES = (44100, 48000, 32000, 0)
_AC3_KBITS = (*_MPEG1_KBITS[3][1:], 384, 448, 512, 576, 640)
_AC3_RATES = (48000, 44100, 32000)


class Run(NamedTuple):
    """Consecutive frames. `end` lies past the data if the last frame was cut off."""

    frames: int
    start: int
    end: int


class Framing(NamedTuple):
    """How a format's frames start, and the size in bytes that a header gives, or 0 if invalid."""

    sync: re.Pattern[bytes]
    frame_size: Callable[[bytes], int]
    # How many of a header's first bytes stay the same from frame to frame.
    steady_bytes: int = 2
    # How many frames in a row show where a stream goes on after other bytes.
    least_run: int = 4

    def run_from(
        self, data: bytes, start: int, max_frames: int = -1, last_start: int = sys.maxsize
    ) -> Run:
        """Counts the consecutive frames that start alike."""
        position, frames, first_bytes = start, 0, data[start : start + self.steady_bytes]
        while (
            frames != max_frames
            and position <= last_start
            and data.startswith(first_bytes, position)
        ):
            header = data[position : position + _HEADER_BYTES].ljust(_HEADER_BYTES, b"\0")
            if not (self.sync.match(header) and (size := self.frame_size(header))):
                break
            position, frames = position + size, frames + 1
        return Run(frames, start, position)

    def runs(self, data: bytes, max_frames: int = -1) -> Iterator[Run]:
        """Yields a run from each place that looks like a frame's start."""
        return (self.run_from(data, sync.start(), max_frames) for sync in self.sync.finditer(data))

    def first_run(self, data: bytes) -> tuple[int, int] | None:
        """Returns the start and end of the first run, in data that follows a frame or a gap."""
        # A header that the end of the data cuts short would give a wrong size.
        last_start = len(data) - _HEADER_BYTES
        for sync in self.sync.finditer(data):
            run = self.run_from(data, sync.start(), last_start=last_start)
            if run.frames >= (self.least_run if run.start else 1):
                return run.start, run.end
        return None

    def starts_at(self, file: BinaryIO, offset: int) -> bool:
        return self.run_from(read_at(file, offset, PROBED_BYTES), 0, 2).frames == 2

    def ends_inside_a_frame(self, file: BinaryIO) -> bool:
        """Tells whether the last frame runs past the end of the file, which shows a cut."""
        start = max((end := start_of_final_tags(file)) - PROBED_BYTES, 0)
        tail = read_at(file, start, end - start)
        last = None
        for sync in self.sync.finditer(tail):
            if not last or sync.start() >= last.end:
                last = run if (run := self.run_from(tail, sync.start())).frames >= 4 else last
        return bool(last and last.end > len(tail))

    def is_in(self, data: bytes) -> bool:
        """Tells whether data of any kind holds a stream of this format."""
        return any(self._is_convincing(data, run) for run in self.runs(data, CONVINCING_FRAMES))

    def _is_convincing(self, data: bytes, run: Run) -> bool:
        is_last = run.end == len(data)
        if run.frames < (4 if is_last else CONVINCING_FRAMES):
            return False
        # The samples of a steady tone can form a run too, of frames that are all alike.
        frames = data[run.start : run.end]
        after_first = frames[self.frame_size(frames[:_HEADER_BYTES]) :]
        if 2 * sum(map(operator.eq, frames, after_first)) < len(after_first):
            return True
        # Frames of silence are also alike, but they end with the file, and hold one header each.
        return is_last and frames.count(frames[:4]) <= run.frames


def _mpeg_frame_size(header: bytes) -> int:
    """Gives 0 for the free format too, whose headers have no bit rate."""
    if not header[1] & 6:
        return 0
    # The version is 3 for MPEG-1, 2 for MPEG-2, and 0 for MPEG-2.5.
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    kilobits = (_MPEG1_KBITS if version == 3 else _MPEG2_KBITS)[layer][header[2] >> 4]
    rate = _MPEG1_RATES[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}.get(version, 1)
    padding = header[2] >> 1 & 1
    if not (kilobits and rate):
        return 0
    if layer == 1:
        return (12000 * kilobits // rate + padding) * 4
    return (72000 if layer == 3 and version != 3 else 144000) * kilobits // rate + padding


def _adts_frame_size(header: bytes) -> int:
    has_a_rate, size = header[2] >> 2 & 15 < 13, int.from_bytes(header[3:6], "big") >> 5 & 0x1FFF
    return size if has_a_rate and size > 7 else 0


def _loas_frame_size(header: bytes) -> int:
    size = int.from_bytes(header[1:3], "big") & 0x1FFF
    return 3 + size if size > 3 else 0


def _ac3_frame_size(header: bytes) -> int:
    """Follows ATSC A/52, which counts in 16-bit words. A version above 10 is Enhanced AC-3."""
    if header[5] >> 3 > 10:
        return 2 * (int.from_bytes(header[2:4], "big") % 2048 + 1)
    rate_code, size_code = divmod(header[4], 64)
    if rate_code >= len(_AC3_RATES) or size_code // 2 >= len(_AC3_KBITS):
        return 0
    words, remainder = divmod(96000 * _AC3_KBITS[size_code // 2], _AC3_RATES[rate_code])
    return 2 * (words + (size_code % 2 if remainder else 0))


MPEG = Framing(re.compile(rb"\xff(?=[\xe2-\xff][\x10-\xef])"), _mpeg_frame_size)
ADTS = Framing(re.compile(rb"\xff(?=[\xf0\xf1\xf8\xf9])"), _adts_frame_size)
AC3 = Framing(re.compile(rb"\x0bw"), _ac3_frame_size)
LOAS = Framing(re.compile(rb"V(?=[\xe0-\xff])"), _loas_frame_size, steady_bytes=1)
# The keys are FFmpeg's names for the formats.
FRAMINGS = {"mp3": MPEG, "aac": ADTS, "ac3": AC3, "loas": LOAS}

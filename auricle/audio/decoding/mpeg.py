"""Recognises MPEG audio, such as MP3, and reads the header that may state its length."""

from __future__ import annotations

import re
from collections import defaultdict
from itertools import pairwise
from operator import eq
from typing import BinaryIO

from .framing import CONVINCING_FRAMES, MPEG
from .headers import MISCOUNTED_BYTES, read_at, size_of
from .tags import ID3V1_BYTES, end_of_id3

# Most encoders start an MP3 with a frame that holds a length header in place of sound. The frame's
# own header may be followed by a 2-byte checksum.
LENGTH_HEADER = rb"\xff[\xe2-\xfb]....\0{7,34}(Xing|Info|VBRI)"
_FREE_HEADER = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x00-\x0b]")
_LONGEST_PADDING = 1 << 16
# The flags in a Xing or Info header that say which counts follow, in this order.
_COUNTS_FRAMES, _COUNTS_BYTES = 1, 2


def holds_frames(file: BinaryIO, within: int) -> bool:
    """Tells whether a file is MPEG audio, from its first `within` bytes.

    An ID3 tag or a length header is proof enough. Otherwise this looks for many frames in a row,
    because raw samples often hold what looks like a frame or two.
    """
    if end_of_id3(file) or states_length(file):
        return True
    data = read_at(file, 0, within)
    frames, _, end = MPEG.run_from(data, 0)
    # A very short file passes if its frames fill it, up to its end or a final ID3v1 tag.
    is_one_short_run = frames > 1 and (end == len(data) or data[end : end + 3] == b"TAG")
    runs = (run.frames for run in MPEG.runs(data, CONVINCING_FRAMES))
    return is_one_short_run or CONVINCING_FRAMES in runs or _has_a_free_bit_rate(data)


def states_length(mp3: BinaryIO) -> bool:
    """Tells whether an MP3 starts with a Xing or Info header, which gives its length."""
    start = read_at(mp3, end_of_id3(mp3), 4096).lstrip(b"\0")[:64]
    return not start.startswith(b"RIFF") and bool(re.search(b"Xing|Info", start))


def first_frame(file: BinaryIO) -> int | None:
    """Returns the offset of an MP3's first frame, after any ID3 tags and zeros, or else None."""
    data = read_at(file, start := end_of_id3(file), _LONGEST_PADDING)
    start += len(data) - len(data.lstrip(b"\0"))
    return start if MPEG.starts_at(file, start) else None


def end_of_mp3(file: BinaryIO, start: int) -> int | None:
    """Returns the offset at which the length header at `start` says that the frames end."""
    found = re.match(LENGTH_HEADER + b"...(.)(.{8})", read_at(file, start, 64), re.S)
    if not found or found[1] == b"VBRI":
        return None
    flags, counts = found[2][0], found[3]
    size = int.from_bytes(counts[4:] if flags & _COUNTS_FRAMES else counts[:4], "big")
    return start + size if flags & _COUNTS_BYTES and size else None


def lacks_counted_bytes(mp3: BinaryIO) -> bool:
    """Tells whether an MP3 is shorter than its length header says.

    That alone is no proof of damage, because the count may include a tag that has since changed.
    """
    start = first_frame(mp3) or end_of_id3(mp3)
    missing = (end_of_mp3(mp3, start) or 0) - size_of(mp3)
    sizes_of_tags = (start, ID3V1_BYTES, start + ID3V1_BYTES)
    return missing > MISCOUNTED_BYTES and missing not in sizes_of_tags


def holds_free_frames(data: bytes) -> bool:
    """Tells whether data of any kind holds layer III frames in the free format."""
    starts = defaultdict[bytes, list[int]](list)
    for header in _FREE_HEADER.finditer(data):
        # The padding bit varies.
        starts[header[0][:2] + bytes([header[0][2] & ~2])].append(header.start())
    for last in (x[-CONVINCING_FRAMES:] for x in starts.values() if len(x) >= CONVINCING_FRAMES):
        frames = [data[start:end] for start, end in pairwise(last)]
        # The cycles of a tone may be as regular, but they are also alike.
        if _are_even(frames) and any(4 * sum(map(eq, *x)) < len(x[0]) for x in pairwise(frames)):
            return True
    return False


def _has_a_free_bit_rate(data: bytes) -> bool:
    """Tells whether the data starts with layer III frames in the free format."""
    if not _FREE_HEADER.match(data):
        return False
    header = re.escape(data[:2]) + b"[%s]" % re.escape(bytes([data[2] & ~2, data[2] | 2]))
    frames = re.split(header, data, maxsplit=CONVINCING_FRAMES)[1:-1]
    return len(frames) == CONVINCING_FRAMES - 1 and _are_even(frames)


def _are_even(frames: list[bytes]) -> bool:
    """Free frames do not state their size, but they all have the same size to within a byte."""
    sizes = [len(frame) for frame in frames]
    return min(sizes) > 20 and max(sizes) - min(sizes) <= 1

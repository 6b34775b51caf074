"""Steps over the outermost boxes of an MP4 or QuickTime file (ISO/IEC 14496-12)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .headers import find, is_placeholder, read_at, size_of

_HEADER_BYTES = 8
# The samples, and the boxes that come before them in a fragment.
_OF_SAMPLES = (b"mdat", b"moof", b"sidx", b"styp")
# A fragmented file that ends in this many zeros is taken for an unfinished download.
_LEAST_ZEROS = 256


class _Box(NamedTuple):
    name: bytes
    start: int
    end: int


def end_of_mp4(file: BinaryIO, start: int) -> int:
    """Returns the offset at which the boxes end, or at which another MP4 starts."""
    end, size, has_index = start, size_of(file), False
    for box in _boxes(file, start):
        if box.name == b"mdat" and not box.start < box.end <= size:
            return size  # The samples run to the end, or were cut off.
        is_a_box = box.start + _HEADER_BYTES <= box.end <= size
        if not is_a_box or (box.name in (b"ftyp", b"moov") and has_index):
            break
        end, has_index = box.end, has_index or box.name == b"moov"
    return end


def is_fragmented(file: BinaryIO) -> bool:
    """Tells whether fragments may follow the index, which then does not count all the samples."""
    index = next((box for box in _boxes(file, 0) if box.name == b"moov"), None)
    return bool(index and find(file, rb"mvex....(trex|mehd)", index.start, index.end))


def _breaks_off(file: BinaryIO) -> bool:
    """Tells whether the file ends inside its samples, or has fragments that cannot be reached."""
    for box in _boxes(file, 0):
        if box.name == b"mfra":  # This index of the fragments comes after the last of them.
            return False
        if box.name in _OF_SAMPLES and box.end > size_of(file):
            return not is_placeholder(box.end - box.start)
    if not is_fragmented(file):
        return False
    end = end_of_mp4(file, 0)
    has_later_fragment = find(file, rb"mfhd|mdat", end) is not None
    return has_later_fragment or read_at(file, end, _LEAST_ZEROS) == bytes(_LEAST_ZEROS)


def first_break(file: BinaryIO) -> int | None:
    """Returns the offset of the last box of samples that can be reached, if the file breaks off.

    The missing bytes may have been lost anywhere in that box.
    """
    if not _breaks_off(file):
        return None
    return max((box.start for box in _boxes(file, 0) if box.name == b"mdat"), default=0)


def _boxes(file: BinaryIO, position: int) -> Iterator[_Box]:
    """Yields boxes with their headers. A size that is too small or too large ends the series."""
    while len(header := read_at(file, position, 16)) >= _HEADER_BYTES:
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # The real size follows the name, in 64 bits.
            size = int.from_bytes(header[8:], "big")
        yield _Box(header[4:8], position, position + size)
        if not _HEADER_BYTES <= size <= size_of(file) - position:
            return
        position += size

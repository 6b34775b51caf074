"""Steps over the outermost boxes of an MP4 or QuickTime file (ISO/IEC 14496-12)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .headers import find, read_at, size_of

_HEADER_BYTES = 8


class _Box(NamedTuple):
    name: bytes
    start: int
    end: int


def end_of_mp4(file: BinaryIO, start: int) -> int:
    """Steps over the boxes, up to the start of another MP4 or to anything that is not a box."""
    end, size, has_index = start, size_of(file), False
    for box in _boxes(file, start):
        if box.name == b"mdat" and not box.start < box.end <= size:
            return size  # The samples run to the end, or were cut off.
        is_a_box = box.start + _HEADER_BYTES <= box.end <= size
        if not is_a_box or (box.name in (b"ftyp", b"moov") and has_index):
            break
        end, has_index = box.end, has_index or box.name == b"moov"
    return end


def end_of_cut_fragment(file: BinaryIO) -> int | None:
    """Returns the offset that a fragmented MP4 should reach, if it ends inside a fragment.

    Such a file has no index of all its samples, so its tracks may look whole.
    """
    if read_at(file, 4, 4) != b"ftyp":
        return None
    is_fragmented = False
    for box in _boxes(file, 0):
        if box.name == b"moov":
            is_fragmented = find(file, rb"mvex....(trex|mehd)", box.start, box.end) is not None
        if is_fragmented and box.name in (b"moof", b"mdat") and box.end > size_of(file):
            return box.end
    return None


def _boxes(file: BinaryIO, position: int) -> Iterator[_Box]:
    """Yields boxes with their headers. A size that is too small or too large ends the series."""
    while len(header := read_at(file, position, 16)) == 16:
        size = int.from_bytes(header[:4], "big")
        if size == 1:  # The real size follows the name, in 64 bits.
            size = int.from_bytes(header[8:], "big")
        yield _Box(header[4:8], position, position + size)
        if not _HEADER_BYTES <= size <= size_of(file) - position:
            return
        position += size

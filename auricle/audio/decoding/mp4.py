"""Steps over the outermost boxes of an MP4 or QuickTime file (ISO/IEC 14496-12)."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .headers import find, is_placeholder, read_at, size_of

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


def is_fragmented(file: BinaryIO) -> bool:
    """Such a file has no index of all its samples, so its tracks look whole after a loss."""
    index = next((box for box in _boxes(file, 0) if box.name == b"moov"), None)
    return bool(index and find(file, rb"mvex....(trex|mehd)", index.start, index.end))


def breaks_off(file: BinaryIO) -> bool:
    """Tells whether the file ends inside its samples, or has fragments that cannot be reached."""
    for box in _boxes(file, 0):
        if box.name in (b"moof", b"mdat") and box.end > size_of(file):
            return not is_placeholder(box.end - box.start)
    end = end_of_mp4(file, 0)
    # An unfinished download leaves zeros in place of the later fragments.
    has_more = read_at(file, end, 256) == bytes(256) or find(file, rb"mfhd|mdat", end) is not None
    return has_more and is_fragmented(file)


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

"""Reads the elements of Matroska and WebM files (RFC 8794 and RFC 9559)."""

from __future__ import annotations

import re
from typing import BinaryIO

from .headers import find, read_at, size_of

# A size takes 1 to 8 bytes, and its first byte says how many.
_SIZE = rb"([^\0].{0,7})"
_SEGMENT, CLUSTER, _BLOCK_GROUP = b"\x18S\x80g", b"\x1fC\xb6u", b"\xa0"
# The IDs of a cluster, of a block group, and of every element that either may hold.
_IN_CLUSTER = re.compile(
    rb"(\x1fC\xb6u|[\x8e\x9b\xa0\xa1\xa3\xa4\xa7\xab\xaf\xbf\xe7\xec\xfa\xfb]|XT|u[\xa1\xa2])"
    + _SIZE,
    re.S,
)
# Cues, tags, a seek head, attachments, chapters, the segment's information, and its tracks.
_AFTER_CLUSTERS = re.compile(
    rb"\x1cS\xbbk|\x12T\xc3g|\x11M\x9bt|\x19A\xa4i|\x10C\xa7p|\x15I\xa9f|\x16T\xaek"
)
# What may lie outside a cluster: also the file's header, the segment, a checksum and padding.
_OUTER = re.compile(
    rb"(\x1aE\xdf\xa3|%s|%s|[\xbf\xec]|%s)" % (_SEGMENT, CLUSTER, _AFTER_CLUSTERS.pattern) + _SIZE,
    re.S,
)
# A stream may end in a few stray bytes, then zeros or text, such as the rest of an uploaded form.
_STRAY_BYTES = 256
_BINARY_BYTE = rb"[^\0\t\r\n -~]"


def end_of_matroska(file: BinaryIO, start: int) -> int | None:
    """Reads the size of the Segment element, unless it is unknown."""
    found = re.match(rb"\x1aE\xdf\xa3.*?\x18S\x80g" + _SIZE, read_at(file, start, 128), re.S)
    if not found:
        return None
    width, size = _size(found[1])
    return None if size is None else start + found.start(1) + width + size


def states_length(file: BinaryIO) -> bool:
    """Tells whether the segment has a Duration element, which a live stream leaves out or at 0."""
    headers_end = find(file, CLUSTER, 0) or size_of(file)
    return find(file, rb"D\x89[\x84\x88][^\0]", 0, headers_end) is not None


def breaks_before(file: BinaryIO, block: int) -> bool:
    """Tells whether damage precedes the block whose contents start at offset `block`.

    A file that states no length is exempt, because a capture may begin inside a cluster.
    """
    position, is_in_cluster = 0, False
    while position < block:
        header = read_at(file, position, 12)
        found = _OUTER.match(header) or (_IN_CLUSTER.match(header) if is_in_cluster else None)
        if not found:
            break
        name, (width, size) = found[1], _size(found[2])
        if (position := position + len(name) + width) == block:
            return False
        is_in_cluster |= name == CLUSTER
        position += 0 if name in (_SEGMENT, CLUSTER, _BLOCK_GROUP) else size or 0
    return states_length(file)


def breaks_after(file: BinaryIO, block: int) -> bool:
    """Tells whether damage follows the block whose contents start at offset `block`.

    After damage, FFmpeg goes on from the next cluster. If there is none, it reports a normal end.
    """
    starts = _possible_starts(file, block)
    return bool(starts) and all(_breaks_from(file, start) for start in starts)


def _breaks_from(file: BinaryIO, position: int) -> bool:
    end = (stated_end := end_of_matroska(file, 0)) or size_of(file)
    while position < end and (found := _IN_CLUSTER.match(read_at(file, position, 12))):
        width, size = _size(found[2])
        holds_elements = found[1] in (CLUSTER, _BLOCK_GROUP)
        position += len(found[1]) + width + (0 if holds_elements else size or 0)
    if position >= end or _AFTER_CLUSTERS.match(read_at(file, position, 4)):
        return False
    return bool(stated_end) or find(file, _BINARY_BYTE, position + _STRAY_BYTES) is not None


def _possible_starts(file: BinaryIO, contents: int) -> list[int]:
    """Steps back over a block's size and its ID. Read backwards, they may be ambiguous."""
    before = read_at(file, max(contents - 9, 0), 9).ljust(9, b"\0")
    return [
        contents - width - 1
        for width in range(1, 9)
        if before[-width - 1] in b"\xa1\xa3" and _width(before[-width]) == width
    ]


def _width(first_byte: int) -> int:
    return 9 - first_byte.bit_length()


def _size(data: bytes) -> tuple[int, int | None]:
    """Returns the width and the value of a size. A value of all ones means unknown."""
    width = _width(data[0])
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(data[:width], "big") & unknown
    return width, None if size == unknown else size

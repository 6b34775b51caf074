"""Walks an Ogg file's pages (RFC 3533), to find what libsndfile would read wrongly."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from .headers import Part, find, read_at, size_of
from .tags import end_of_id3

_HEADER = struct.Struct("<5sBqIIIB")
_CAPTURE = b"OggS\0"
_CONTINUED, _FIRST, _LAST = 1, 2, 4
# Opus frame lengths in samples at 48 kHz, indexed by the configuration in a packet's first byte
# (RFC 6716, section 3.1).
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_LEAST_GAP = 720  # 15 ms at 48 kHz
_BIT_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    """An Ogg page.

    `granule` is the stream's position, in samples, after the last packet that ends on the page.
    `lacing` holds the sizes of the pieces of `body`. A size below 255 ends a packet.
    """

    start: int
    end: int
    flags: int
    granule: int
    number: int
    lacing: bytes
    body: bytes


def links_of(file: BinaryIO) -> list[Part]:
    """Splits an Ogg file into its chained links. Returns an empty list for other formats.

    A link is one stream, or a set of streams that play together.
    """
    if read_at(file, end_of_id3(file), len(_CAPTURE)) != _CAPTURE:
        return []
    size, links = size_of(file), list[Part]()
    previous, clock = None, None
    for page in _pages(file, size):
        if not previous or (page.flags & _FIRST and not previous.flags & _FIRST):
            if previous:
                _close_link(links[-1], previous, page.start)
            links.append(Part(page.start, size, streams=0))
        if page.flags & _FIRST:
            links[-1].streams += 1
            clock = _OpusClock() if page.body.startswith(b"OpusHead") else None
        elif previous and links[-1].streams == 1:
            # A capture that starts in mid-broadcast has the header pages and then much later pages.
            # That jump is not a loss.
            starts_mid_broadcast = previous.granule == 0 and page.start == previous.end
            has_lost_pages = page.number != previous.number + 1 and not starts_mid_broadcast
            links[-1].has_gaps |= has_lost_pages or bool(clock and clock.jumps_at(page))
            if has_lost_pages and not links[-1].is_damaged:
                links[-1].is_damaged, links[-1].broken_at = True, previous.end - links[-1].start
        previous = page
    if previous:
        _close_link(links[-1], previous, size)
    return links


def _close_link(link: Part, last: _Page, end: int) -> None:
    """Sets a link's end, and marks the link as damaged if it ends in a broken page.

    Many recorders never flag a page as the last, so a missing flag alone does not show a cut.
    """
    link.end = end
    link.is_damaged |= last.end < end and not last.flags & _LAST


def _pages(file: BinaryIO, size: int) -> Iterator[_Page]:
    """Yields each page that passes its checksum, and skips any bytes between such pages."""
    start: int | None = end_of_id3(file)
    while start is not None and start + _HEADER.size <= size:
        data = read_at(file, start, _HEADER.size + 255)
        capture, flags, granule, _, number, _, segments = _HEADER.unpack_from(data)
        lacing, body_at = data[_HEADER.size :][:segments], _HEADER.size + segments
        page = read_at(file, start, body_at + sum(lacing))
        if capture == _CAPTURE and _passes_its_checksum(page):
            yield _Page(start, start + len(page), flags, granule, number, lacing, page[body_at:])
            start += len(page)
        else:
            start = find(file, _CAPTURE, start + 1)


def _passes_its_checksum(page: bytes) -> bool:
    """Checks a page's CRC. Ogg's CRC is zlib's with each byte's bits reversed and no inversions."""
    covered = (page[:22] + bytes(4) + page[26:]).translate(_BIT_REVERSED)
    checksum = zlib.crc32(covered, 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4, "big").translate(_BIT_REVERSED) == page[22:26]


class _OpusClock:
    """A count of an Opus stream's samples, for finding gaps in its granule positions.

    Call recorders leave out silent packets, and only the granule positions show that they did.
    """

    def __init__(self) -> None:
        self._samples = self._unfinished = 0
        self._origin: int | None = None

    def jumps_at(self, page: _Page) -> bool:
        """Counts a page's samples, and tells whether its granule position is ahead of the count."""
        position, starts_packet = 0, not page.flags & _CONTINUED
        for length in page.lacing:
            if starts_packet:
                self._unfinished = _opus_samples(page.body[position : position + min(length, 2)])
            position += length
            if starts_packet := length < 255:
                self._samples += self._unfinished
        if page.granule <= 0:
            return False
        if self._origin is None:
            self._origin = page.granule - self._samples
        return page.granule - self._samples - self._origin > _LEAST_GAP


def _opus_samples(start: bytes) -> int:
    """Returns an Opus packet's length in samples at 48 kHz, given its first two bytes."""
    if not start:
        return 0
    # The two low bits give the number of Opus frames: 1, 2, 2, or a count in the second byte.
    return _OPUS_FRAMES[start[0] >> 3] * (1, 2, 2, start[-1] & 63)[start[0] & 3]

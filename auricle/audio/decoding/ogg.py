"""Walks an Ogg file's pages (RFC 3533), to find what libsndfile would read wrongly."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, NamedTuple

from .headers import find, read_at

_HEADER = struct.Struct("<5sBqIIIB")
_CAPTURE = b"OggS\0"
_CONTINUED, _FIRST = 1, 2
# In samples at 48 kHz, by the configuration in an Opus packet's first byte (RFC 6716, 3.1).
_OPUS_FRAMES = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
_LEAST_GAP = 720


@dataclass
class Link:
    """One of the streams, or sets of streams, that lie end to end in a file."""

    start: int
    end: int
    streams: int = 0
    is_unbroken: bool = True


class _Page(NamedTuple):
    start: int
    flags: int
    granule: int
    number: int
    lacing: bytes
    body: bytes


def links_of(file: BinaryIO) -> list[Link]:
    """There are none if it is no Ogg file."""
    if read_at(file, 0, len(_CAPTURE)) != _CAPTURE:
        return []
    size, links = os.fstat(file.fileno()).st_size, list[Link]()
    previous, clock = None, None
    for page in _pages(file, size):
        if not previous or (page.flags & _FIRST and not previous.flags & _FIRST):
            if links:
                links[-1].end = page.start
            links.append(Link(page.start, size))
        if page.flags & _FIRST:
            links[-1].streams += 1
            clock = _OpusClock() if page.body.startswith(b"OpusHead") else None
        elif previous and links[-1].streams == 1:
            # A capture that joins a broadcast has the headers, and then much later pages.
            has_lost_pages = page.number != previous.number + 1 and previous.granule != 0
            if has_lost_pages or (clock and clock.jumps_at(page)):
                links[-1].is_unbroken = False
        previous = page
    return links


def _pages(file: BinaryIO, size: int) -> Iterator[_Page]:
    start: int | None = 0
    while start is not None and start + _HEADER.size <= size:
        data = read_at(file, start, _HEADER.size + 255)
        capture, flags, granule, _, number, _, segments = _HEADER.unpack_from(data)
        lacing, body = data[_HEADER.size :][:segments], start + _HEADER.size + segments
        end = body + sum(lacing)
        if capture == _CAPTURE and end <= size:
            yield _Page(start, flags, granule, number, lacing, read_at(file, body, end - body))
        # After a page that was cut off, the next starts anywhere.
        is_whole = capture == _CAPTURE and (end == size or read_at(file, end, 5) == _CAPTURE)
        start = end if is_whole else find(file, _CAPTURE, start + 1)


class _OpusClock:
    """Recorders of calls leave out silent packets, and only the granule positions show it."""

    def __init__(self) -> None:
        self._samples = self._unfinished = 0
        self._origin: int | None = None

    def jumps_at(self, page: _Page) -> bool:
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
    if not start:
        return 0
    return _OPUS_FRAMES[start[0] >> 3] * (1, 2, 2, start[-1] & 63)[start[0] & 3]

"""Reads a FLAC file's headers, for facts that libsndfile does not report."""

from __future__ import annotations

import re
from typing import BinaryIO

from .headers import find, read_at
from .tags import end_of_id3


def flac_states_length(file: BinaryIO) -> bool:
    """Tells whether a file is FLAC, with a count of samples in its header."""
    header = read_at(file, end_of_id3(file), 26)
    return header.startswith(b"fLaC") and int.from_bytes(header[21:], "big") % 2**36 > 0


def numbers_frames_from_zero(flac: BinaryIO) -> bool:
    """Tells whether the first compressed frame of a FLAC file has the number 0.

    A file that was cut from another without decoding keeps the old numbers, so a seek would land in
    the wrong place.
    """
    return bool(re.match(rb"\xff[\xf8\xf9]..\0", read_at(flac, first_flac_frame(flac), 5), re.S))


def flac_numbering_restart(flac: BinaryIO, start: int) -> int | None:
    """Returns the offset of a later FLAC frame that has the number 0, from `start` on, or None.

    `ffmpeg -f concat -c copy` writes such frames, under a header with the first file's length.
    """
    if not numbers_frames_from_zero(flac):
        return None
    first = first_flac_frame(flac)
    header = read_at(flac, first, 4)
    # The fourth byte's high half, the stereo coding, varies by frame. The number follows it.
    fourth_bytes = bytes(range(header[3] & 15, 256, 16))
    pattern = re.escape(header[:3]) + b"[%s]\0" % re.escape(fourth_bytes)
    return find(flac, pattern, max(start, first + 1))


def first_flac_frame(flac: BinaryIO, start: int = 0) -> int:
    """Returns the offset just after a FLAC file's metadata blocks."""
    position, is_last = start + 4, read_at(flac, start, 4) != b"fLaC"
    while not is_last and len(block := read_at(flac, position, 4)) == 4:
        position += 4 + int.from_bytes(block[1:], "big")
        is_last = bool(block[0] & 0x80)
    return position

"""Finds the tags before and after a file's audio, which a decoder may take for samples."""

from __future__ import annotations

import re
from typing import BinaryIO

from .headers import base_128, find, read_at, size_of

ID3V1_BYTES = 128
_LONGEST_LYRICS = 5100


def end_of_id3(file: BinaryIO, start: int = 0) -> int:
    """Returns the offset just after the ID3 tags at `start`, or `start` if there are none."""
    while (tag := read_at(file, start, 10)).startswith(b"ID3") and len(tag) == 10:
        start += _id3_size(tag)
    return start


def end_of_tags(file: BinaryIO, start: int) -> int:
    """Returns the offset after any ID3 or APE tags at `start`, or after a padding byte there."""
    if not (found := re.match(rb"\0?(ID3|APETAGEX)", read_at(file, start, 9))):
        return start
    # An APE tag is always the last thing in a file.
    end = end_of_id3(file, start + found.start(1)) if found[1] == b"ID3" else size_of(file)
    return min(end, size_of(file))


def start_of_id3_before(file: BinaryIO, start: int, end: int) -> int:
    """Returns the offset of the ID3 tags that end at `end`, from `start` on, or else `end`.

    Where files were joined, these belong to the file that starts at `end`.
    """
    while (tag := find(file, rb"ID3[\x02-\x04]\0", start, end)) is not None:
        if end_of_id3(file, tag) == end:
            return tag
        start = tag + 1
    return end


def start_of_final_tags(file: BinaryIO) -> int:
    """Returns the offset of the ID3, APE, Lyrics3 and RIFF tags that end a file, or its size."""
    end = size_of(file)
    # Samples may spell "TAG" by chance, so an ID3v1 tag counts only at the very end.
    if end > ID3V1_BYTES and read_at(file, end - ID3V1_BYTES, 3) == b"TAG":
        end -= ID3V1_BYTES
    while 0 < (size := _size_of_tag_before(file, end)) <= end:
        end -= size
    return end


def _size_of_tag_before(file: BinaryIO, end: int) -> int:
    """Returns the size of the tag that ends at offset `end`, or 0 if none does."""
    start = max(end - _LONGEST_LYRICS - 32, 0)
    data = read_at(file, start, end - start)
    if (footer := data[-32:]).startswith(b"APETAGEX"):
        # The stated size leaves out the tag's 32-byte header. The last flag says if there is one.
        size, flags = (int.from_bytes(footer[at : at + 4], "little") for at in (12, 20))
        return size + 32 * (flags >> 31)
    if found := re.search(rb"(\d{6})LYRICS200\Z", footer):
        return int(found[1]) + len(found[0])
    if footer.endswith(b"LYRICSEND") and b"LYRICSBEGIN" in data:
        return len(data) - data.rindex(b"LYRICSBEGIN")
    # GStreamer ends a WAV with this chunk even in a pipe, where the samples have no stated size.
    found = re.match(rb"LIST(....)INFO", last_list := data[data.rfind(b"LIST") :], re.S)
    if found and 8 + int.from_bytes(found[1], "little") == len(last_list):
        return len(last_list)
    return _id3_size(footer[-10:]) if footer[-10:].startswith(b"3DI\x04\0") else 0


def _id3_size(header: bytes) -> int:
    # The last 4 bytes of the 10-byte header hold the size of the contents, in 7 bits each.
    size = base_128(header[6:])
    has_footer = header[3] == 4 and header[5] & 0x10
    return size + (20 if has_footer else 10)

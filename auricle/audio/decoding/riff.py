"""Reads the chunks of WAV files, for facts that the decoders do not report."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from ...errors import AudioError
from . import dts
from .headers import Part, find, is_placeholder, read_at, size_of
from .tags import end_of_id3, end_of_tags, start_of_id3_before

# The format tags of a WAV's `fmt ` chunk. An extensible header gives the real tag further on.
INTEGERS, FLOATS = 1, 3
_EXTENSIBLE = 0xFFFE
# An RF64 file puts this in a chunk's size field, and the real size in its `ds64` chunk.
_SIZE_IS_IN_DS64 = 0xFFFFFFFF
# A chunk's name and size. A chunk of odd size should be followed by a zero byte, but that byte is
# often missing or has another value.
_CHUNK_HEADER = re.compile(rb"[^A-Za-z_]??(?!RIFF)([A-Za-z_][\w ]{3}|\(c\) )(....)", re.S)
# The start of an IEC 61937 burst after its padding, and of a DTS frame.
_SURROUND_SYNCS = (
    rb"r\xf8\x1fN(?<=\0\0r\xf8\x1fN)",
    *(re.escape(sync) + flags for sync, flags in dts.CORE_SYNCS.items()),
)
_MAX_CHUNKS = 1000
# How far past a WAV's stated end to search for the next. A size that wrapped round at 4 GiB would
# otherwise have all the samples searched.
_LONGEST_TRAILER = 64 << 20


class Chunk(NamedTuple):
    """A RIFF chunk. `start` and `size` are those of its contents, without its 8-byte header."""

    name: bytes
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size


class Wav(NamedTuple):
    """A WAV's header. `bits` is a sample's stated depth, and `width` is the bytes it occupies."""

    coding: int
    channels: int
    rate: int
    bits: int
    width: int
    data: Chunk


def wav_header(file: BinaryIO, start: int = 0) -> Wav | None:
    """Reads the WAV header at offset `start`. Returns None if there is no complete header."""
    if not re.match(rb"(RIFF|RF64)....WAVE", read_at(file, start, 12), re.S):
        return None
    found: dict[bytes, Chunk] = {}
    for chunk in chunks(file, start + 12):
        found.setdefault(chunk.name, chunk)
        if b"fmt " in found and b"data" in found:
            fields = read_at(file, found[b"fmt "].start, 26).ljust(26, b"\0")
            coding, channels, rate, frame_bytes, bits, inner = struct.unpack("<HHI4xHH8xH", fields)
            coding = inner if coding == _EXTENSIBLE else coding
            data = found[b"data"]
            if b"ds64" in found and data.size == _SIZE_IS_IN_DS64:
                size = read_at(file, found[b"ds64"].start + 8, 8)
                data = data._replace(size=int.from_bytes(size, "little"))
            return Wav(coding, channels, rate, bits, frame_bytes // (channels or 1), data)
    return None


def is_empty(file: BinaryIO, wav: Wav, end: int) -> bool:
    """Tells whether a WAV that ends at offset `end` has no samples.

    A stated size of 0 does not settle that, because the size may never have been filled in.
    """
    if wav.data.size:
        return wav.data.start >= end
    last = _end_of_last_chunk(file, wav.data.start)
    return last + last % 2 >= end


def check_samples_fill_their_bytes(name: str, wav: Wav | None) -> None:
    """Refuses a WAV that stores samples of 24 bits or fewer in 4 bytes each.

    Writers disagree on which bytes then hold the value, and the header does not say.
    """
    if wav and wav.coding == INTEGERS and 0 < wav.bits <= 24 and wav.width == 4:
        raise AudioError(
            f"{name}: stores {wav.bits}-bit samples in 4 bytes each, as `arecord -f S24_LE` does, "
            "and does not say which bytes hold the value; record with S24_3LE or S32_LE, or read "
            "the samples yourself and pass them as an array of floats"
        )


def check_samples_are_no_stream(name: str, file: BinaryIO, wav: Wav | None) -> None:
    """Refuses a WAV that claims to be PCM but holds DTS or AC-3, which would be read as noise."""
    if wav and (wav.coding, wav.channels, wav.width) == (INTEGERS, 2, 2):
        start = read_at(file, wav.data.start, min(wav.data.size or 1 << 15, 1 << 15))
        if any(len(re.findall(sync, start, re.S)) > 1 for sync in _SURROUND_SYNCS):
            raise AudioError(
                f"{name}: holds a DTS or AC-3 stream in place of its samples, as for S/PDIF; "
                "decode it with `ffmpeg -i in.wav out.wav`"
            )


def joined_wavs(file: BinaryIO) -> list[Part]:
    """Splits a file into the WAV files that were joined to make it, leaving out empty ones.

    An ordinary WAV gives one part. RF64 and other formats give none.
    """
    size, parts, start = size_of(file), [], end_of_id3(file)
    while read_at(file, start, 4) == b"RIFF" and (wav := wav_header(file, start)):
        if not wav.data.size or is_placeholder(wav.data.size):
            after, limit = wav.data.start, size
        else:
            after = _end_of_last_chunk(file, wav.data.end)
            limit = after + _LONGEST_TRAILER
        next_start = find(file, rb"RIFF....WAVE", after, limit)
        end = start_of_id3_before(file, after, next_start) if next_start else size
        if not is_empty(file, wav, end):
            parts.append(Part(start, end))
        if not next_start:
            return parts
        start = next_start
    return [*parts, Part(start, size)] if start > end_of_id3(file) else []


def end_of_chunks(wav: BinaryIO, position: int = 12) -> int:
    """Returns the offset at which the chunks end, with any tags that follow them."""
    return end_of_tags(wav, _end_of_last_chunk(wav, position))


def _end_of_last_chunk(wav: BinaryIO, position: int) -> int:
    """Returns the offset at which the last real chunk from `position` on ends.

    Samples can look like a chunk's header, but rarely like one whose size fits in the file.
    """
    size = size_of(wav)
    found = chunks(wav, position)
    return max((c.end for c in found if c.name == b"data" or c.end <= size + 8), default=position)


def chunks(
    wav: BinaryIO, position: int, order: Literal["little", "big"] = "little"
) -> Iterator[Chunk]:
    """Yields the chunks from `position` on. AIFF's differ only in their byte order."""
    for _ in range(_MAX_CHUNKS):
        if not (found := _CHUNK_HEADER.match(read_at(wav, position, 9))):
            return
        yield (chunk := Chunk(found[1], position + found.end(), int.from_bytes(found[2], order)))
        position = chunk.end

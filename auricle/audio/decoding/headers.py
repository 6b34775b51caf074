"""Finds archives, tags and joins in a file's bytes, because the decoders do not report them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from ...errors import AudioError

_BYTES_AT_ONCE = 1 << 20
_LONGEST_MATCH = 64
_ID3V1_BYTES = 128

_FOR_A_JOB = "; to read its clips, run embed on it with a folder or a table as the output"
_UNPACK = "; unpack it first"
# The signatures of archives, with advice for each. A decoder would read only an archive's first
# clip, or would join all of its clips into one.
_ARCHIVES = {
    rb".{257}ustar(\x0000|  \0)": "a tar archive" + _FOR_A_JOB,
    rb"PAR1": "a Parquet file" + _FOR_A_JOB,
    rb"PK\x03\x04": "a zip archive" + _UNPACK,
    rb"7z\xbc\xaf\x27\x1c": "a 7z archive" + _UNPACK,
    rb"Rar!\x1a\x07": "a RAR archive" + _UNPACK,
    rb"\x1f\x8b\x08": "a gzip file" + _UNPACK,
    rb"BZh[1-9]1AY&SY": "a bzip2 file" + _UNPACK,
    rb"\xfd7zXZ\x00": "an xz file" + _UNPACK,
    rb"\x28\xb5\x2f\xfd": "a Zstandard file" + _UNPACK,
    rb"\x04\x22\x4d\x18": "an LZ4 file" + _UNPACK,
    rb"07070[127]\w{70}|\xc7\x71.{24}[\w./]+\0": "a cpio archive" + _UNPACK,
    rb"!<arch>\n": "an ar archive" + _UNPACK,
    rb"ARROW1|\xff{4}.[\0-\xff]\0\0\x10\0{5}\n\0\x0c\0": "an Arrow file; save it as Parquet",
    rb"\x89HDF\r\n": "an HDF5 file; save its clips as audio files",
    rb"SQLite format 3\0": "an SQLite database; save its clips as audio files",
    rb"[\w.-]{1,200} (RIFF....WAVE|fLaC)": "a Kaldi archive; save its clips as audio files",
}


@dataclass
class Part:
    """The byte range of one of several files that were joined, such as a link of a chained Ogg."""

    start: int
    end: int
    # The number of Ogg streams that play together in the part, such as sound and picture.
    streams: int = 1
    # Whether the part's timestamps jump. Only FFmpeg can follow such jumps.
    has_gaps: bool = False
    is_damaged: bool = False


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Reads bytes at an offset, and restores the file's position, which libsndfile shares."""
    position = file.tell()
    file.seek(offset)
    data = file.read(size)
    file.seek(position)
    return data


def chunks_of(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    """Yields a range of the file's bytes, 1 MiB at a time. These are not RIFF chunks."""
    for offset in range(start, end, _BYTES_AT_ONCE):
        yield read_at(file, offset, min(end - offset, _BYTES_AT_ONCE))


def find(file: BinaryIO, pattern: bytes, start: int, end: int = sys.maxsize) -> int | None:
    """Returns the offset of a pattern's first match from `start` on. It may lie past `end`."""
    step, search = _BYTES_AT_ONCE // 16, re.compile(pattern, re.S).search
    for offset in range(start, min(end, size_of(file)), step):
        if found := search(read_at(file, offset, step + _LONGEST_MATCH)):
            return offset + found.start()
    return None


def check_is_no_archive(name: str, file: BinaryIO) -> None:
    start = read_at(file, 0, 512)
    for signature, kind in _ARCHIVES.items():
        if re.match(signature, start, re.S):
            raise AudioError(f"{name}: is not audio, but {kind}")


def sphere_advice(file: BinaryIO) -> str | None:
    """Returns an error message if the file is NIST Sphere in a coding that cannot be read."""
    header = read_at(file, 0, 1024)
    coding = re.match(rb"NIST_1A.*sample_coding -s\d+ ([\w,.-]+)", header, re.S)
    if not coding or coding[1] in (b"pcm", b"ulaw", b"alaw"):
        return None
    return (
        f"its Sphere coding, {coding[1].decode()}, cannot be read; "
        "convert it with `sph2pipe -f wav -p`"
    )


def end_of_id3(file: BinaryIO, start: int = 0) -> int:
    """Returns the offset just after the ID3 tags at `start`, or `start` if there are none."""
    while (tag := read_at(file, start, 10)).startswith(b"ID3") and len(tag) == 10:
        # The last 4 bytes of the 10-byte header hold the tag's size, in 7 bits each.
        start += 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1]))
        start += 10 if tag[3] == 4 and tag[5] & 0x10 else 0  # Version 2.4 may have a footer.
    return start


def end_of_tags(file: BinaryIO, start: int) -> int:
    """Returns the offset after any ID3 or APE tags at `start`, or after a padding byte there."""
    if not (found := re.match(rb"\0?(ID3|APETAGEX)", read_at(file, start, 9))):
        return start
    # An APE tag is always the last thing in a file.
    end = end_of_id3(file, start + found.start(1)) if found[1] == b"ID3" else size_of(file)
    return min(end, size_of(file))


def start_of_final_tags(file: BinaryIO) -> int:
    """Returns the offset of the APE and ID3v1 tags that end a file, or the file's size."""
    end = size_of(file)
    if end > _ID3V1_BYTES and read_at(file, end - _ID3V1_BYTES, 3) == b"TAG":
        end -= _ID3V1_BYTES
    if not (footer := read_at(file, max(end - 32, 0), 32)).startswith(b"APETAGEX"):
        return end
    # The stated size leaves out the tag's 32-byte header. The last flag says if there is one.
    size, flags = (int.from_bytes(footer[at : at + 4], "little") for at in (12, 20))
    return max(end - size - 32 * (flags >> 31), 0)


def is_placeholder(size: int) -> bool:
    """Tells whether a size field holds a placeholder rather than a real size.

    A program that writes to a pipe cannot know the size, so it writes one near the field's limit.
    """
    return any(abs(size - limit) <= 1 << 16 for limit in (0x7F000000, 2**31, 2**32, 2**63, 2**64))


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

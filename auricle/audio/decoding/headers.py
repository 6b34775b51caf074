"""Reads and searches a file's bytes, and recognises headers that no decoder should be given."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from ...errors import AudioError

# Some writers count a padding byte, or a chunk's own header, that is not there.
MISCOUNTED_BYTES = 8
_BYTES_AT_ONCE = 1 << 20
_SEARCHED_AT_ONCE = 1 << 16
# A longer match may be missed where it spans two reads.
_LONGEST_MATCH = 256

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
    # The earliest offset in the part at which bytes may have been lost, if a loss is known.
    broken_at: int | None = None


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def base_128(digits: bytes) -> int:
    """Reads a number that is stored 7 bits to a byte, with the highest bits first."""
    return sum((digit & 0x7F) << 7 * place for place, digit in enumerate(reversed(digits)))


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


def searched_pieces(file: BinaryIO, start: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Yields a range of the file in pieces, with their offsets. Each runs on into the next."""
    end = min(end, size_of(file))
    for offset in range(start, end, _SEARCHED_AT_ONCE):
        yield offset, read_at(file, offset, min(_SEARCHED_AT_ONCE, end - offset) + _LONGEST_MATCH)


def find(file: BinaryIO, pattern: bytes, start: int, end: int = sys.maxsize) -> int | None:
    """Returns the offset of a pattern's first match that starts from `start` to before `end`."""
    search = re.compile(pattern, re.S).search
    for offset, data in searched_pieces(file, start, end):
        if found := search(data):
            return offset + found.start() if offset + found.start() < end else None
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


def is_placeholder(size: int) -> bool:
    """Tells whether a size field holds a placeholder rather than a real size.

    A program that writes to a pipe cannot know the size, so it writes one near the field's limit.
    """
    return any(abs(size - limit) <= 1 << 16 for limit in (0x7F000000, 2**31, 2**32, 2**63, 2**64))

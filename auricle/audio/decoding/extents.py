"""Finds where a file says that it ends, and where another file was joined on, as by `cat`.

The decoders report neither. They stop at a join, or take the next file's header for samples.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import BinaryIO

from . import riff
from .headers import Part, end_of_id3, find, is_placeholder, read_at, size_of

_FLV = rb"FLV\x01[\x01\x04\x05]\0\0\0\x09\0\0\0\0"


def stated_end(file: BinaryIO) -> int | None:
    """Returns the offset at which a WAV, AVI, CAF, SoX, ASF or Matroska file says it ends."""
    return (
        riff.stated_end(file)
        or _end_of_caf(file, 0)
        or _end_of_sox(file, 0)
        or _end_of_asf(file)
        or _end_of_matroska(file)
    )


def joined_files(file: BinaryIO) -> list[Part]:
    """Splits a file into the files of one format that make it up, if `_FORMATS` has that format."""
    starts = [end_of_id3(file)]
    header = read_at(file, starts[0], 64)
    for signature, end_of in _FORMATS.items():
        if re.match(signature, header, re.S):
            # Where the header gives a size, the samples need not be searched.
            while found := find(file, signature, end_of(file, starts[-1]) or starts[-1] + 1):
                starts.append(found)
            return list(map(Part, starts, [*starts[1:], size_of(file)]))
    return []


def second_mp4(file: BinaryIO) -> int | None:
    """Returns the offset of a second MP4, unless the first is in fragments and FFmpeg reads on."""
    position, size, has_index = 0, size_of(file), False
    while position + 16 <= size:
        header = read_at(file, position, 16)
        length, name = int.from_bytes(header[:4], "big"), header[4:8]
        if name == b"ftyp" and has_index:
            return position
        if length == 1:  # The real length follows the name, in 64 bits.
            length = int.from_bytes(header[8:], "big")
        if name == b"moof" or length < 8:
            break
        position, has_index = position + length, has_index or name == b"moov"
    return None


def second_flv(file: BinaryIO) -> int | None:
    return find(file, _FLV, end_of_id3(file) + 1)


def caf_chunks(file: BinaryIO, start: int = 0) -> Iterator[riff.Chunk]:
    """Yields a CAF file's chunks, up to the first that states no size. Other formats give none."""
    position = start + 8 if read_at(file, start, 4) == b"caff" else size_of(file)
    while len(header := read_at(file, min(position, size_of(file)), 12)) == 12:
        if (size := int.from_bytes(header[4:], "big", signed=True)) <= 0:
            return
        yield (chunk := riff.Chunk(header[:4], position + 12, size))
        position = chunk.end


def _end_of_caf(file: BinaryIO, start: int) -> int | None:
    return next((chunk.end for chunk in caf_chunks(file, start) if chunk.name == b"data"), None)


def _end_of_asf(file: BinaryIO) -> int | None:
    """Reads the size in the File Properties object, unless the file is a broadcast."""
    if read_at(file, 0, 4) != b"0&\xb2u":
        return None
    properties = find(file, rb"\xa1\xdc\xab\x8cG\xa9\xcf\x11", 0, 1 << 20)
    fields = read_at(file, properties + 40, 49) if properties else b""
    is_broadcast = len(fields) < 49 or fields[48] & 1
    return None if is_broadcast else int.from_bytes(fields[:8], "little")


def _end_of_matroska(file: BinaryIO) -> int | None:
    """Reads the size of the Segment element, where all ones mean unknown (RFC 8794, section 6)."""
    found = re.match(rb"\x1aE\xdf\xa3.*?\x18S\x80g([^\0].{7})", read_at(file, 0, 128), re.S)
    if not found:
        return None
    width = 9 - found[1][0].bit_length()
    unknown = (1 << 7 * width) - 1
    size = int.from_bytes(found[1][:width], "big") & unknown
    return None if size == unknown else found.start(1) + width + size


def _end_of_rf64(file: BinaryIO, start: int) -> int | None:
    wav = riff.wav_header(file, start)
    return _after(wav.data.start, wav.data.size) if wav else None


def _end_of_w64(file: BinaryIO, start: int) -> int | None:
    return _after(start, int.from_bytes(read_at(file, start + 16, 8), "little"))


def _end_of_iff(file: BinaryIO, start: int) -> int | None:
    return _after(start + 8, int.from_bytes(read_at(file, start + 4, 4), "big"))


def _end_of_au(file: BinaryIO, start: int) -> int | None:
    header_size, size = (int.from_bytes(read_at(file, start + at, 4), "big") for at in (4, 8))
    return _after(start + header_size, size)


def _end_of_sox(file: BinaryIO, start: int) -> int | None:
    if not (header := read_at(file, start, 16)).startswith(b".SoX"):
        return None
    header_size, samples = (int.from_bytes(field, "little") for field in (header[4:8], header[8:]))
    return _after(start + header_size, 4 * samples)


def _end_of_sphere(file: BinaryIO, start: int) -> int | None:
    header, size = read_at(file, start, 1024), 1
    if b"shorten" in header:
        return None
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        size *= int(found[1]) if (found := re.search(name + rb" -\w+ (\d+)", header)) else 0
    return _after(start + len(header), size)


def _after(start: int, size: int) -> int | None:
    """Returns the offset after `size` bytes, or None if that size was never filled in."""
    return start + size if size and not is_placeholder(size) else None


def _no_end(file: BinaryIO, start: int) -> None:
    """Stands for a format whose header gives no size in bytes, or none that is worth reading."""


# The formats that hold nothing but sound, by a signature that samples do not match by chance. Each
# has a function for its stated end. WAV, FLAC and Ogg have modules of their own.
_FORMATS: dict[bytes, Callable[[BinaryIO, int], int | None]] = {
    rb"RF64....WAVE": _end_of_rf64,
    rb"riff\.\x91\xcf\x11\xa5\xd6\(\xdb": _end_of_w64,
    rb"FORM....(AIF[FC]|16SV|8SVX)": _end_of_iff,
    rb"RIFX....WAVE": _end_of_iff,
    rb"\.snd\0\0......\0\0\0": _end_of_au,
    rb"caff\0\x01\0\0desc": _end_of_caf,
    rb"NIST_1A\n": _end_of_sphere,
    rb"\.SoX..\0\0": _end_of_sox,
    rb"TTA1\x01\0.\0.\0": _no_end,
    rb"Creative Voice File": _no_end,
    rb"d\xa3[\x01-\x04]\0....(.\0\0\0|\0\0\0.).{4}\0{16}": _no_end,  # IRCAM
    rb"MATLAB 5\.0 MAT-file": _no_end,
    rb"\0{4}\x01\0{3}\x01\0{7}\x0b\0{3}samplerate": _no_end,  # MATLAB 4
    rb"2BIT.{8}(\0\0|\xff\xff)\0[\x08\x10]": _no_end,  # AVR
    rb"( paf|fap )\0{4}": _no_end,
    rb"PVF1\n\d+ \d+ ": _no_end,
    rb"ALawSoundFile\*\*": _no_end,  # Psion WVE
    rb"Extended Instrument: ": _no_end,
    rb"\x01\x04[ -~]{17}.{2}[\0\x01]\0{4}": _no_end,  # Akai MPC 2000
    rb"\xf0~.\x01.{16}\xf7\xf0~.\x02": _no_end,  # MIDI sample dump
}

"""Reads from a file's header the offset at which it says that it ends.

`start` is the offset at which the file starts, which is not 0 if it was joined on to another.
The functions return None if no size is stated. A few give a length, or the end of the headers.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

from . import riff
from .asf import end_of_asf
from .headers import base_128, find, is_placeholder, read_at, size_of
from .matroska import end_of_matroska
from .packets import wavpack_block_size
from .tags import start_of_final_tags

# SoX states a VOC file's block as 8 bytes shorter than it is.
_MISSTATED_VOC_BYTES = 8
_MXF_KEY_BYTES = 16
# The start of the key of an MXF file's header or footer (SMPTE 377M).
_MXF_PARTITION = rb"\x06\x0e\+4\x02\x05\x01\x01\r\x01\x02\x01\x01"


def stated_end(file: BinaryIO) -> int | None:
    """Returns the offset that a whole file must reach, for formats whose decoders may not check."""
    riff_end = end_of_wav(file, 0) or end_of_avi(file, 0)
    return (
        (None if _counts_its_header(file) else riff_end)
        or _end_of_aiff_samples(file)
        or end_of_caf(file, 0)
        or end_of_sox(file, 0)
        or end_of_voc_blocks(file)
        or end_of_asf(file, 0)
        or end_of_matroska(file, 0)
        or end_of_dsf(file, 0)
        or end_of_mxf(file, 0)
        or _end_of_flv(file)
        or _end_of_realmedia_packets(file)
    )


def end_of_w64_au_or_sphere(file: BinaryIO) -> int | None:
    """Returns the stated end for the formats whose decoders may read on past it, into any tags."""
    readers = {b"riff": end_of_w64, b".snd": end_of_au, b"NIST": end_of_sphere}
    end_of = readers.get(read_at(file, 0, 4))
    return end_of(file, 0) if end_of else None


def _counts_its_header(file: BinaryIO) -> bool:
    """Tells whether a WAV or AVI gives the whole file's size where it should leave out the header.

    Some writers make that mistake, and their files are whole.
    """
    wav, size = riff.wav_header(file), size_of(file)
    stated = wav.data.size if wav else int.from_bytes(read_at(file, 4, 4), "little")
    return stated == size or bool(wav and stated == size - 8)


def caf_chunks(file: BinaryIO, start: int = 0) -> Iterator[riff.Chunk]:
    """Yields a CAF file's chunks, up to the first that states no size. Other formats give none."""
    position = start + 8 if read_at(file, start, 4) == b"caff" else size_of(file)
    while len(header := read_at(file, min(position, size_of(file)), 12)) == 12:
        if (size := int.from_bytes(header[4:], "big", signed=True)) <= 0:
            return
        yield (chunk := riff.Chunk(header[:4], position + 12, size))
        position = chunk.end


def end_of_caf(file: BinaryIO, start: int) -> int | None:
    return next((chunk.end for chunk in caf_chunks(file, start) if chunk.name == b"data"), None)


def end_of_wav(file: BinaryIO, start: int) -> int | None:
    wav = riff.wav_header(file, start)
    return _after(wav.data.start, wav.data.size) if wav else None


def end_of_w64(file: BinaryIO, start: int) -> int | None:
    return _after(start, int.from_bytes(read_at(file, start + 16, 8), "little"))


def end_of_iff(file: BinaryIO, start: int) -> int | None:
    return _after(start + 8, int.from_bytes(read_at(file, start + 4, 4), "big"))


def _end_of_aiff_samples(file: BinaryIO) -> int | None:
    is_aiff = re.match(rb"FORM....AIF[FC]", read_at(file, 0, 12), re.S)
    chunks = riff.chunks(file, 12, "big") if is_aiff else ()
    return next(
        (_after(chunk.start, chunk.size) for chunk in chunks if chunk.name == b"SSND"), None
    )


def end_of_avi(file: BinaryIO, start: int) -> int | None:
    """Steps over the first RIFF chunk, and the further ones that a file over 1 GB has."""
    end, signature = None, rb"RIFF(....)AVI "
    while found := re.match(signature, read_at(file, start, 12), re.S):
        if not (end := _after(start + 8, int.from_bytes(found[1], "little"))):
            break
        start, signature = end, rb"RIFF(....)AVIX"
    return end


def end_of_voc_blocks(file: BinaryIO) -> int | None:
    """Returns the end of a VOC file whose samples are in several blocks, as FFmpeg writes them.

    Other writers use one block, and may misstate its size, so that samples pass for another block.
    """
    if not (blocks := list(_voc_blocks(file))):
        return None
    later_blocks = sum(block.name == b"\2" and block.size > 0 for block in blocks)
    is_whole = 0 <= size_of(file) - blocks[-1].end <= 1
    return blocks[-1].end if later_blocks >= (1 if is_whole else 4) else None


def voc_blocks_break_off(file: BinaryIO) -> bool:
    """Tells whether a VOC file goes on well past its last whole block, as it does after a loss."""
    if not (blocks := list(_voc_blocks(file))):
        return False
    # The size of a file's only block wraps round at 16 MiB.
    if size_of(file) >= 1 << 24 and not end_of_voc_blocks(file):
        return False
    size = start_of_final_tags(file)
    end = max((block.end for block in blocks if block.end <= size), default=0)
    return find(file, rb"[^\0]", end + _MISSTATED_VOC_BYTES, size) is not None


def _voc_blocks(file: BinaryIO) -> Iterator[riff.Chunk]:
    """Yields a VOC file's blocks, each named by its type. Other formats give none."""
    if not (header := read_at(file, 0, 22)).startswith(b"Creative Voice File"):
        return
    position = int.from_bytes(header[20:], "little")
    # A block starts with a type from 1 to 9, and a size in 3 bytes. Type 2 continues the samples.
    while len(fields := read_at(file, position, 4)) == 4 and 1 <= fields[0] <= 9:
        yield (block := riff.Chunk(fields[:1], position + 4, int.from_bytes(fields[1:], "little")))
        position = block.end


def end_of_au(file: BinaryIO, start: int) -> int | None:
    header_size, size = (int.from_bytes(read_at(file, start + at, 4), "big") for at in (4, 8))
    return _after(start + header_size, size)


def end_of_sox(file: BinaryIO, start: int) -> int | None:
    header = read_at(file, start, 16)
    if not (layout := {b".SoX": "<4xIQ", b"XoS.": ">4xIQ"}.get(header[:4])):
        return None
    header_size, samples = struct.unpack(layout, header.ljust(16, b"\0"))
    # The header's size leaves out the 4-byte signature.
    return _after(start + 4 + header_size, 4 * samples)


def end_of_sphere(file: BinaryIO, start: int) -> int | None:
    header, size = read_at(file, start, 1024), 1
    if b"shorten" in header:
        return None
    for name in (b"sample_count", b"channel_count", b"sample_n_bytes"):
        size *= int(found[1]) if (found := re.search(name + rb" -\w+ (\d+)", header)) else 0
    return _after(start + len(header), size)


def end_of_dsf(file: BinaryIO, start: int) -> int | None:
    header = read_at(file, start, 20)
    return _after(start, int.from_bytes(header[12:], "little")) if header[:4] == b"DSD " else None


def end_of_mxf(file: BinaryIO, start: int) -> int:
    """Steps over the keys, lengths and values (SMPTE 336M), up to the start of another file."""
    position, first_key = start, read_at(file, start, 14)
    # Starting from the footer saves nearly all the steps.
    if footer := _stated_mxf_footer(file, start):
        if footer >= size_of(file):
            return footer + _MXF_KEY_BYTES + 1
        if _is_mxf_footer(file, footer):
            position = footer
    while re.match(rb"\x06\x0e\+4.{13}", header := read_at(file, position, 25), re.S):
        if position > start and header.startswith(first_key):
            break
        # A length of 128 or more has a first byte that counts its other bytes.
        first, *others = header[_MXF_KEY_BYTES:]
        width = max(first - 128, 0)
        size = int.from_bytes(others[:width], "big") if width else first
        if (position := position + _MXF_KEY_BYTES + 1 + width + size) >= size_of(file):
            break
    return position


def misplaces_mxf_footer(file: BinaryIO) -> bool:
    """Tells whether the footer is not where the header says, as when bytes were lost before it."""
    footer = _stated_mxf_footer(file, 0)
    return bool(footer and not _is_mxf_footer(file, footer))


def _stated_mxf_footer(file: BinaryIO, start: int) -> int | None:
    """Only a finished file's header gives this offset."""
    pattern = _MXF_PARTITION + rb"\x02..(?:\x83...|\x84....|[\0-\x7f]).{24}(.{8})"
    found = re.match(pattern, read_at(file, start, 64), re.S)
    return _after(start, int.from_bytes(found[1], "big")) if found else None


def _is_mxf_footer(file: BinaryIO, offset: int) -> bool:
    key = read_at(file, min(offset, size_of(file)), 14)
    return bool(re.match(_MXF_PARTITION + rb"\x04", key))


def _end_of_flv(file: BinaryIO) -> int | None:
    """Reads the size in the first tag's metadata, which a live stream leaves at 0."""
    found = re.match(rb"FLV\x01.*?\0\x08filesize\0(.{8})", read_at(file, 0, 4096), re.S)
    size: float = struct.unpack(">d", found[1])[0] if found else 0
    return int(size) if 0 < size < 2**63 else None


def _end_of_realmedia_packets(file: BinaryIO) -> int | None:
    """Allows for FFmpeg, which counts the DATA chunk's 18-byte header twice."""
    position = 0 if read_at(file, 0, 4) == b".RMF" else size_of(file)
    while len(header := read_at(file, position, 8)) == 8:
        size = int.from_bytes(header[4:], "big")
        if header.startswith(b"DATA") and size > 18:
            return _after(position - 18, size)
        position += size or size_of(file)
    return None


def end_of_ape_headers(file: BinaryIO, start: int) -> int:
    """Returns an offset past the start of the WAV header that a Monkey's Audio file may keep."""
    header = read_at(file, start, 24)
    # Before version 3.98, the WAV header starts within the first 40 bytes.
    if int.from_bytes(header[4:6], "little") < 3980:
        return start + 41
    return start + sum(int.from_bytes(header[at : at + 4], "little") for at in (8, 12, 16, 20))


def end_of_wavpack_block(file: BinaryIO, start: int) -> int:
    """The first block may keep the header of the file that was compressed."""
    return start + wavpack_block_size(read_at(file, start, 8))


def end_of_tak_headers(file: BinaryIO, start: int) -> int:
    """Steps over the metadata blocks, one of which may keep a WAV header. The last has type 0."""
    position = start + 4
    while len(block := read_at(file, position, 4)) == 4 and block[0] % 128:
        position += 4 + int.from_bytes(block[1:], "little")
    return position


def musepack_frames(file: BinaryIO) -> int:
    """Reads the length of a Musepack 8 file, which is stored 7 bits to a byte."""
    found = re.match(rb"MPCKSH.{5}\x08([\x80-\xff]*.)", read_at(file, 0, 32), re.S)
    return base_128(found[1]) if found else 0


def _after(start: int, size: int) -> int | None:
    """Returns the offset after `size` bytes, or None if that size was never filled in."""
    return start + size if size and not is_placeholder(size) else None

"""What the bytes of an MP3 or a WAV say about its length, where libsndfile does not."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

_MAX_CHUNKS = 1000

# Layer III: kilobits per second by MPEG version, and the sample rates of version 1.
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG1_RATES = (44100, 48000, 32000, 0)


def read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """Leaves the position alone: libsndfile shares it."""
    position = file.tell()
    file.seek(offset)
    data = file.read(size)
    file.seek(position)
    return data


def end_of_chunks(wav: BinaryIO, size: int) -> int:
    position = 12
    for _ in range(_MAX_CHUNKS):
        # A chunk of odd size should be followed by a padding byte, and often is not.
        chunk = re.match(rb"\0?(?!RIFF)([A-Za-z_][\w ]{3})(....)", read_at(wav, position, 9), re.S)
        if not chunk:
            return size if read_at(wav, position, 3) == b"ID3" else position
        position += chunk.end() + int.from_bytes(chunk[2], "little")
    return size


def states_length(mp3: BinaryIO) -> bool:
    start = 0
    while (tag := read_at(mp3, start, 10)).startswith(b"ID3") and len(tag) == 10:
        start += 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1]))
    return bool(re.search(b"Xing|Info", read_at(mp3, start, 4096).lstrip(b"\0")[:64]))


def ends_inside_a_frame(mp3: BinaryIO) -> bool:
    """Follows a run of frames through the file's tail, to see if the last overshoots it."""
    tail = read_at(mp3, max(os.fstat(mp3.fileno()).st_size - 8192, 0), 8192)
    for sync in re.finditer(b"\xff", tail):
        position, frames = sync.start(), 0
        while size := _frame_size(tail[position : position + 3]):
            position, frames = position + size, frames + 1
        if frames >= 4:
            return position > len(tail)
    return False


def _frame_size(header: bytes) -> int:
    if len(header) < 3 or header[0] != 0xFF or header[1] & 0xE6 != 0xE2:
        return 0
    version = header[1] >> 3 & 3  # 3 is MPEG-1, 2 is MPEG-2, 0 is MPEG-2.5
    kilobits = (_MPEG1_KBITS if version == 3 else _MPEG2_KBITS)[header[2] >> 4]
    rate = _MPEG1_RATES[header[2] >> 2 & 3] // {3: 1, 2: 2, 0: 4}.get(version, 1)
    if not (kilobits and rate):
        return 0
    return (144000 if version == 3 else 72000) * kilobits // rate + (header[2] >> 1 & 1)

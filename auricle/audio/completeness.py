"""Signs that a file holds more, or less, than libsndfile read. It says nothing of either."""

from __future__ import annotations

import os
import re
from typing import BinaryIO

import soundfile

# libsndfile shortens a size that runs past the end of the file, and only logs that it did.
_SHORTENED = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M
)
_DAMAGE = re.compile(
    r"lacks an end-of-stream bit|truncated file|reports a hole|Corrupted bitstream"
)
_UNKNOWN_FRAMES = 2**63 - 1
_SLACK_BYTES = 1024
_MAX_CHUNKS = 1000

# Layer III: kilobits per second by MPEG version, and the sample rates of version 1.
_MPEG1_KBITS = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_MPEG2_KBITS = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_MPEG1_RATES = (44100, 48000, 32000, 0)


def claimed_seconds(sound: soundfile.SoundFile, file: BinaryIO) -> float | None:
    """The length that the header promises, if it promises one."""
    frames = sound.frames
    if frames == _UNKNOWN_FRAMES or (sound.format == "MP3" and not _states_length(file)):
        return None
    if sound.format == "NIST" and (
        count := re.search(rb"sample_count -i (\d+)", _read(file, 0, 1024))
    ):
        frames = int(count[1])
    for claimed, present in (map(int, sizes) for sizes in _SHORTENED.findall(sound.extra_info)):
        # Some writers count a padding byte, or the chunk's own header, that is not there.
        if claimed > present + 8 and present and not _is_placeholder(claimed):
            frames = max(frames, sound.frames * claimed / present)
    return float(frames / sound.samplerate)


def shows_damage(sound: soundfile.SoundFile, file: BinaryIO) -> bool:
    if sound.format == "MP3":
        return not _states_length(file) and _ends_inside_a_frame(file)
    return bool(_DAMAGE.search(sound.extra_info))


def unread_bytes(sound: soundfile.SoundFile, file: BinaryIO) -> int:
    """What is left once libsndfile has stopped, where that may be audio and not tags."""
    size = os.fstat(file.fileno()).st_size
    if sound.format in ("MP3", "OGG"):
        # If it read a copy, there is no telling where it stopped.
        unread = size - file.tell() if isinstance(sound.name, int) else size
    elif _read(file, 0, 4) == b"RIFF":
        unread = size - _end_of_chunks(file, size)
    else:
        return 0
    return unread if unread > _SLACK_BYTES else 0


def _end_of_chunks(wav: BinaryIO, size: int) -> int:
    position = 12
    for _ in range(_MAX_CHUNKS):
        # A chunk of odd size should be followed by a padding byte, and often is not.
        chunk = re.match(rb"\0?(?!RIFF)([A-Za-z_][\w ]{3})(....)", _read(wav, position, 9), re.S)
        if not chunk:
            return size if _read(wav, position, 3) == b"ID3" else position
        position += chunk.end() + int.from_bytes(chunk[2], "little")
    return size


def _is_placeholder(size: int) -> bool:
    """A program writing to a pipe puts a size near the largest that the field holds."""
    return any(abs(size - limit) <= 1 << 16 for limit in (0x7F000000, 2**31, 2**32, 2**63, 2**64))


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    """Leaves the position alone: libsndfile shares it."""
    position = file.tell()
    file.seek(offset)
    data = file.read(size)
    file.seek(position)
    return data


def _states_length(mp3: BinaryIO) -> bool:
    start = 0
    while (tag := _read(mp3, start, 10)).startswith(b"ID3") and len(tag) == 10:
        start += 10 + sum((byte & 0x7F) << 7 * place for place, byte in enumerate(tag[:5:-1]))
    return bool(re.search(b"Xing|Info", _read(mp3, start, 4096).lstrip(b"\0")[:64]))


def _ends_inside_a_frame(mp3: BinaryIO) -> bool:
    """Follows a run of frames through the file's tail, to see if the last overshoots it."""
    tail = _read(mp3, max(os.fstat(mp3.fileno()).st_size - 8192, 0), 8192)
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

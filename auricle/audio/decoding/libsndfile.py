"""Decodes with soundfile, as librosa does."""

from __future__ import annotations

import io
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import soundfile

from ..recording import BLOCK_FRAMES, Block
from .completeness import Findings
from .headers import (
    end_of_chunks,
    is_placeholder,
    numbers_frames_from_zero,
    read_at,
    second_flac_stream,
)
from .mpeg import ends_inside_a_frame, holds_frames, states_length

# libsndfile shortens a size that runs past the end of the file, and only logs that it did.
_SHORTENED = re.compile(
    r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.M
)
_DAMAGE = re.compile(
    r"lacks an end-of-stream bit|truncated file|reports a hole|Corrupted bitstream"
)
# In these, each sample has its own bytes, so a seek cannot change it.
_PLAIN_CONTAINERS = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST")
_PLAIN_CODINGS = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")
# No less than libFLAC reads ahead.
_READ_AHEAD_BYTES = 1 << 17
_UNKNOWN_FRAMES = 2**63 - 1
_SLACK_BYTES = 1024
# Decoders differ by a few frames in how much of an encoder's padding they drop.
_PADDING_SECONDS = 0.15
# On Windows it closes a descriptor's handle but not the descriptor, and a process has only 8,192.
_TAKES_DESCRIPTORS = os.name != "nt"


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks around each block that it reads, which damages MP3, Opus and FLAC."""

    def seekable(self) -> bool:
        return False


class SoundDecoder:
    def __init__(self, sound: soundfile.SoundFile, file: BinaryIO) -> None:
        self._sound, self._file = sound, file
        self._has_failed, self._unread, self._position = False, 0, 0
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.seconds = self.promised_seconds = _claimed_seconds(sound, file)

    def blocks(self) -> Iterator[Block]:
        try:
            while not self._has_failed and len(
                samples := self._sound.read(BLOCK_FRAMES, "float32", always_2d=True)
            ):
                # It would close a hole up, and shift all that follows.
                if self._sound.format == "OGG" and "reports a hole" in self._sound.extra_info:
                    self._has_failed = True
                    break
                self._position += len(samples)
                yield Block(samples, self.rate)
        except soundfile.LibsndfileError:
            self._has_failed = True
        self._unread = _unread_bytes(self._sound, self._file)

    def skip(self, frames: int) -> int:
        skipped = min(frames, self._sound.frames - 1 - self._position)
        if self._has_failed or skipped <= 0 or not self._seeks_exactly:
            return 0
        try:
            self._sound.seek(self._position + skipped)
        except soundfile.LibsndfileError:
            self._has_failed = True
            return 0
        self._position += skipped
        return skipped

    def least_remainder(self) -> float | None:
        """If it may have stopped early: the seconds that another decoder must find past its end."""
        # It stops at damage, at its own guess of an MP3's length, or where files were joined.
        if self._has_failed:
            return 0
        is_joinable = self._sound.format in ("MP3", "OGG")
        return _PADDING_SECONDS if self._unread and is_joinable else None

    def findings(self, seconds: float) -> Findings:
        is_short = round(seconds * self.rate) < round((self.promised_seconds or 0) * self.rate)
        may_be_short = self._has_failed and not self.promised_seconds
        return Findings(
            is_damaged=is_short or may_be_short or _shows_damage(self._sound, self._file),
            unread_bytes=self._unread if self.least_remainder() is None else 0,
        )

    @cached_property
    def _seeks_exactly(self) -> bool:
        sound, file = self._sound, self._file
        if sound.format != "FLAC":
            return sound.format in _PLAIN_CONTAINERS and sound.subtype.startswith(_PLAIN_CODINGS)
        is_regular = sound.frames != _UNKNOWN_FRAMES and numbers_frames_from_zero(file)
        return is_regular and not second_flac_stream(file, 0)


def open_sound(file: BinaryIO, stack: ExitStack) -> SoundDecoder | None:
    if _only_seems_to_be_a_format(file):
        return None
    # Without its name, so that the extension plays no part.
    if _TAKES_DESCRIPTORS:
        return _open(os.dup(file.fileno()), file, stack)
    return _open(stack.enter_context(io.FileIO(file.fileno(), closefd=False)), file, stack)


def _only_seems_to_be_a_format(file: BinaryIO) -> bool:
    """It knows MPEG audio and MPC2000 files by two bytes, which raw samples may start with."""
    start = read_at(file, 0, 19)
    if start[:2] == b"\1\4":
        return not re.fullmatch(rb"[ -~]{16}.", start[2:], re.S)
    return start >= b"\xff\xe0" and not holds_frames(file, 1 << 15)


def open_padded_mp3(file: BinaryIO, stack: ExitStack) -> SoundDecoder | None:
    """libsndfile takes an MP3 with padding before its first frame only if it is called one."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "audio.mp3")
    position = file.tell()
    with path.open("wb") as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
    file.seek(position)
    return _open(path, file, stack)


def _open(opened: int | Path | BinaryIO, file: BinaryIO, stack: ExitStack) -> SoundDecoder | None:
    try:
        sound = stack.enter_context(_SequentialFile(opened))
    except soundfile.LibsndfileError:
        return None
    # It finds no samples in a WAV whose size fields were left at 0.
    return SoundDecoder(sound, file) if sound.frames else None


def _claimed_seconds(sound: soundfile.SoundFile, file: BinaryIO) -> float | None:
    """The length that the header promises, if it promises one."""
    frames = sound.frames
    if frames == _UNKNOWN_FRAMES or (sound.format == "MP3" and not states_length(file)):
        return None
    if sound.format == "NIST" and (
        count := re.search(rb"sample_count -i (\d+)", read_at(file, 0, 1024))
    ):
        frames = int(count[1])
    for claimed, present in (map(int, sizes) for sizes in _SHORTENED.findall(sound.extra_info)):
        # Some writers count a padding byte, or the chunk's own header, that is not there.
        if claimed > present + 8 and present and not is_placeholder(claimed):
            frames = max(frames, sound.frames * claimed / present)
    return float(frames / sound.samplerate)


def _shows_damage(sound: soundfile.SoundFile, file: BinaryIO) -> bool:
    if sound.format == "MP3":
        return not states_length(file) and ends_inside_a_frame(file)
    return bool(_DAMAGE.search(sound.extra_info))


def _unread_bytes(sound: soundfile.SoundFile, file: BinaryIO) -> int:
    """What is left once libsndfile has stopped, where that may be audio and not tags."""
    size = os.fstat(file.fileno()).st_size
    if sound.format in ("MP3", "OGG"):
        # If it read a copy, there is no telling where it stopped.
        unread = size - file.tell() if isinstance(sound.name, int) else size
    elif sound.format == "FLAC":
        unread = size - (second_flac_stream(file, file.tell() - _READ_AHEAD_BYTES) or size)
    elif read_at(file, 0, 4) == b"RIFF":
        unread = size - end_of_chunks(file, size)
    else:
        return 0
    return unread if unread > _SLACK_BYTES else 0

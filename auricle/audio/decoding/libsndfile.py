"""Decodes with soundfile, the Python binding of libsndfile, as librosa does.

A frame here is one sample of every channel. The exceptions are the helpers from `flac` and
`mpeg`, which look at a codec's compressed frames.
"""

from __future__ import annotations

import io
import math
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

from ...aliases import Floats
from ..recording import BLOCK_FRAMES, Block
from .completeness import Findings, bytes_past_stated_end
from .extents import end_of_voc_blocks
from .flac import flac_numbering_restart, numbers_frames_from_zero
from .framing import MPEG
from .headers import is_placeholder, read_at, size_of
from .joins import Reading
from .mpeg import holds_frames, lacks_counted_bytes, states_length
from .packets import first_hole
from .riff import wav_header

# If a header's size runs past the end of the file, libsndfile shortens it and only logs the change.
_SHORTENED = re.compile(
    r"^ *(?:data|SSND|BODY|Data Size|Data length|riff|Riff size)[ :]+(\d+) \(?should be (\d+)", re.M
)
_DAMAGE = re.compile(r"truncated file|seems to be truncated|reports a hole|Corrupted bitstream")
# For these formats, the only sign of a cut is a count in the log that differs from the length.
_LOGGED_FRAMES = dict.fromkeys(("AVR", "MPC2K", "SDS"), r"Frames +: (\d+)") | {
    "MAT5": r"Cols : (\d+)"
}
# In these containers and codings, each sample has its own bytes, so a seek cannot change it.
_PLAIN_CONTAINERS = ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST")
_PLAIN_CODINGS = ("PCM_", "FLOAT", "DOUBLE", "ULAW", "ALAW")
_GSM_BLOCK_BYTES = 65
# An upper bound on how far libFLAC reads ahead of the samples that it has decoded.
_READ_AHEAD_BYTES = 1 << 17
# The length that libsndfile reports when it does not know the length.
_UNKNOWN_FRAMES = 2**63 - 1
# Up to this many unread bytes at the end of a file are ignored.
_SLACK_BYTES = 1024
# Decoders differ by up to this much in how much of the codec's padding they drop.
_PADDING_SECONDS = 0.15
# Encoders differ in whether they count the MPEG frame that holds an MP3's length. An MPEG frame has
# up to 1,152 samples.
_MISCOUNTED_MP3_SAMPLES = 2 * 1152
# On Windows, libsndfile closes a file descriptor's handle but leaks the descriptor, and a process
# has only 8,192 descriptors. There libsndfile is given a file object instead.
_TAKES_DESCRIPTORS = os.name != "nt"


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """A sound file that claims not to be seekable.

    Otherwise soundfile seeks around each block that it reads, which damages MP3, Opus and FLAC.
    """

    def seekable(self) -> bool:
        return False


class SoundDecoder:
    """The `Decoder` for the formats that libsndfile reads."""

    starts_at = 0.0

    def __init__(self, sound: soundfile.SoundFile, file: BinaryIO) -> None:
        self._sound, self._file = sound, file
        self._has_failed, self._unread, self._position, self._decoded_to = False, 0, 0, 0
        self.rate: int = sound.samplerate
        self.channels: int = sound.channels
        self._frames = _frames_of(sound)
        self.seconds = self.promised_seconds = _claimed_seconds(sound, file)

    def blocks(self) -> Iterator[Block]:
        try:
            while not self._has_failed and len(samples := self._next_samples()):
                # libsndfile would skip a hole in an Ogg file, and so shift all later samples.
                if self._sound.format == "OGG" and "reports a hole" in self._sound.extra_info:
                    self._has_failed = True
                    break
                self._position += len(samples)
                yield Block(samples, self.rate)
        except soundfile.LibsndfileError:
            self._has_failed = True
        self._decoded_to = self._file.tell() - _READ_AHEAD_BYTES
        self._unread = _unread_bytes(self._sound, self._file)

    def skip(self, frames: int) -> int:
        skipped = min(frames, self._frames - 1 - self._position)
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
        """Returns the seconds of further audio that PyAV must find, or None not to try PyAV."""
        # libsndfile stops at damage, at its guess of an MP3's length, or where files were joined.
        if self._has_failed:
            return 0
        is_joinable = _is_mpeg(self._sound) or self._sound.format in ("OGG", "FLAC")
        return _PADDING_SECONDS if self._unread and is_joinable else None

    def findings(self, seconds: float) -> Findings:
        missing = round((self.promised_seconds or 0) * self.rate) - round(seconds * self.rate)
        if _is_mpeg(self._sound):
            is_in_doubt = missing > 0 or self._unread or not self.promised_seconds
            is_short_by_both_counts = missing > 0 and lacks_counted_bytes(self._file)
            is_short = is_short_by_both_counts or missing > _MISCOUNTED_MP3_SAMPLES
            is_damaged = is_short or bool(
                is_in_doubt
                and (MPEG.ends_inside_a_frame(self._file) or first_hole(self._file, "mp3"))
            )
        else:
            is_damaged = missing > 0 or self._shows_damage()
        may_be_short = self._has_failed and not self.promised_seconds
        # Bytes that libsndfile left do not count as unread if PyAV went on to read them.
        unread = self._unread if self.least_remainder() is None else 0
        is_checksummed = self._sound.format == "FLAC" and not self._has_failed
        reading = Reading(decoded_to=self._decoded_to if is_checksummed else 0)
        return Findings(
            Reading("mp3", ["mp3"]) if _is_mpeg(self._sound) else reading,
            is_damaged or may_be_short,
            unread,
        )

    @property
    def offset(self) -> int:
        # If libsndfile does not share our file descriptor, it may have read anything.
        return self._file.tell() if isinstance(self._sound.name, int) else size_of(self._file)

    def first_break(self, limit: int) -> int | None:
        # FLAC and Ogg number their frames or pages, so a loss shows where it happened.
        if self._sound.format in ("FLAC", "OGG"):
            return None
        if not _is_mpeg(self._sound):
            is_short = round((self.promised_seconds or 0) * self.rate) > self._frames
            return 0 if is_short or self._shows_damage() else None
        if lacks_counted_bytes(self._file):
            return 0
        wav = wav_header(self._file)
        return first_hole(self._file, "mp3", limit, start=wav.data.start if wav else 0)

    def _shows_damage(self) -> bool:
        return _logs_damage(self._sound) and not _holds_whole_gsm_blocks(self._sound, self._file)

    def _next_samples(self) -> Floats:
        # Reading past a FLAC's end would run into whatever follows it, and fail.
        count = min(BLOCK_FRAMES, self._frames - self._position)
        samples: Floats = self._sound.read(count, "float32", always_2d=True)
        return samples

    @cached_property
    def _seeks_exactly(self) -> bool:
        """Whether a seek gives the same samples as decoding from the start would."""
        sound, file = self._sound, self._file
        if sound.format != "FLAC":
            return sound.format in _PLAIN_CONTAINERS and sound.subtype.startswith(_PLAIN_CODINGS)
        is_regular = sound.frames != _UNKNOWN_FRAMES and numbers_frames_from_zero(file)
        return is_regular and not flac_numbering_restart(file, 0)


def open_sound(file: BinaryIO, stack: ExitStack) -> SoundDecoder | None:
    """Opens a file with libsndfile. Returns None if libsndfile cannot read it."""
    # libsndfile would take the headers of a VOC file's later blocks for samples.
    if _only_seems_to_be_a_format(file) or end_of_voc_blocks(file):
        return None
    # libsndfile is not given the file's name, so that the extension plays no part.
    if _TAKES_DESCRIPTORS:
        return _open(os.dup(file.fileno()), file, stack)
    return _open(stack.enter_context(io.FileIO(file.fileno(), closefd=False)), file, stack)


def _only_seems_to_be_a_format(file: BinaryIO) -> bool:
    """Tells whether libsndfile would mistake the file for MPEG audio or an MPC2000 file.

    libsndfile recognises those formats by two bytes, with which raw samples may also start.
    """
    start = read_at(file, 0, 19)
    if start[:2] == b"\1\4":
        return not re.fullmatch(rb"[ -~]{16}.", start[2:], re.S)
    starts_like_mpeg = start >= b"\xff\xe0"  # The first 11 bits are ones.
    return starts_like_mpeg and not holds_frames(file, 1 << 15)


def open_padded_mp3(file: BinaryIO, stack: ExitStack) -> SoundDecoder | None:
    """Opens an MP3 that has padding before its first frame.

    libsndfile reads such a file only if its name ends in .mp3, so this opens a copy with that name.
    """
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
    # libsndfile finds no samples in a WAV whose size fields were left at 0.
    return SoundDecoder(sound, file) if sound.frames else None


def _frames_of(sound: soundfile.SoundFile) -> int:
    """Returns the number of frames. In a W64 file, libsndfile counts later chunks as samples."""
    if sound.format == "W64" and sound.subtype.startswith(_PLAIN_CODINGS):
        sizes = re.search(r"Block Align +: (\d+).*?^data : (\d+)\n", sound.extra_info, re.S | re.M)
        # The size counts the chunk's own 24-byte header. A recorder that died has left no more.
        if sizes and (stated := (int(sizes[2]) - 24) // max(int(sizes[1]), 1)) > 0:
            return int(min(sound.frames, stated))
    return int(sound.frames)


def _claimed_seconds(sound: soundfile.SoundFile, file: BinaryIO) -> float | None:
    """Returns the length that the header states, or None if it states none."""
    frames: float = _frames_of(sound)
    if frames == _UNKNOWN_FRAMES or (_is_mpeg(sound) and not states_length(file)):
        return None
    if sound.format == "NIST" and (
        count := re.search(rb"sample_count -i (\d+)", read_at(file, 0, 1024))
    ):
        frames = int(count[1])
    # The sizes of a plain WAV are checked elsewhere, from its chunks, by `lacks_stated_bytes`.
    shortened = () if read_at(file, 0, 4) == b"RIFF" else _SHORTENED.findall(sound.extra_info)
    for claimed, present in (map(int, sizes) for sizes in shortened):
        if claimed > present > 0 and not is_placeholder(claimed):
            frames = max(frames, math.ceil(sound.frames * claimed / present))
    return float(frames / sound.samplerate)


def _logs_damage(sound: soundfile.SoundFile) -> bool:
    if sound.format in _LOGGED_FRAMES:
        counts = re.findall(_LOGGED_FRAMES[sound.format], sound.extra_info)
        missing = int(counts[-1]) - sound.frames if counts else 0
        # A MIDI sample dump is padded to whole blocks, of up to 60 samples.
        return abs(missing) > 60 or (missing > 0 and sound.format != "SDS")
    return bool(_DAMAGE.search(sound.extra_info))


def _holds_whole_gsm_blocks(sound: soundfile.SoundFile, file: BinaryIO) -> bool:
    """Tells whether a WAV holds only whole GSM blocks, and perhaps a padding byte.

    libsndfile takes that byte for the start of another block, and logs a false cut.
    """
    if sound.subtype != "GSM610" or not (wav := wav_header(file)):
        return False
    return min(wav.data.size, size_of(file) - wav.data.start) % _GSM_BLOCK_BYTES <= 1


def _is_mpeg(sound: soundfile.SoundFile) -> bool:
    """Tells whether the codec is MPEG audio, whose length may be a guess even inside a WAV."""
    return bool(sound.subtype.startswith("MPEG"))


def _unread_bytes(sound: soundfile.SoundFile, file: BinaryIO) -> int:
    """Counts the bytes that libsndfile left unread, if they may be audio rather than tags."""
    size = size_of(file)
    if _is_mpeg(sound) or sound.format == "OGG":
        # If libsndfile did not share our file descriptor, we cannot tell where it stopped.
        unread = size - file.tell() if isinstance(sound.name, int) else size
    elif sound.format == "FLAC":
        search_from = file.tell() - _READ_AHEAD_BYTES
        unread = size - (flac_numbering_restart(file, search_from) or file.tell())
    else:
        unread = bytes_past_stated_end(file, file.tell())
    return unread if unread > _SLACK_BYTES else 0

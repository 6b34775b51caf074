"""Decodes a file by its content: with soundfile, as librosa does, or else with PyAV."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import soundfile

from ..aliases import Floats
from ..errors import AudioError
from . import completeness
from .recording import BLOCK_FRAMES, Recording, check_claims, warn, warn_cut_off

# Decoders differ by a few frames in how much of an encoder's padding they drop.
_PADDING_SECONDS = 0.15


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks around each block that it reads, which damages MP3, Opus and FLAC."""

    def seekable(self) -> bool:
        return False


@contextmanager
def decode(name: str, file: BinaryIO) -> Iterator[Recording]:
    """`file` is an unbuffered regular file."""
    if not file.seek(0, os.SEEK_END):
        raise AudioError(f"{name}: is empty")
    file.seek(0)
    with ExitStack() as stack:
        # By descriptor, so that the name's extension plays no part.
        sound = _open(os.dup(file.fileno()), stack)
        if sound is None:
            from .containers import Container

            container = stack.enter_context(Container(name, file))
            if container.format == "mp3":
                sound = _open(_copy_named_mp3(file, stack), stack)
            if sound is None:
                yield container.recording()
                return
        seconds = completeness.claimed_seconds(sound, file)
        check_claims(name, sound.samplerate, sound.channels, seconds)
        blocks = _blocks(name, sound, file, seconds)
        yield Recording(name, sound.samplerate, blocks, seconds)


def _open(file: int | Path, stack: ExitStack) -> soundfile.SoundFile | None:
    try:
        sound = stack.enter_context(_SequentialFile(file))
    except soundfile.LibsndfileError:
        return None
    # It finds no samples in a WAV whose size fields were left at 0.
    return sound if sound.frames else None


def _copy_named_mp3(file: BinaryIO, stack: ExitStack) -> Path:
    """libsndfile takes an MP3 with padding before its first frame only if it is called one."""
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "audio.mp3")
    with _keeping_position(file), path.open("wb") as copy:
        file.seek(0)
        shutil.copyfileobj(file, copy)
    return path


@contextmanager
def _keeping_position(file: BinaryIO) -> Iterator[None]:
    position = file.tell()
    yield
    file.seek(position)


def _blocks(
    name: str, sound: soundfile.SoundFile, file: BinaryIO, claimed_seconds: float | None
) -> Iterator[Floats]:
    frames, failed = 0, False
    try:
        while len(block := sound.read(BLOCK_FRAMES, "float32", always_2d=True)):
            frames += len(block)
            yield block
    except soundfile.LibsndfileError:
        failed = True

    # It stops early at damage, at its own guess of an MP3's length, or where files were joined.
    unread = completeness.unread_bytes(sound, file)
    if failed or (unread and sound.format in ("MP3", "OGG")):
        least = 0 if failed else round(_PADDING_SECONDS * sound.samplerate)
        for block in _remainder(name, sound, file, frames, least):
            frames += len(block)
            yield block
    elif unread:
        warn(
            name,
            f"the header covers {frames / sound.samplerate:.2f} s, and that was read; "
            f"{unread:,} more bytes follow, which may be audio",
        )

    is_short = frames < round((claimed_seconds or 0) * sound.samplerate)
    if frames and (
        is_short or (failed and not claimed_seconds) or completeness.shows_damage(sound, file)
    ):
        warn_cut_off(name, frames / sound.samplerate)
    elif not frames:
        raise AudioError(f"{name}: is damaged; none of its samples can be decoded")


def _remainder(
    name: str, sound: soundfile.SoundFile, file: BinaryIO, skip: int, least: int
) -> Iterator[Floats]:
    """What PyAV decodes after the first `skip` frames, if that is more than `least`."""
    from .containers import Container

    held: list[Floats] = []
    found = -skip
    with suppress(AudioError), Container(name, file) as container:
        for block in container.blocks(sound.samplerate, sound.channels):
            found += len(block)
            if found > 0:
                held.append(block[-found:])
            if found > least:
                yield from held
                held.clear()

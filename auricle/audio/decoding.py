"""Decodes a file by its content."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import soundfile

from ..errors import AudioError
from .recording import BLOCK_FRAMES, Floats, Recording, check_claims


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks around each block that it reads, which damages MP3, Opus and FLAC."""

    def seekable(self) -> bool:
        return False


@contextmanager
def decode(name: str, file: BinaryIO) -> Iterator[Recording]:
    if not file.seek(0, os.SEEK_END):
        raise AudioError(f"{name}: is empty")
    file.seek(0)
    try:
        sound = _SequentialFile(os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        raise AudioError(f"{name}: is not audio in any format that Auricle reads") from None

    def blocks() -> Iterator[Floats]:
        while len(block := sound.read(BLOCK_FRAMES, "float32", always_2d=True)):
            yield block

    with sound:
        seconds = sound.frames / sound.samplerate
        check_claims(name, sound.samplerate, sound.channels, seconds)
        yield Recording(name, sound.samplerate, blocks(), seconds)

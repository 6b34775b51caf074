"""A file's way to samples: choose a decoder, read, read on if it stopped early, and judge."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, Protocol

from ..aliases import Floats
from ..errors import AudioError
from .completeness import Findings, judge
from .libsndfile import open_padded_mp3, open_sound
from .recording import Recording, check_claims


class Decoder(Protocol):
    rate: int
    channels: int
    # A guess at the length, and the length if the file records it.
    seconds: float | None
    promised_seconds: float | None

    def blocks(self) -> Iterator[Floats]: ...

    def least_remainder(self) -> int | None: ...

    def findings(self, frames: int) -> Findings: ...


@contextmanager
def decode(name: str, file: BinaryIO) -> Iterator[Recording]:
    """`file` is an unbuffered regular file."""
    if not file.seek(0, os.SEEK_END):
        raise AudioError(f"{name}: is empty")
    file.seek(0)
    with ExitStack() as stack:
        decoder = open_sound(file, stack) or _identified_by_ffmpeg(name, file, stack)
        check_claims(name, decoder.rate, decoder.channels, decoder.promised_seconds)
        yield Recording(name, decoder.rate, _blocks(name, file, decoder), decoder.seconds)


def _identified_by_ffmpeg(name: str, file: BinaryIO, stack: ExitStack) -> Decoder:
    # PyAV is slow to import, and most files do not need it.
    from .containers import Container, TrackDecoder

    container = stack.enter_context(Container(name, file))
    is_mp3 = container.format == "mp3"
    return (open_padded_mp3(file, stack) if is_mp3 else None) or TrackDecoder(container)


def _blocks(name: str, file: BinaryIO, decoder: Decoder) -> Iterator[Floats]:
    frames = 0
    for block in decoder.blocks():
        frames += len(block)
        yield block
    if (least := decoder.least_remainder()) is not None:
        for block in _remainder(name, file, decoder, frames, least):
            frames += len(block)
            yield block
    judge(name, frames / decoder.rate, decoder.findings(frames))


def _remainder(
    name: str, file: BinaryIO, first: Decoder, skip: int, least: int
) -> Iterator[Floats]:
    """What PyAV decodes after the first `skip` frames, if that is more than `least`."""
    from .containers import Container

    held: list[Floats] = []
    found = -skip
    with suppress(AudioError), Container(name, file) as container:
        for block in container.blocks(container.frames(), first.rate, first.channels):
            found += len(block)
            if found > 0:
                held.append(block[-found:])
            if found > least:
                yield from held
                held.clear()

"""A file's way to samples: choose a decoder, read, read on if it stopped early, and judge."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, NamedTuple, Protocol

from ...errors import AudioError
from ..recording import Block, Recording, check_claims, warn
from .completeness import Findings, judge
from .headers import check_is_no_archive, chunks_of, sphere_advice
from .libsndfile import open_padded_mp3, open_sound
from .long_wav import open_long_wav
from .ogg import Link, links_of


class Decoder(Protocol):
    # Those of the first block.
    rate: int
    channels: int
    # A guess at the length, and the length if the file records it.
    seconds: float | None
    promised_seconds: float | None

    def blocks(self) -> Iterator[Block]: ...

    def skip(self, frames: int) -> int: ...

    def least_remainder(self) -> float | None: ...

    def findings(self, seconds: float) -> Findings: ...


class Description(NamedTuple):
    """What a file's header says. One in pieces has several links, or gaps, that it leaves out."""

    rate: int
    channels: int
    seconds: float | None
    is_in_pieces: bool


@contextmanager
def decode(name: str, file: BinaryIO, track: int | None) -> Iterator[Recording]:
    """`file` is an unbuffered regular file."""
    links = links_of(file)
    with ExitStack() as stack:
        if len(links) > 1:
            blocks = _chained(name, file, track, links)
            stack.callback(blocks.close)
            yield Recording(name, blocks)
            return
        decoder = _decoder(name, file, track, links, stack)
        reading = _Reading(name, file, decoder)
        yield Recording(name, reading.blocks(), decoder.seconds, reading.skip)


def describe(name: str, file: BinaryIO, track: int | None) -> Description:
    links = links_of(file)
    with ExitStack() as stack:
        found = _decoder(name, file, track or 0, links, stack)
    is_in_pieces = len(links) > 1 or not all(link.is_unbroken for link in links)
    return Description(found.rate, found.channels, found.seconds, is_in_pieces)


def _decoder(
    name: str, file: BinaryIO, track: int | None, links: Sequence[Link], stack: ExitStack
) -> Decoder:
    if not file.seek(0, os.SEEK_END):
        raise AudioError(f"{name}: is empty")
    check_is_no_archive(name, file)
    file.seek(0)
    decoder: Decoder | None = None
    # libsndfile knows of no other tracks, and of no timestamps.
    if not track and all(link.is_unbroken and link.streams == 1 for link in links):
        decoder = open_long_wav(file) or open_sound(file, stack)
    try:
        decoder = decoder or _identified_by_ffmpeg(name, file, track, stack)
    except AudioError:
        if not track and (advice := sphere_advice(file)):
            raise AudioError(f"{name}: {advice}") from None
        raise
    check_claims(name, decoder.rate, decoder.channels, decoder.promised_seconds)
    return decoder


def _identified_by_ffmpeg(
    name: str, file: BinaryIO, track: int | None, stack: ExitStack
) -> Decoder:
    # PyAV is slow to import, and most files do not need it.
    from .containers import Container, TrackDecoder

    container = stack.enter_context(Container(name, file, track))
    is_mp3 = container.format == "mp3" and not track
    return (open_padded_mp3(file, stack) if is_mp3 else None) or TrackDecoder(container)


def _chained(
    name: str, file: BinaryIO, track: int | None, links: Sequence[Link]
) -> Generator[Block, None, None]:
    """Each link of a chained Ogg is a file in itself, with its own codec, rate and channels."""
    seconds, unread = 0.0, []
    for number, link in enumerate(links, 1):
        with tempfile.TemporaryFile(buffering=0) as copy, ExitStack() as stack:
            copy.writelines(chunks_of(file, link.start, link.end))
            part = f"{name}, part {number} from {seconds:.2f} s"
            try:
                decoder = _decoder(part, copy, track, [link], stack)
                for block in _Reading(part, copy, decoder).blocks():
                    seconds += block.seconds
                    yield block
            except AudioError as error:
                unread.append(error)
                if len(unread) == len(links):
                    raise unread[0] from None
                warn(part, f"is left out: {str(error).removeprefix(f'{part}: ')}")


class _Reading:
    def __init__(self, name: str, file: BinaryIO, decoder: Decoder) -> None:
        self._name, self._file, self._decoder = name, file, decoder
        self._seconds, self._has_handed_over = 0.0, False

    def blocks(self) -> Iterator[Block]:
        yield from map(self._counted, self._decoder.blocks())
        if (least := self._decoder.least_remainder()) is not None:
            self._has_handed_over = True
            yield from map(self._counted, self._remainder(self._seconds, least))
        judge(self._name, self._seconds, self._decoder.findings(self._seconds))

    def skip(self, frames: int) -> int:
        skipped = 0 if self._has_handed_over else self._decoder.skip(frames)
        self._seconds += skipped / self._decoder.rate
        return skipped

    def _counted(self, block: Block) -> Block:
        self._seconds += block.seconds
        return block

    def _remainder(self, known: float, least: float) -> Iterator[Block]:
        """What PyAV decodes after the first `known` seconds, if that is more than `least`."""
        from .containers import Container

        held: list[Block] = []
        found = -known
        with suppress(AudioError), Container(self._name, self._file, 0) as container:
            for block in container.blocks():
                found += block.seconds
                if (new := round(found * block.rate)) > 0:
                    held.append(Block(block.samples[-new:], block.rate))
                if found > least:
                    yield from held
                    held.clear()

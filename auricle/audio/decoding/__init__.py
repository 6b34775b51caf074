"""Decodes an audio file: chooses a decoder, reads to the end, and checks that nothing was lost.

A frame here is one sample of every channel, and a block is an array of frames. A part is one of
several files that were joined end to end, or the whole of an ordinary file.
"""

from __future__ import annotations

import sys
import tempfile
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from typing import BinaryIO, NamedTuple, Protocol

from ...errors import AudioError
from ...wording import option
from ..recording import Block, Recording, check_claims, note, noting
from .breaks import BreakWatch
from .completeness import Findings, check_is_complete, lacks_stated_bytes, partial_advice
from .extents import stated_end
from .flac import flac_states_length
from .headers import Part, check_is_no_archive, chunks_of, size_of, sphere_advice
from .joins import joined_files
from .libsndfile import open_padded_mp3, open_sound
from .long_wav import open_long_wav
from .mpeg import first_frame
from .ogg import links_of
from .riff import (
    check_samples_are_no_stream,
    check_samples_fill_their_bytes,
    is_empty,
    joined_wavs,
    wav_header,
)
from .tags import end_of_id3, start_of_final_tags


class Decoder(Protocol):
    """The interface of the decoders: libsndfile, PyAV, and the reader of long WAV files."""

    # The sample rate and the channel count of the first block.
    rate: int
    channels: int
    # `seconds` estimates the length. `promised_seconds` is the length that the file states, if any.
    seconds: float | None
    promised_seconds: float | None
    # The seconds by which the sound starts after the picture, or after another track.
    starts_at: float

    def blocks(self) -> Iterator[Block]: ...

    def skip(self, frames: int) -> int:
        """Seeks forward by at most `frames` frames, and returns the number skipped.

        The number is 0 if a seek could give other samples than decoding straight through would.
        The caller then decodes the unwanted audio and discards it.
        """

    def least_remainder(self) -> float | None:
        """Returns the seconds that a remainder must exceed to be kept, or None not to look for one.

        libsndfile may stop before a file's audio ends. PyAV then decodes the file again, and
        whatever it finds past that point is the remainder. A very short remainder may be only the
        codec's padding, which decoders trim differently. Call this after the last block.
        """

    def findings(self, seconds: float) -> Findings:
        """Reports damage and unread data, given that `seconds` of audio were read in all."""

    @property
    def offset(self) -> int:
        """An offset in the file, at or after the start of the last packet that was decoded."""

    def first_break(self, limit: int) -> int | None:
        """Finds the first offset before `limit` at which sound may have been lost unseen."""


class Description(NamedTuple):
    """What a file's header says about its audio."""

    rate: int
    channels: int
    seconds: float | None


class _Source(NamedTuple):
    """An unbuffered regular file, with its name and the options for reading it."""

    name: str
    file: BinaryIO
    track: int | None
    partial: bool


@contextmanager
def decode(name: str, file: BinaryIO, track: int | None, partial: bool) -> Iterator[Recording]:
    """Opens an unbuffered regular file as a recording. With `partial`, damage only warns."""
    source, parts = _Source(name, file, track, partial), _parts_of(file)
    with ExitStack() as stack:
        if len(parts) > 1:
            joined = _JoinedReader(source, parts)
            yield Recording(name, stack.enter_context(closing(joined.blocks())), check=joined.check)
            return
        source = _isolated(source, parts[0], stack)
        decoder = _decoder(source, parts[0], stack)
        reader = _CheckedPartReader(source, parts[0], decoder)
        blocks = stack.enter_context(closing(reader.blocks()))
        yield Recording(name, blocks, decoder.seconds, reader.skip, reader.check, decoder.starts_at)


def describe(name: str, file: BinaryIO, track: int | None) -> Description:
    """Returns a file's sample rate, channels and length, without decoding all of it."""
    first, *_ = (links := links_of(file)) or [_after_first_tags(file)]
    with ExitStack() as stack:
        source = _Source(name, file, track or 0, True)
        # Ogg's decoders stop at the end of the first link by themselves.
        decoder = _decoder(source if links else _isolated(source, first, stack), first, stack)
    return Description(decoder.rate, decoder.channels, decoder.seconds)


def unbroken_seconds(name: str, file: BinaryIO, track: int | None) -> float | None:
    """Reads a file to its end, seeking where it can, and returns its length.

    Returns None if it has a join, a gap, or a change of rate or channels. Damage raises an error.
    """
    source, (first, *others) = _Source(name, file, track or 0, False), _parts_of(file)
    with ExitStack() as stack, noting(notes := list[str]()):
        source = _isolated(source, first, stack)
        reader = _CheckedPartReader(source, first, decoder := _decoder(source, first, stack))
        seconds, layout = reader.skip(sys.maxsize) / decoder.rate, (decoder.rate, decoder.channels)
        for block in stack.enter_context(closing(reader.blocks())):
            if (block.rate, block.samples.shape[1]) != layout:
                return None
            seconds += block.seconds
        return None if others or notes else seconds


def _parts_of(file: BinaryIO) -> list[Part]:
    """Splits a chained Ogg file, or files that were joined, into parts. Others are one part."""
    parts = links_of(file) or joined_wavs(file) or joined_files(file) or [_after_first_tags(file)]
    if _is_mp3(file):
        parts[0].start = 0
    return parts


def _after_first_tags(file: BinaryIO) -> Part:
    start, size = end_of_id3(file), size_of(file)
    return Part(0 if _is_mp3(file) or start >= size else start, size)


def _is_mp3(file: BinaryIO) -> bool:
    """An MP3 keeps its tags, because its decoder skips them, and leaving them out costs a copy."""
    return first_frame(file) is not None


def _isolated(source: _Source, part: Part, stack: ExitStack) -> _Source:
    """Returns a source that holds only the part, and marks the part as damaged if it is cut off."""
    file = _cut_out(source.file, part.start, part.end, stack)
    # No decoder reads the tags that follow a stated length.
    if not (flac_states_length(file) or stated_end(file) or _is_mp3(file)):
        file = _cut_out(file, 0, start_of_final_tags(file), stack)
    part.is_damaged |= lacks_stated_bytes(file)
    return source._replace(file=file)


def _cut_out(file: BinaryIO, start: int, end: int, stack: ExitStack) -> BinaryIO:
    if (start, end) == (0, size_of(file)):
        return file
    copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    copy.writelines(chunks_of(file, start, end))
    return copy


def _decoder(source: _Source, part: Part, stack: ExitStack) -> Decoder:
    """Opens the first decoder that suits the file: the long WAV reader, libsndfile, or PyAV."""
    name, file, track, _ = source
    if not size_of(file):
        raise AudioError(f"{name}: is empty")
    check_is_no_archive(name, file)
    check_samples_fill_their_bytes(name, wav := wav_header(file))
    check_samples_are_no_stream(name, file, wav)
    # FFmpeg would take an empty WAV's tags for its samples.
    if wav and is_empty(file, wav, size_of(file)):
        raise AudioError(f"{name}: holds no samples")
    file.seek(0)
    decoder: Decoder | None = None
    # libsndfile cannot choose a track or follow timestamps.
    if not track and not part.has_gaps and part.streams == 1:
        decoder = open_long_wav(file, wav) or open_sound(file, stack)
    try:
        decoder = decoder or _identified_by_ffmpeg(source, part, stack)
    except AudioError:
        if not track and (advice := sphere_advice(file)):
            raise AudioError(f"{name}: {advice}") from None
        raise
    check_claims(name, decoder.rate, decoder.channels, decoder.promised_seconds)
    return decoder


def _identified_by_ffmpeg(source: _Source, part: Part, stack: ExitStack) -> Decoder:
    """Opens the file with PyAV. If it proves to be an MP3, libsndfile gets a second try."""
    # PyAV is slow to import, and most files do not need it.
    from .containers import Container
    from .track_decoder import TrackDecoder

    container = stack.enter_context(Container(*source, has_lost_data=part.is_damaged))
    is_mp3 = container.format == "mp3" and not source.track
    return (open_padded_mp3(source.file, stack) if is_mp3 else None) or TrackDecoder(container)


class _JoinedReader:
    """A reader of each part in turn. Parts may differ in codec, rate and channels."""

    def __init__(self, source: _Source, parts: Sequence[Part]) -> None:
        self._source, self._parts = source, parts
        # The part that is open, and the time at which it starts.
        self._open: tuple[_CheckedPartReader, float] | None = None

    def blocks(self) -> Generator[Block, None, None]:
        source, errors, seconds = self._source, [], 0.0
        for number, part in enumerate(self._parts, 1):
            name = f"{source.name}, part {number} from {seconds:.2f} s"
            try:
                with self._reader(source._replace(name=name), part, seconds) as reader:
                    for block in reader.blocks():
                        seconds += block.seconds
                        yield block
            except AudioError as error:
                errors.append(error)
                if not source.partial:
                    raise AudioError(f"{_cause_of(error)}; {partial_advice()}") from None
                if not seconds and len(errors) == len(self._parts):
                    raise errors[0] from None
                note(name, f"is left out: {str(error).removeprefix(f'{name}: ')}")

    def check(self, seconds: float) -> None:
        # Each earlier part was checked when it ended.
        if self._open and seconds > self._open[1]:
            self._open[0].check(seconds - self._open[1])

    @contextmanager
    def _reader(self, source: _Source, part: Part, start: float) -> Iterator[_CheckedPartReader]:
        with ExitStack() as stack:
            source = _isolated(source, part, stack)
            decoder = _decoder(source, part, stack)
            if decoder.starts_at and source.track is None:
                raise AudioError(
                    f"{source.name}: its sound starts {decoder.starts_at:.2f} s after its picture; "
                    f"to join the sound with no gap, pass {option('track', 0)}"
                )
            self._open = _CheckedPartReader(source, part, decoder), start
            stack.callback(setattr, self, "_open", None)
            yield self._open[0]


def _cause_of(error: AudioError) -> str:
    return str(error).removesuffix(f"; {partial_advice()}")


class _CheckedPartReader:
    """A reader of one part of a file, which checks that the whole part was decoded.

    If the decoder stops early, PyAV decodes the remainder.
    """

    def __init__(self, source: _Source, part: Part, decoder: Decoder) -> None:
        self._source, self._part, self._decoder = source, part, decoder
        self._watch = BreakWatch(decoder.first_break, part.broken_at)
        self._seconds, self._decoder_has_ended, self._is_damaged = 0.0, False, part.is_damaged

    def blocks(self) -> Generator[Block, None, None]:
        source, decoder = self._source, self._decoder
        yield from map(self._counted, decoder.blocks())
        self._decoder_has_ended = True
        if (least := decoder.least_remainder()) is not None:
            yield from map(self._counted, self._remainder(self._seconds, least))
        findings = decoder.findings(self._seconds)
        findings = findings._replace(is_damaged=findings.is_damaged or self._is_damaged)
        check_is_complete(source.name, source.file, self._seconds, findings, source.partial)

    def skip(self, frames: int) -> int:
        skipped = 0 if self._decoder_has_ended else self._decoder.skip(frames)
        self._seconds += skipped / self._decoder.rate
        return skipped

    def check(self, seconds: float) -> None:
        """Refuses the first `seconds` if they follow a loss. With `partial`, it only warns."""
        if self._watch.has_a_break_before(seconds) and (cause := self._cause_of_refusal):
            if not self._source.partial:
                raise AudioError(f"{cause}; {partial_advice()}")
            note(self._source.name, cause.removeprefix(f"{self._source.name}: "))

    @cached_property
    def _cause_of_refusal(self) -> str:
        """Decodes the whole part afresh and returns its error, since some breaks lose nothing."""
        source = self._source._replace(partial=False)
        with ExitStack() as stack, noting([]):
            # Both decoders use the file's one position, so the first must get it back.
            stack.callback(source.file.seek, source.file.tell())
            try:
                decoder = _decoder(source, self._part, stack)
                deque(_CheckedPartReader(source, self._part, decoder).blocks(), maxlen=0)
            except AudioError as error:
                return _cause_of(error)
        return ""

    def _counted(self, block: Block) -> Block:
        self._seconds += block.seconds
        self._watch.mark(self._seconds, self._decoder.offset)
        return block

    def _remainder(self, known: float, least: float) -> Iterator[Block]:
        """Yields what PyAV decodes after `known` seconds, if it lasts over `least` seconds."""
        from .containers import Container

        # `least` is 0 if libsndfile failed. It is positive if libsndfile only left bytes unread,
        # as in joined MP3 files. FFmpeg mistakes their later tags for damage, so in that case its
        # reports of damage are ignored.
        may_be_joined = least > 0
        name, file, _, partial = self._source
        held: list[Block] = []
        extra_seconds = -known  # PyAV starts from the beginning, `known` seconds too early.
        with suppress(AudioError), Container(name, file, 0, partial or may_be_joined) as container:
            for block in container.blocks():
                extra_seconds += block.seconds
                if (extra_frames := round(extra_seconds * block.rate)) > 0:
                    held.append(Block(block.samples[-extra_frames:], block.rate))
                if extra_seconds > least:
                    yield from held
                    held.clear()
            if not may_be_joined:
                self._is_damaged |= container.findings(known + extra_seconds, None).is_damaged

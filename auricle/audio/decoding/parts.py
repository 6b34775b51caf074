"""Splits a file into its parts, and opens the decoder that suits each."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple, Protocol

from ...errors import AudioError
from ..recording import Block, check_claims
from .completeness import Findings, lacks_stated_bytes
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


class Source(NamedTuple):
    """An unbuffered regular file, with its name and the options for reading it."""

    name: str
    file: BinaryIO
    track: int | None
    partial: bool


def parts_of(file: BinaryIO) -> list[Part]:
    """Splits a chained Ogg file, or files that were joined, into parts. Others are one part."""
    parts = links_of(file) or joined_wavs(file) or joined_files(file) or [after_first_tags(file)]
    if _is_mp3(file):
        parts[0].start = 0
    return parts


def after_first_tags(file: BinaryIO) -> Part:
    start, size = end_of_id3(file), size_of(file)
    return Part(0 if _is_mp3(file) or start >= size else start, size)


def _is_mp3(file: BinaryIO) -> bool:
    """An MP3 keeps its tags, because its decoder skips them, and leaving them out costs a copy."""
    return first_frame(file) is not None


def isolated(source: Source, part: Part, stack: ExitStack) -> Source:
    """Returns a source that holds only the part, and marks a part that lacks bytes as damaged."""
    file = _cut_out(source.file, part.start, part.end, stack)
    # No decoder reads the tags that follow a stated length.
    if not (flac_states_length(file) or stated_end(file) or _is_mp3(file)):
        file = _cut_out(file, 0, start_of_final_tags(file), stack)
    # A size cannot tell bytes that were cut off the end from bytes that were lost earlier.
    if lacks_stated_bytes(file):
        part.is_damaged, part.broken_at = True, 0
    return source._replace(file=file)


def _cut_out(file: BinaryIO, start: int, end: int, stack: ExitStack) -> BinaryIO:
    if (start, end) == (0, size_of(file)):
        return file
    copy = stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
    copy.writelines(chunks_of(file, start, end))
    return copy


def decoder_for(source: Source, part: Part, stack: ExitStack) -> Decoder:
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


def _identified_by_ffmpeg(source: Source, part: Part, stack: ExitStack) -> Decoder:
    """Opens the file with PyAV. If it proves to be an MP3, libsndfile gets a second try."""
    # PyAV is slow to import, and most files do not need it.
    from .containers import Container
    from .track_decoder import TrackDecoder

    container = stack.enter_context(Container(*source, has_lost_data=part.is_damaged))
    is_mp3 = container.format == "mp3" and not source.track
    return (open_padded_mp3(source.file, stack) if is_mp3 else None) or TrackDecoder(container)

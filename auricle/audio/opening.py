"""Opens each kind of audio input (a file, bytes, an array, a dict, a stream) as a recording."""

from __future__ import annotations

import io
import os
import shutil
import stat
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np

from ..errors import AudioError, AuricleWarning
from ..files import cause_of
from .arrays import array_recording, live_recording
from .recording import Block, Recording, no_such_track, noting
from .resampling import band_limited
from .segment import Deferred, Segment

if TYPE_CHECKING:
    from .decoding import Description

_BYTES = (bytes, bytearray, memoryview)


def as_segment(audio: Any) -> Segment:
    """Wraps any audio in a segment, unless it is one already.

    An audio dict's start, end and channel fill in whichever of them the segment lacks.
    """
    segment = audio if isinstance(audio, Segment) else Segment(audio)
    if not isinstance(entry := segment.audio, Mapping):
        return segment
    # In a data frame, an empty cell is NaN, and turns the integers of its column into floats.
    cells = {name: entry.get(name) for name in ("start", "end", "channel", "offset", "duration")}
    stated = {name: cell for name, cell in cells.items() if cell is not None and cell == cell}
    if isinstance(stated.get("channel"), float) and stated["channel"].is_integer():
        stated["channel"] = int(stated["channel"])
    offset, duration = stated.pop("offset", 0), stated.pop("duration", 0)
    offset_would_be_lost = offset and "start" not in stated
    duration_would_be_lost = duration and "start" in stated and "end" not in stated
    if offset_would_be_lost or duration_would_be_lost:
        raise ValueError("an audio dict's offset and duration are not read; give start and end")
    inner_audio = entry if held_key(entry) in ("array", "raw") else from_dataset(entry, None)[0]
    stated = {name: cell for name, cell in stated.items() if getattr(segment, name) is None}
    return replace(segment, audio=inner_audio, **stated)


@contextmanager
def open_audio(
    audio: Any,
    sample_rate: float | None = None,
    live: bool = False,
    track: int | None = None,
    partial: bool = False,
) -> Iterator[Recording]:
    """Opens any audio as a recording.

    `sample_rate` applies only to arrays that do not come with a rate. With `live`, the audio may be
    an iterable of arrays.
    """
    with ExitStack() as stack:
        name, band_limit, notes = None, None, list[str]()
        if isinstance(audio, Deferred):
            name, band_limit = audio.name, audio.band_limit
            with _as_audio_errors(name):
                audio = stack.enter_context(audio.fetched())
        with noting(notes):
            recording = _recording(name, audio, sample_rate, live, track, partial, stack)
        noter = _Noter(recording, notes)
        recording = replace(recording, blocks=noter.blocks(), check=noter.check, notes=notes)
        yield band_limited(recording, band_limit) if band_limit else recording


def _recording(
    name: str | None,
    audio: Any,
    sample_rate: float | None,
    live: bool,
    track: int | None,
    partial: bool,
    stack: ExitStack,
) -> Recording:
    audio = decoded(audio) if is_decoder(audio) else audio
    is_decoded = isinstance(audio, Mapping) and audio.get("is_decoded", False)
    if isinstance(audio, Mapping):
        audio, sample_rate = from_dataset(audio, sample_rate)
    if is_file(audio):
        from .decoding import decode

        name = name or _name_of(audio)
        file = stack.enter_context(_opened(name, audio))
        return stack.enter_context(decode(name, file, track, partial))
    name = name or ("the audio stream" if live else "the audio array")
    if track:
        raise no_such_track(name, track, 1)
    if live:
        return live_recording(name, audio, sample_rate)
    return array_recording(name, audio, sample_rate, is_decoded)


class _Noter:
    """Runs a recording's decoding, and issues a warning for each new note that it adds.

    Notes are collected around each call, because a different thread may make the next one.
    """

    def __init__(self, recording: Recording, notes: list[str]) -> None:
        self._recording, self._notes, self._warned_count = recording, notes, 0

    def blocks(self) -> Iterator[Block]:
        while True:
            with noting(self._notes):
                block = next(self._recording.blocks, None)
            self._warn()
            if block is None:
                return
            yield block

    def check(self, seconds: float) -> None:
        with noting(found := list[str]()):
            self._recording.check(seconds)
        self._notes += [message for message in found if message not in self._notes]
        self._warn()

    def _warn(self) -> None:
        for message in self._notes[self._warned_count :]:
            warn(message)
        self._warned_count = len(self._notes)


def warn(message: str) -> None:
    """Issues an `AuricleWarning`, even if the same message has been shown before."""
    # Without a registry, Python shows repeats. All arrays have the same name, so their messages
    # would otherwise be taken for repeats.
    warnings.warn_explicit(message, AuricleWarning, "auricle", 0, "auricle.audio")


def description_of(path: str, track: int | None = None) -> Description | None:
    """Describes a file from its header. Returns None if the path is not a readable audio file."""
    from .decoding import describe

    if not os.path.isfile(path):
        return None
    with suppress(AudioError), noting([]), _opened(path, path) as file:
        return describe(path, file, track)
    return None


def unbroken_seconds_of(audio: Any, track: int | None = None) -> float | None:
    """Returns a file's decoded length, or None if it has a break or damage, or cannot be read."""
    from .decoding import unbroken_seconds

    with suppress(AudioError), _opened("the audio", audio) as file:
        return unbroken_seconds("the audio", file, track)
    return None


@contextmanager
def _opened(name: str, audio: Any) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        with _as_audio_errors(name):
            file = _seekable_file(audio, stack)
        yield file


@contextmanager
def _as_audio_errors(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AudioError(f"{name}: {cause_of(error)}") from None


def is_file(audio: Any) -> bool:
    return isinstance(audio, (str, os.PathLike, *_BYTES)) or hasattr(audio, "read")


def is_decoder(audio: Any) -> bool:
    """Tells whether `audio` is a decoder object, which `datasets` yields from version 4 on."""
    return hasattr(audio, "get_all_samples")


def decoded(decoder: Any) -> dict[str, Any]:
    """Decodes a `datasets` decoder into an audio dict, marked as one clip and not a batch."""
    samples = decoder.get_all_samples()
    return {"array": samples.data, "sampling_rate": samples.sample_rate, "is_decoded": True}


def is_series_of_blocks(audio: Any) -> bool:
    """Tells whether `audio` is an iterable of blocks of samples, rather than one whole input."""
    if isinstance(audio, list | tuple):
        return bool(audio) and np.ndim(audio[0]) > 0
    is_one_input = is_file(audio) or isinstance(audio, Mapping) or hasattr(audio, "__array__")
    return isinstance(audio, Iterable) and not is_one_input


def held_key(entry: Mapping[str, Any]) -> str | None:
    """Returns the key under which an audio dict holds its audio, or None if it holds none."""
    return next((k for k in ("array", "raw", "bytes", "path") if entry.get(k) is not None), None)


def from_dataset(entry: Mapping[str, Any], sample_rate: float | None) -> tuple[Any, Any]:
    """Returns an audio dict's audio and sample rate. The rate defaults to `sample_rate`."""
    rates = [rate for key in ("sampling_rate", "sample_rate") if (rate := entry.get(key))]
    if len(rates) == 2 and rates[0] != rates[1]:
        raise ValueError(
            f"an audio dict has sampling_rate {rates[0]}, but sample_rate {rates[1]}; "
            "give only one of them"
        )
    if key := held_key(entry):
        return entry[key], rates[0] if rates else sample_rate
    raise ValueError(
        f"an audio dict needs 'array' and 'sampling_rate', 'bytes' or 'path'; got {list(entry)}"
    )


def _name_of(audio: Any) -> str:
    if isinstance(audio, str | os.PathLike):
        return os.fsdecode(audio)
    name = getattr(audio, "name", None)
    return name if isinstance(name, str) else "the audio data"


def _seekable_file(audio: Any, stack: ExitStack) -> BinaryIO:
    """Opens the audio as a regular file on disk, and copies it to a temporary file if need be.

    A regular file is needed because container formats seek. Also, a decoder that reads through
    Python callbacks swallows their exceptions, including Ctrl-C.
    """
    if isinstance(audio, str | os.PathLike):
        if "\0" in os.fsdecode(audio):
            raise OSError("a path cannot hold a NUL character")
        audio = stack.enter_context(open(audio, "rb", buffering=0))  # noqa: SIM115
        if stat.S_ISREG(os.fstat(audio.fileno()).st_mode):
            file: BinaryIO = audio
            return file
    if not isinstance(audio, _BYTES) and not isinstance(audio.read(0), bytes):
        raise TypeError(f"{type(audio).__name__} does not read bytes; open the file in binary mode")
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    shutil.copyfileobj(io.BytesIO(audio) if isinstance(audio, _BYTES) else audio, copy)
    copy.flush()
    if not copy.tell() and hasattr(audio, "seekable") and audio.seekable() and audio.tell():
        raise OSError("the file object is at its end; call seek(0) first")
    return stack.enter_context(open(copy.fileno(), "rb", buffering=0, closefd=False))

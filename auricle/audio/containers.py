"""Decodes the formats that soundfile does not, videos among them, through PyAV."""

from __future__ import annotations

import errno
import io
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any, BinaryIO

import av
import numpy as np

from ..aliases import Floats
from ..errors import AudioError
from .completeness import Findings
from .recording import BLOCK_FRAMES, check_claims, warn

# Containers that hold their own data. Playlists, and whatever else names another file or a URL,
# are left out, and no protocol is allowed for good measure.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,dv,eac3,flac,flv,loas,matroska,mov,mp3,mpc,"
    "mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,qcp,rm,shn,sox,tak,truehd,tta,voc,w64,wav,wv,xwma"
)
_LOCAL_ONLY = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# These record their length. For the others FFmpeg guesses it from the bit rate.
_WITH_LENGTH = ("mov", "matroska", "asf", "flac", "caf", "wv", "ape", "tta", "flv", "ogg")
_LENGTH_SLACK_SECONDS = 0.3


@contextmanager
def _as_damage(report: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    # PyAV raises IndexError for a stream that first appears midway.
    except (av.FFmpegError, IndexError):
        report()
    except OSError as error:
        # A wild offset in the file made a seek fail.
        if error.errno != errno.EINVAL:
            raise
        report()


class Container:
    """The first sound track of a file."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name = name
        self._damaged = False
        self._reached = 0.0
        self._track_span = [math.inf, -math.inf]
        file.seek(0)
        # It has no name, whose extension would sway FFmpeg's guess. And it runs no Python code, in
        # which Ctrl-C could be raised: PyAV would take that for the end of the file.
        source = io.FileIO(file.fileno(), closefd=False)
        with _as_damage(self._refuse):
            self._input = av.open(
                source, "r", container_options=_LOCAL_ONLY, metadata_errors="ignore"
            )
        self.format = self._input.format.name.split(",")[0]

    def __enter__(self) -> Container:
        return self

    def __exit__(self, *exception: object) -> None:
        self._input.close()

    @property
    def seconds(self) -> float | None:
        return (self._input.duration or 0) / av.time_base or None

    @property
    def tracks(self) -> int:
        return len(self._input.streams.audio)

    def shows_damage(self, seconds_read: float, promised: float | None) -> bool:
        # It may stop early, or have a hole that shifts all that follows.
        span = self._track_span[1] - self._track_span[0]
        missing = max(promised - self._reached, span - seconds_read) if promised else 0
        return self._damaged or missing > _LENGTH_SLACK_SECONDS

    def frames(self) -> Iterator[av.AudioFrame]:
        if not self._input.streams.audio:
            raise AudioError(f"{self.name}: has no sound track")
        track = self._input.streams.audio[0]
        decoder: Any = track.codec_context
        if decoder is None:
            raise AudioError(f"{self.name}: there is no decoder for its sound track")
        if decoder.sample_rate and decoder.channels:
            check_claims(self.name, decoder.sample_rate, decoder.channels, None)
        # A WAV of unknown length is read in packets of one size, so its last is always short.
        ends_anywhere = self.format in ("wav", "w64")
        with _as_damage(self._note_damage):
            for packet in self._input.demux():
                if packet.pts is not None and packet.time_base:
                    end = (packet.pts + (packet.duration or 0)) * packet.time_base
                    self._reached = max(self._reached, float(end))
                    if packet.stream is track:
                        start = max(float(packet.pts * packet.time_base), 0)
                        self._track_span = [min(self._track_span[0], start), float(end)]
                if packet.stream is track:
                    self._damaged |= packet.is_corrupt and not ends_anywhere
                    try:
                        yield from decoder.decode(packet)
                    except av.FFmpegError:
                        self._note_damage()

    def blocks(self, frames: Iterator[av.AudioFrame], rate: int, channels: int) -> Iterator[Floats]:
        waiting, count = [], 0
        try:
            for frame in _as_floats(frames, rate, channels):
                waiting.append(frame.to_ndarray().reshape(-1, channels))
                count += frame.samples
                if count >= BLOCK_FRAMES:
                    yield np.concatenate(waiting, dtype=np.float32)
                    waiting, count = [], 0
        except (av.FFmpegError, ValueError) as error:
            raise AudioError(f"{self.name}: its samples cannot be converted: {error}") from None
        if waiting:
            yield np.concatenate(waiting, dtype=np.float32)

    def _note_damage(self) -> None:
        self._damaged = True

    def _refuse(self) -> None:
        raise AudioError(
            f"{self.name}: is not audio in a format that Auricle reads, or is cut off or damaged"
        ) from None


class TrackDecoder:
    def __init__(self, container: Container) -> None:
        self._container, frames = container, container.frames()
        # The decoder has the last word on the rate: for HE-AAC the container gives half of it.
        if (first := next(frames, None)) is None:
            raise AudioError(f"{container.name}: holds no samples that can be decoded")
        self._frames = chain([first], frames)
        self.rate, self.channels = first.sample_rate, first.layout.nb_channels
        self.seconds = container.seconds
        self.promised_seconds = self.seconds if container.format in _WITH_LENGTH else None
        if container.tracks > 1:
            warn(container.name, f"has {container.tracks} sound tracks; only the first is read")

    def blocks(self) -> Iterator[Floats]:
        return self._container.blocks(self._frames, self.rate, self.channels)

    def least_remainder(self) -> None:
        """No other decoder reads further."""

    def findings(self, frames: int) -> Findings:
        return Findings(self._container.shows_damage(frames / self.rate, self.promised_seconds))


def _as_floats(
    frames: Iterator[av.AudioFrame], rate: int, channels: int
) -> Iterator[av.AudioFrame]:
    """Interleaved float frames of one rate and width, even where a broadcast changes midway."""
    converter, current = None, None
    for frame in frames:
        kind = (frame.format.name, frame.layout.name, frame.sample_rate)
        if converter is None or kind != current:
            yield from converter.resample(None) if converter else ()
            layout = frame.layout if frame.layout.nb_channels == channels else f"{channels}c"
            converter, current = av.AudioResampler("flt", layout, rate), kind
        frame.pts = None
        yield from converter.resample(frame)
    yield from converter.resample(None) if converter else ()

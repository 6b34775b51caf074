"""Decodes through PyAV the formats that soundfile cannot read, including video files.

A frame here is FFmpeg's: the samples that one packet decodes to, or that packet's compressed bytes.
Only `BLOCK_FRAMES` counts frames as the rest of the package does, as single time steps.
"""

from __future__ import annotations

import errno
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby, islice
from typing import Any, BinaryIO, cast

import av
import numpy as np

from ...errors import AudioError
from ...wording import option
from ..recording import BLOCK_FRAMES, Block, check_claims, no_such_track, note
from . import demuxers, matroska, opus
from .audit import Audit
from .breaks import first_possible_loss
from .completeness import Findings
from .coverage import Coverage
from .headers import size_of
from .interleaving import Interleaving
from .joins import Reading
from .mpeg import holds_frames
from .tags import end_of_id3
from .timeline import on_timeline

_PROBED_BYTES = 1 << 20
_CONVINCING_FRAMES = 8
_COMFORT_NOISE = (
    "its pauses are AMR comfort noise (DTX), which needs PyAV 19 or later; upgrade, or "
    "convert it with a program that uses opencore-amr"
)
# The tags of old files are often not UTF-8. PyAV 19 tolerates that by default, and no longer has
# the argument that earlier versions need.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class _Stop(Exception):
    """A signal to stop decoding at a gap that was caused by damage."""


@contextmanager
def _as_damage(report: Callable[[], None]) -> Iterator[None]:
    """Catches the exceptions that PyAV raises for a damaged file, and calls `report` instead."""
    try:
        yield
    # PyAV raises IndexError for a stream that first appears midway.
    except (av.FFmpegError, IndexError):
        report()
    except OSError as error:
        # EINVAL means that a corrupt offset in the file made a seek fail.
        if error.errno != errno.EINVAL:
            raise
        report()


class Container:
    """One sound track of a file, opened with PyAV.

    If `track` is None, the first track is read, with a warning if there are others. Decoding stops
    at damage unless `reads_past_damage` is set. `has_lost_data` says that the file is known to lack
    data, so a gap in its timestamps counts as damage.
    """

    def __init__(
        self,
        name: str,
        file: BinaryIO,
        track: int | None,
        reads_past_damage: bool,
        has_lost_data: bool = False,
    ) -> None:
        self.name, self._track, self._reads_past_damage = name, track, reads_past_damage
        self._has_lost_data, self._damaged = has_lost_data, False
        self._problem = ""
        self._size = size_of(file) - end_of_id3(file)
        # In seconds: the latest end of any packet so far, and the track's delay (`_check_start`).
        self._reached = self.late_by = 0.0
        # How far the latest timestamp is ahead of the sound, if the timestamps are not followed.
        self._lag = 0.0
        self._coverage, self._track_index = Coverage(), 0
        self._interleaving: Interleaving | None = None
        self._input = self._open(file)
        self.format = self._input.format.name.split(",")[0]
        if self.format in demuxers.WITH_WHOLE_FLAC_FRAMES and "flac" in self._codecs:
            # Parsers can be turned off only at opening, before the codecs are known.
            self._input.close()
            self._input = self._open(file, fflags="+noparse")
        if self.format == "mp3" and not holds_frames(file, _PROBED_BYTES):
            self._input.close()
            self._refuse()
        self._file = file

    def _open(self, file: BinaryIO, **options: str) -> av.container.InputContainer:
        file.seek(0)
        # PyAV gets a nameless FileIO, so that the extension cannot sway FFmpeg's choice of format.
        # A FileIO also runs no Python code in which Ctrl-C could be raised. PyAV would mistake that
        # exception for the end of the file.
        source = io.FileIO(file.fileno(), closefd=False)
        options |= demuxers.LOCAL_ONLY
        with _as_damage(self._refuse):
            opened: av.container.InputContainer = av.open(
                source, "r", container_options=options, **_ANY_TAGS
            )
        return opened

    def __enter__(self) -> Container:
        return self

    def __exit__(self, *exception: object) -> None:
        self._input.close()

    @property
    def seconds(self) -> float | None:
        return (self._input.duration or 0) / av.time_base or None

    @property
    def promised_seconds(self) -> float | None:
        """The length that the file states, as opposed to FFmpeg's guess from the bit rate."""
        if self.format == "matroska" and not matroska.states_length(self._file):
            return None
        return self.seconds if self.format in demuxers.WITH_LENGTH else None

    @property
    def track_seconds(self) -> float | None:
        """The track's length. If that is not recorded, the track is taken to end with the file."""
        track = self._input.streams.audio[self._track or 0]
        if track.duration and track.time_base:
            return float(track.duration * track.time_base)
        return self.seconds and self.seconds - self.late_by

    @property
    def _codecs(self) -> list[str]:
        return [x.codec_context.name for x in self._input.streams if x.codec_context]

    @property
    def _reading(self) -> Reading:
        format, *tracks = (demuxers.BARE_FORMATS.get(x, x) for x in (self.format, *self._codecs))
        # Other demuxers may take a foreign file's bytes for packets.
        decoded_to = self._coverage.last_start if format == "matroska" else 0
        # Decoding may have stopped at damage, before the last packet.
        return Reading(format, tracks, decoded_to, None if self._damaged else self._coverage.end)

    def findings(self, decoded: float, promised: float | None) -> Findings:
        """Says whether sound was lost, once the track has given `decoded` seconds.

        The file counts as damaged if its packets end well short of `promised` seconds.
        """
        reading, problem = self._reading, self._problem
        if self._interleaving and self._interleaving.is_broken():
            problem = "files with different tracks were joined to make it, so give them one by one"
        if self._damaged or problem:
            return Findings(reading, self._damaged, problem=problem)
        track = cast(av.AudioStream, self._input.streams[self._track_index])
        audit = Audit(self._file, self.format, track, self._coverage, decoded)
        shortfall = (promised or 0) - self._reached
        return audit.findings(reading, self.seconds or 0, shortfall, self._lag)

    @property
    def offset(self) -> int:
        return self._coverage.last_start

    def first_break(self, limit: int) -> int | None:
        """Finds the first offset before `limit` at which sound may have been lost unseen."""
        return first_possible_loss(
            self._file, self.format, self._reading.tracks, self._track_index, self._coverage, limit
        )

    def blocks(self) -> Iterator[Block]:
        return _gathered(self._timed_blocks())

    def _timed_blocks(self) -> Iterator[Block]:
        with suppress(_Stop):
            yield from on_timeline(self.name, self._stamped_blocks(), self._note_gap)

    def _note_gap(self) -> None:
        if self._has_lost_data or self.format in demuxers.WITHOUT_GAPS:
            self._note_damage()
            if not self._reads_past_damage:
                raise _Stop

    def _chosen_track(self) -> av.AudioStream:
        tracks, number = self._input.streams.audio, self._track or 0
        if not tracks:
            raise AudioError(f"{self.name}: has no sound track")
        if number >= len(tracks):
            raise no_such_track(self.name, number, len(tracks))
        if self._track is None and len(tracks) > 1:
            note(
                self.name,
                f"has {len(tracks)} sound tracks; only the first is read, "
                f"unless you choose another, as with {option('track', 1)}",
            )
        chosen: av.AudioStream = tracks[number]
        # Where files were joined, an earlier track may turn into sound and take this number.
        self._track_index = chosen.index
        if self.format in demuxers.BROADCAST:
            self._interleaving = Interleaving(chosen.index)
        return chosen

    def _frames(self, track: av.AudioStream) -> Iterator[av.AudioFrame]:
        decoder: Any = track.codec_context
        if decoder is None:
            raise AudioError(f"{self.name}: there is no decoder for its sound track")
        if decoder.sample_rate and decoder.channels:
            check_claims(self.name, decoder.sample_rate, decoder.channels, None)
        self._set_up(decoder)
        has_begun = False
        with _as_damage(self._note_damage):
            for packet in self._input.demux():
                self._note_packet(packet)
                # An empty packet with a timestamp only updates a header, and fails to decode.
                # One with no timestamp is PyAV's signal to flush the decoder.
                if packet.stream is track and (packet.size or packet.pts is None):
                    self._damaged |= self._is_corrupt(packet, decoder.name)
                    if self._damaged and has_begun and not self._reads_past_damage:
                        return
                    try:
                        yield from (frames := decoder.decode(packet))
                        has_begun |= bool(frames)
                    except av.FFmpegError as error:
                        is_unsupported = isinstance(error, av.error.PatchWelcomeError)
                        if is_unsupported and decoder.name.startswith("amr"):
                            self._problem = _COMFORT_NOISE
                        self._note_damage()

    def _set_up(self, decoder: Any) -> None:
        if self.format == "caf" and decoder.name == "alac":
            # ALAC's last packet gives its own length. FFmpeg would also trim the padding that the
            # CAF header states, and so drop real samples.
            decoder.options = {"flags2": "+skip_manual"}
        if decoder.name in demuxers.WITH_CHECKSUMS:
            decoder.options = {"err_detect": "crccheck+explode"}
        if decoder.name == "opus" and decoder.extradata:
            decoder.extradata = opus.in_byte_order(decoder.extradata)

    def _is_corrupt(self, packet: av.Packet[Any], codec: str) -> bool:
        if packet.is_corrupt and self.format not in demuxers.ENDING_ANYWHERE:
            return True
        # The loss of a track's first packets leaves no gap. It only makes the track start late.
        is_first = self._coverage.packets_by_stream[packet.stream.index] == 1
        if self.format == "matroska" and is_first and packet.pos and (packet.pts or 0) > 0:
            return matroska.breaks_before(self._file, packet.pos)
        return codec == "opus" and opus.is_blank(bytes(packet))

    def _note_packet(self, packet: av.Packet[Any]) -> None:
        # When a packet is out of step, FFmpeg drops all bytes up to the next major sync.
        self._damaged |= self.format == "truehd" and self._coverage.stops_before(packet.pos or 0)
        self._coverage.add(packet.stream.index, packet.pos, packet.size)
        if packet.pts is None or not packet.time_base:
            return
        tick, stream = float(packet.time_base), packet.stream
        self._reached = max(self._reached, (packet.pts + (packet.duration or 0)) * tick)
        if self._interleaving and packet.pos and stream.type in ("audio", "video"):
            time = (packet.pts if packet.dts is None else packet.dts) * tick
            self._interleaving.add(stream.index, stream.type == "audio", packet.pos, time)

    def _proven(self, frames: Iterator[av.AudioFrame]) -> Iterator[av.AudioFrame]:
        """Returns the frames. A format with no signature is refused unless enough frames decode."""
        if self.format not in demuxers.WITHOUT_SIGNATURE:
            return frames
        first = list(islice(frames, _CONVINCING_FRAMES))
        # Fewer frames will do if the file is so small that they could be all of it.
        is_short = len(first) > 1 and not self._damaged and self._size < 4096 * len(first)
        if len(first) < _CONVINCING_FRAMES and not is_short:
            self._refuse()
        return chain(first, frames)

    def _stamped_blocks(self) -> Iterator[tuple[float | None, Block]]:
        """Yields each decoded block with its timestamp in seconds, or with None if it has none."""
        track, is_first, next_pts, end = self._chosen_track(), True, 0, 0.0
        codec = track.codec_context.name if track.codec_context else ""
        has_wrong_times = demuxers.has_wrong_times(self.format, codec)
        # `tick` is the seconds per unit of a timestamp, or 0 to ignore the timestamps.
        tick = float(track.time_base or 0) if self.format in demuxers.WITH_TIMES else 0
        # A broadcast may change its sample format, channel layout or rate midway.
        for (_, layout, rate), frames in groupby(
            self._proven(self._frames(track)), _sample_format_of
        ):
            converter = av.AudioResampler("flt")
            for frame in frames:
                if self.format == "flac" and frame.pts is not None:
                    # The timestamps go back where FLAC files were joined, and mean nothing after.
                    tick = tick if frame.pts >= next_pts else 0
                    next_pts = frame.pts + frame.samples
                time = frame.pts * tick if tick and frame.pts is not None else None
                if has_wrong_times and not is_first and time is not None:
                    self._lag, time = time - end, None
                # Some packets state no duration, and some no time.
                end = (end if time is None else time) + frame.samples / rate
                self._reached = max(self._reached, end)
                if is_first and time is not None:
                    self._check_start(track, time)
                is_first, frame.pts, channels = False, None, frame.layout.nb_channels
                check_claims(self.name, rate, channels, None)
                try:
                    parts = [
                        x.to_ndarray().reshape(-1, channels) for x in converter.resample(frame)
                    ]
                except (av.FFmpegError, ValueError) as error:
                    raise AudioError(
                        f"{self.name}: its {layout} samples cannot be converted: {error}"
                    ) from None
                yield from (
                    (time, Block(np.asarray(samples, np.float32), rate)) for samples in parts
                )

    def _check_start(self, track: av.AudioStream, time: float) -> None:
        """Sets `late_by` to the seconds by which this track starts after the earliest other one."""
        starts = [
            float(stream.start_time * stream.time_base)
            for stream in (*self._input.streams.video, *self._input.streams.audio)
            if stream is not track and stream.start_time is not None and stream.time_base
            if not stream.disposition & stream.disposition.attached_pic
        ]
        self.late_by = max(time - min(starts, default=time), 0)

    def _note_damage(self) -> None:
        self._damaged = True

    def _refuse(self) -> None:
        raise AudioError(
            f"{self.name}: is not audio in a format that Auricle reads, or is cut off or damaged; "
            "raw samples with no header can only be given as an array"
        ) from None


def _sample_format_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _gathered(blocks: Iterable[Block]) -> Iterator[Block]:
    """Joins a codec's short frames into long blocks, which cost less to process."""
    for (rate, _), stretch in groupby(blocks, lambda block: (block.rate, block.samples.shape[1])):
        waiting, count = [], 0
        for block in stretch:
            waiting.append(block.samples)
            if (count := count + len(block.samples)) >= BLOCK_FRAMES:
                yield Block(np.concatenate(waiting, dtype=np.float32), rate)
                waiting, count = [], 0
        if count:
            yield Block(np.concatenate(waiting, dtype=np.float32), rate)

"""Compares a track that FFmpeg decoded without an error with what its file states and holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import BinaryIO

import av

from . import avi, demuxers, mp4
from .completeness import Findings
from .coverage import Coverage
from .extents import musepack_frames
from .hidden_damage import hides_damage
from .joins import Reading
from .timeline import TOLERATED_SECONDS


@dataclass(frozen=True)
class Audit:
    """A track that was decoded to its end, and gave `decoded` seconds."""

    file: BinaryIO
    format: str
    track: av.AudioStream
    coverage: Coverage
    decoded: float

    def findings(self, reading: Reading, stated: float, shortfall: float, lag: float) -> Findings:
        """Says whether sound was lost.

        All arguments but the first are in seconds. `stated` is FFmpeg's length for the file.
        `shortfall` is how far its packets end before a length that can be trusted. `lag` is how far
        the last timestamp is ahead of the sound, if the timestamps were not followed.
        """
        # A track that gave all that its header counts is whole, whatever the rest of the file is.
        if self._gave_all_that_is_counted():
            return Findings(reading)
        # The tenth of a millisecond allows for rounding.
        is_short = self.decoded + 1e-4 < self._least_seconds(stated)
        if is_short or shortfall > demuxers.LENGTH_SLACK_SECONDS:
            return Findings(reading, is_damaged=True)
        if self.format == "avi":
            return self._findings_of_avi(reading)
        if hides_damage(self.file, self.format, reading.tracks, self.coverage):
            return Findings(reading, is_damaged=True)
        return Findings(reading, problem=_problem_of_gaps(lag))

    def _least_seconds(self, stated: float) -> float:
        """Returns what the track must decode to, where its packets' times cannot show a loss."""
        if self.format == "mpc8":  # FFmpeg rounds this format's length down to whole packets.
            return musepack_frames(self.file) / self.track.codec_context.sample_rate
        return stated if self.format in demuxers.WITH_EXACT_LENGTH else 0

    def _gave_all_that_is_counted(self) -> bool:
        """Compares the track with its header's count, which only AVI and a plain MP4 have."""
        track = self.track
        # FFmpeg's `frames` is a count of packets in MP4, and of the time base's ticks in AVI.
        if not 0 < track.frames < demuxers.UNKNOWN_AVI_LENGTH:
            return False
        # The millisecond allows for rounding.
        decoded_ticks = (self.decoded + 1e-3) / float(track.time_base or 1)
        if self.format == "mov" and not mp4.is_fragmented(self.file):
            # An edit may leave out packets, and a decoder may trim the samples in them.
            has_all_packets = self.coverage.packets_by_stream[track.index] >= track.frames
            return has_all_packets or 0 < (track.duration or 0) < decoded_ticks
        return self.format == "avi" and int(track.frames) < decoded_ticks

    def _findings_of_avi(self, reading: Reading) -> Findings:
        survey = avi.survey_of(self.file, self.track.index)
        # FFmpeg may go by the index, and then skips the chunks that a damaged index leaves out.
        was_skipped = self.coverage.bytes_by_stream[self.track.index] < survey.size
        if survey.broken_at is not None or was_skipped:
            return Findings(reading, is_damaged=True)
        # Vorbis has empty chunks without gaps, because its packets last longer than one chunk.
        chunk_seconds = float(self.track.time_base or 0)
        missing = (survey.full_chunks + survey.empty_chunks) * chunk_seconds - self.decoded
        return Findings(reading, problem=_problem_of_gaps(missing if survey.empty_chunks else 0))


def _problem_of_gaps(seconds: float) -> str:
    if seconds <= TOLERATED_SECONDS:
        return ""
    return f"its sound has {seconds:.2f} s of gaps, so later sound would be early"

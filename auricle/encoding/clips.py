"""Prepares the model's inputs: decodes a segment, cuts it into windows, and runs the front end.

The model's input for one window is called a clip. Its rows are the front end's time steps, such as
log-mel columns or samples. Frames are the time steps of the model's output. `front_end.hop` is the
number of samples from one frame to the next, whereas `recipe.hop` is the user's option, in seconds.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ..aliases import Floats
from ..audio.decoder_cache import DecoderCache
from ..audio.features.front_end import Prepared
from ..audio.features.sharing import SharedRows
from ..audio.opening import as_segment, is_file, open_audio, warn
from ..audio.recording import Recording
from ..audio.samples import Pass
from ..audio.segment import Channel, Deferred, Segment, checked_times, has_times
from ..audio.windows import Window, reaching_back, sliding, windows
from ..engine.interface import Clip
from ..errors import AudioError
from ..weights_tools.model_file import ModelFile
from ..wording import for_reader, option
from .prefetching import PrefetchPolicy, Step, Steps
from .recipe import Recipe, Span
from .sketch.forward import Sketch
from .spans import SpanPlan

# A segment may end this far past its audio before the user is told. Times in manifests are rounded,
# and a file's decoded length can differ from the length in its header.
SLACK_SECONDS = 0.15


@dataclass
class Result:
    """A segment with its features.

    Iterating over `pieces` yields the features a window at a time, or raises the segment's error.
    `seconds` is how much audio has been decoded so far. `notes` are remarks for the user about the
    audio, such as that it ended early.
    """

    segment: Segment
    pieces: Iterable[Floats] = ()
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    # With `slide`: the start and the end of each window so far, in seconds of the recording.
    windows: list[tuple[float, float]] = field(default_factory=list)
    # Called with the seconds decoded and the total expected. If it raises, the segment fails.
    progress: Callable[[float, float | None], None] | None = None


@dataclass(frozen=True, kw_only=True)
class PlacedClip(Clip):
    """A clip that knows its place in its segment.

    `first_frame` is the index, among all the segment's frames, of the first frame that the clip
    keeps. `name` is what error messages call the audio.
    """

    name: str
    first_frame: int
    spans: SpanPlan | None
    ends_sliding_window: bool = False


class ClipMaker:
    """Makes the model's inputs for a series of segments. Segments of one file share a decoder.

    Args:
        files_are_stable: The files can be opened later, on another thread. False if the caller
            yields its inputs from a generator, which may overwrite one temporary file for each.
        are_live: The blocks of audio arrive in real time.
        keeps_context: Each window also gives the frames of its overlap and its lookahead.
    """

    def __init__(
        self,
        file: ModelFile,
        recipe: Recipe,
        sketch: Sketch | None = None,
        files_are_stable: bool = False,
        are_live: bool = False,
        keeps_context: bool = False,
    ) -> None:
        self._model, self._recipe, self._sketch = file.model, recipe, sketch
        self._files_are_stable, self._are_live = files_are_stable, are_live
        self._keeps_context = keeps_context
        self.front_end = file.front_end.unhalved if recipe.final_norm is False else file.front_end
        if recipe.normalize is not None:
            self.front_end = self.front_end.normalising(recipe.normalize)
        # Whisper's classification head averages over the whole window, including its padding.
        self.classifies_padding = recipe.head and file.model.head_pools_padding
        self.classifies_padding &= file.front_end.pads
        self._takes_one_window = recipe.head and file.model.gives_vectors
        # With normalize=False the caller chooses the scale, so samples may lie far outside ±1.
        self._may_be_amplified = recipe.normalize is False
        self._decoders = DecoderCache(
            self.front_end.sample_rate, recipe.partial, self._may_be_amplified
        )

    def clips(self, audio: Any) -> Iterator[Clip]:
        """Yields the model's input for each window of this audio."""
        return self.steps(Result(as_segment(audio)), channels=()).clips()

    def steps(
        self,
        result: Result,
        channels: Collection[Channel] | None = None,
        spans: list[Span] | None = None,
    ) -> Steps:
        """Returns the steps that decode a segment and make its clips. Nothing is decoded yet.

        A step is a function that makes one window's clips. The built-in `list` is used as a step
        that makes no clips.

        `channels` are the channels that other segments need from the same file. If there are any,
        the file stays open for them. None means that they are unknown, and then the file stays open
        if this segment has a start or an end.
        """
        audio = result.segment.audio
        is_path = isinstance(audio, str | os.PathLike)
        is_shared = is_path and (has_times(result.segment) if channels is None else bool(channels))
        if isinstance(audio, bytes) or (is_path and self._files_are_stable and not is_shared):
            policy = PrefetchPolicy.AT_ONCE
        elif isinstance(audio, Deferred) or (is_file(audio) and not is_path):
            policy = PrefetchPolicy.ONCE_OPEN
        else:
            policy = PrefetchPolicy.NEVER
        return Steps(self._steps(result, (channels or ()) if is_shared else None, spans), policy)

    def close(self) -> None:
        self._decoders.clear()

    def _steps(
        self,
        result: Result,
        shared_channels: Collection[Channel] | None,
        spans: Iterable[Span] | None,
    ) -> Iterator[Step]:
        segment, recipe, front_end = result.segment, self._recipe, self.front_end
        start = recipe.start if segment.start is None else segment.start
        end = recipe.end if segment.end is None else segment.end
        channel = recipe.channel if segment.channel is None else segment.channel
        spans = recipe.spans if spans is None else spans
        with self._pass_over(segment.audio, start, channel, shared_channels) as reading:
            yield _no_clips  # The first step only opens the audio.
            checked_times(start, end)
            recording = reading.recording
            name, duration = recording.name, recording.seconds
            if recording.starts_at and recipe.track is None:
                result.notes.append(_late_start(recording, bool(start or end or spans)))
            expected = max(min(end or duration, duration) - (start or 0), 0) if duration else None
            plan = None if spans is None else SpanPlan(name, spans, front_end)
            samples = reading.segment(start, end, channel)
            if recipe.slide:
                steps = self._sliding_steps(result, name, samples, start or 0, *recipe.slide)
            else:
                steps = self._window_steps(result, name, samples, plan)
            for step in steps:
                if result.progress:
                    result.progress(result.seconds, expected)
                yield step
                _add_new_notes(result, recording)
            if plan and plan.has_ended:
                reading.check((start or 0) + result.seconds)
            # The last sliding window may be full before the decoder finds that the file is cut off.
            _add_new_notes(result, recording)
            if not (plan and plan.has_ended):
                result.notes += ends_early(name, (start or 0) + result.seconds, end)

    def _window_steps(
        self, result: Result, name: str, samples: Iterable[Floats], plan: SpanPlan | None
    ) -> Iterator[Step]:
        for prepared, kept in self._kept_frames(name, samples, self._are_live):
            window = prepared[0]
            result.seconds = (window.start + len(window.samples)) / self.front_end.sample_rate
            if plan:
                plan.seconds = result.seconds
            # The first window is always computed, since its clip carries the spans to `Finishing`.
            is_needed = not plan or kept.start == 0 or plan.needs(kept)
            yield partial(self._clip, name, prepared, kept, plan) if is_needed else _no_clips
            if plan and kept and plan.ends_by(kept.stop):
                plan.has_ended = True
                return

    def _sliding_steps(
        self,
        result: Result,
        name: str,
        samples: Iterable[Floats],
        start: float,
        length: float,
        step: float,
    ) -> Iterator[Step]:
        rate, shared = self.front_end.sample_rate, SharedRows()
        for first, window in sliding(samples, length, step, rate, start):
            result.seconds = (first + len(window)) / rate
            result.windows.append(
                (round(start + first / rate, 6), round(start + result.seconds, 6))
            )
            yield partial(self._sliding_clips, name, window, shared.after(first))

    def _sliding_clips(self, name: str, samples: Floats, shared: SharedRows) -> list[Clip]:
        """Makes the one or more clips of a sliding window, as if it were a segment of its own."""
        parts = self._kept_frames(name, [samples], is_live=False, shared=shared)
        *clips, last = (
            x for prepared, kept in parts for x in self._clip(name, prepared, kept, None)
        )
        assert isinstance(last, PlacedClip)
        return [*clips, replace(last, ends_sliding_window=True)]

    @contextmanager
    def _pass_over(
        self,
        audio: Any,
        start: float | None,
        channel: Channel,
        shared_channels: Collection[Channel] | None,
    ) -> Iterator[Pass]:
        """Opens the audio for reading, with a shared decoder if `shared_channels` is not None."""
        recipe, rate = self._recipe, self.front_end.sample_rate
        if shared_channels is not None and (
            shared := self._decoders.pass_over(audio, recipe.track, start, channel, shared_channels)
        ):
            yield shared
            return
        opening = open_audio(
            audio, recipe.sample_rate, self._are_live, recipe.track, recipe.partial
        )
        with opening as recording:
            yield Pass(recording, rate, [channel], may_be_amplified=self._may_be_amplified)

    def _check_length(self, name: str, first: Window) -> None:
        if self._takes_one_window and not first.is_last:
            raise AudioError(
                f"{name}: is longer than {self._recipe.window:g} s, the most that this model takes "
                "for one vector; cut it into segments, or get a vector for each part with "
                + for_reader("slide=(length, step)", "--slide LENGTH,STEP")
            )
        if not self.front_end.frames_with_audio(samples := len(first.samples)):
            raise AudioError(
                f"{name}: {samples} samples at {self.front_end.sample_rate / 1000:g} kHz are too "
                f"few for one {'vector' if self._takes_one_window else 'frame'} of "
                f"{self._model.architecture}, which takes {self.front_end.least_samples}"
            )

    def _windows(
        self, samples: Iterable[Floats], is_live: bool, shared: SharedRows | None
    ) -> Iterator[Prepared]:
        """Cuts the samples into the recipe's windows, and hands them to the front end."""
        recipe, front_end = self._recipe, self.front_end
        seconds = recipe.window, recipe.overlap, recipe.lookahead, recipe.hop or 0
        size, overlap, lookahead, hop = (round(x * front_end.frame_rate) for x in seconds)
        step, length = hop or size - overlap - lookahead, front_end.window_samples(size)
        # Tiled windows have the model's default length, and lie end to end.
        is_tiled = step == front_end.context and recipe.padding in (None, "sketch")
        is_tiled &= not (hop or recipe.reach_back)
        # Whether a full window is held back until it is known whether more audio follows.
        waits = not is_live or (is_tiled and front_end.spans_windows)
        first_end, least = front_end.window_samples(hop or size), front_end.least_samples
        # A short hop may hold too few samples for the model. The first window then ends later.
        while first_end < least:
            first_end += step * front_end.hop
        raw_windows = windows(samples, length, step * front_end.hop, first_end, waits)
        if front_end.lengthens_last_window:
            raw_windows = reaching_back(
                raw_windows, length if recipe.reach_back else 0, front_end.hop, least
            )
        elif recipe.reach_back:
            raw_windows = reaching_back(raw_windows, length, front_end.hop)
        return (front_end.tiled if is_tiled else front_end.each_by_itself)(raw_windows, shared)

    def _kept_frames(
        self, name: str, samples: Iterable[Floats], is_live: bool, shared: SharedRows | None = None
    ) -> Iterator[tuple[Prepared, range]]:
        """Yields each window with the range of the segment's frames that are kept from it.

        Without `trim`, the range may extend into the window's padding.
        """
        recipe, front_end = self._recipe, self.front_end
        lookahead, done, previous_extent = round(recipe.lookahead * front_end.frame_rate), 0, None
        for prepared in self._windows(samples, is_live, shared):
            window = prepared[0]
            if not window.start:
                self._check_length(name, window)
            first, extent = window.start // front_end.hop, (window.start, len(window.samples))
            # The frames that hold audio end at `heard`. Those already kept end at `done`.
            heard = first + front_end.frames_with_audio(len(window.samples))
            end = max(heard if window.is_last else heard - lookahead, done)
            # With a hop or a lookahead, only the last window keeps its padding. An earlier
            # window's padding would land in the middle of the audio's frames. Otherwise every
            # window keeps its padding. Live audio that ends exactly at a window's end yields that
            # window again, as the last, and the repeat must not keep the padding a second time.
            has_padding = window.is_last if recipe.hop or lookahead else extent != previous_extent
            if self.classifies_padding:
                # The head was trained on one padded window. Longer audio is pooled without padding.
                has_padding = window.is_last and not window.start
            is_padded = has_padding and not recipe.trim
            kept = range(done, first + front_end.max_context if is_padded else end)
            if kept and self._keeps_context:
                kept = range(max(done - round(recipe.overlap * front_end.frame_rate), first), heard)
            yield prepared, kept
            done, previous_extent = end, extent

    def _clip(
        self, name: str, prepared: Prepared, kept: range, plan: SpanPlan | None
    ) -> list[Clip]:
        """Builds the model's input for one window. Returns no clip if it would keep no frame."""
        if not kept:
            return []
        (window, compute_rows), front_end, padding = prepared, self.front_end, self._recipe.padding
        if self._sketch:
            heard = front_end.frames_with_audio(len(window.samples))
            padding = self._sketch.padding_frames(heard) / front_end.frame_rate
        values, offset = compute_rows(padding), window.start // front_end.hop
        last = min(kept.stop - offset, front_end.frames_from_rows(len(values)))
        per_frame = front_end.rows_per_frame
        if not (rows := range((kept.start - offset) * per_frame, last * per_frame)):
            return []
        return [PlacedClip(values, rows, name=name, first_frame=kept.start, spans=plan)]


def ends_early(name: str, reached: float, end: float | None) -> list[str]:
    """Returns a note if the audio ran out well before a segment's end."""
    is_early = end is not None and end - reached > SLACK_SECONDS
    return [f"{name}: ends at {reached:.2f} s, before end={end:g}"] if is_early else []


def _add_new_notes(result: Result, recording: Recording) -> None:
    result.notes += [note for note in recording.notes if note not in result.notes]


def _late_start(recording: Recording, are_times_given: bool) -> str:
    """Warns that the sound starts after the picture, and returns the warning as a note.

    If times were given, it raises an error instead, since they could count from either point.
    """
    late = f"{recording.name}: the sound starts {recording.starts_at:.2f} s into the file"
    if are_times_given:
        raise AudioError(
            f"{late}, so times could count from either point; to count from the first sample, "
            f"pass {option('track', 0)}, and subtract that delay from times taken from the video"
        )
    note = f"{late}; frames count from the first sample, so add that delay for times in the video"
    warn(note)
    return note


def _no_clips() -> list[Clip]:
    return []

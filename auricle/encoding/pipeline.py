"""The steps on either side of the model: from audio to clips, and from results to features."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ..aliases import Floats
from ..audio.features.front_end import FrontEnd
from ..audio.opening import from_dataset, held_key, is_file, open_audio
from ..audio.recording import warn
from ..audio.samples import Pass
from ..audio.shelf import Shelf
from ..audio.windows import Window, windows
from ..engine.internal import Clip
from ..errors import AudioError
from ..models.base import HEAD, Selection, SpeechModel
from ..modules.heads import Projection
from ..weights_tools.model_file import ModelFile
from .ahead import Freedom, Step, Steps
from .options import EncodeOptions, with_those_of
from .sketch.forward import Sketch
from .spans import SpanPlan


@dataclass
class Input:
    """Audio to encode. `seconds` counts how much of it has been decoded."""

    audio: Any
    # Checked options that differ from those of the other inputs, such as its segment.
    own_options: EncodeOptions = field(default_factory=EncodeOptions)
    # Its blocks arrive in real time.
    is_live: bool = False
    # Told the seconds decoded, and those expected.
    progress: Callable[[float, float | None], None] | None = None
    # The channels that the next inputs take from the same file, if any may.
    later_channels: Collection[int | None] = ()
    # Its file outlasts the request for the next input, as a generator's temporary one may not.
    is_lasting: bool = False
    seconds: float = 0.0


@dataclass(frozen=True, kw_only=True)
class PlacedClip(Clip):
    """`first_frame` is the number of its first kept frame among all of its input's."""

    name: str
    first_frame: int
    spans: SpanPlan | None


class StepsOfEach:
    """Those of each input. Segments of one file that come in order share its decoding."""

    def __init__(
        self,
        inputs: Iterable[Input],
        file: ModelFile,
        options: EncodeOptions,
        sketch: Sketch | None,
    ) -> None:
        self._inputs, self._shelf = iter(inputs), Shelf(file.front_end.sample_rate)
        self._arguments = file, options, sketch

    def __iter__(self) -> StepsOfEach:
        return self

    def __next__(self) -> Steps:
        try:
            given = next(self._inputs)
        except StopIteration:
            self._shelf.clear()
            raise
        freedom = _freedom_of(given)
        shelf = self._shelf if freedom == Freedom.NEVER else None
        return Steps(_steps_of(given, *self._arguments, shelf), freedom)


def clips_from(steps: Steps) -> Iterator[Clip]:
    return (clip for step in steps.each for clip in step())


def clips_of(given: Input, file: ModelFile, options: EncodeOptions) -> Iterator[Clip]:
    """What the model is fed for each window, and which of it is wanted back."""
    return clips_from(next(StepsOfEach([given], file, options, None)))


def _freedom_of(given: Input) -> Freedom:
    audio = given.audio
    if isinstance(audio, Mapping):
        # A path may be a segment's, on the shelf.
        is_embedded = held_key(audio) == "bytes"
        return Freedom.ONCE_OPEN if is_embedded else Freedom.NEVER
    if given.later_channels or not is_file(audio):
        return Freedom.NEVER
    if isinstance(audio, str | os.PathLike):
        return Freedom.AT_ONCE if given.is_lasting else Freedom.NEVER
    return Freedom.AT_ONCE if isinstance(audio, bytes) else Freedom.ONCE_OPEN


def _steps_of(
    given: Input,
    file: ModelFile,
    options: EncodeOptions,
    sketch: Sketch | None,
    shelf: Shelf | None,
) -> Iterator[Step]:
    front_end, rate = front_end_for(file, options), file.front_end.sample_rate
    options = with_those_of(given.audio, options | given.own_options, rate)
    start, end = options["start"], options["end"]
    with _pass_over(given, options, rate, shelf) as reading:
        yield list
        name, whole = reading.recording.name, reading.recording.seconds
        expected = max(min(end or whole, whole) - (start or 0), 0) if whole else None
        wanted = options["spans"]
        spans = None if wanted is None else SpanPlan(name, wanted, front_end.frame_rate)
        samples = reading.segment(start, end, options["channel"])
        for window, kept in _kept_frames(samples, front_end, options, given.is_live):
            given.seconds = (window.start + len(window.samples)) / rate
            if not (window.start or front_end.frames_with_audio(len(window.samples))):
                raise AudioError(
                    f"{name}: {len(window.samples)} samples at {rate / 1000:g} kHz are too few "
                    f"for one frame of {file.model.architecture}, which takes "
                    f"{front_end.least_samples}"
                )
            if spans:
                spans.seconds = given.seconds
            # The first clip carries the plan to the pooling, even if no span is in it.
            if not spans or not kept.start or spans.needs(kept):
                yield partial(_clip_of, name, window, kept, front_end, options, sketch, spans)
            if given.progress:
                given.progress(given.seconds, expected)
            if spans and kept and spans.ends_by(kept.stop):
                return


@contextmanager
def _pass_over(
    given: Input, options: EncodeOptions, rate: int, shelf: Shelf | None
) -> Iterator[Pass]:
    audio, start, channel, track = (
        given.audio,
        options["start"],
        options["channel"],
        options["track"],
    )
    is_segment = isinstance(audio, Mapping) and (start or options["end"])
    if shelf and (given.later_channels or is_segment):
        file = from_dataset(audio, None)[0] if is_segment else audio
        if shared := shelf.pass_over(file, track, start, channel, given.later_channels):
            yield shared
            return
    with open_audio(audio, options["sample_rate"], given.is_live, track) as recording:
        if recording.doubt and channel is None:
            warn(recording.name, recording.doubt)
        yield Pass(recording, rate, [channel])


def _kept_frames(
    samples: Iterable[Floats], front_end: FrontEnd, options: EncodeOptions, is_live: bool
) -> Iterator[tuple[Window, range]]:
    """Each window, and which of the input's frames it gives. They may run on into its padding."""
    seconds = options["window"], options["overlap"], options["lookahead"], options["hop"]
    size, overlap, lookahead, hop = (round((x or 0) * front_end.frame_rate) for x in seconds)
    step, first_end = hop or size - overlap - lookahead, hop or size
    in_samples = front_end.window_samples(size), step * front_end.hop
    done, latest = 0, None
    for window in windows(samples, *in_samples, front_end.window_samples(first_end), not is_live):
        first, extent = window.start // front_end.hop, (window.start, len(window.samples))
        heard = first + front_end.frames_with_audio(len(window.samples))
        end = max(heard if window.is_last else heard - lookahead, done)
        # Padding in the midst of a hop's or a lookahead's frames would mean nothing.
        has_padding = window.is_last if hop or lookahead else extent != latest
        is_padded = has_padding and not options["trim"]
        yield window, range(done, first + front_end.max_context if is_padded else end)
        done, latest = end, extent


def _clip_of(
    name: str,
    window: Window,
    kept: range,
    front_end: FrontEnd,
    options: EncodeOptions,
    sketch: Sketch | None,
    spans: SpanPlan | None,
) -> list[Clip]:
    """There is none if it would keep nothing."""
    if not kept:
        return []
    padding = options["padding"]
    if sketch:
        heard = front_end.frames_with_audio(len(window.samples))
        padding = sketch.padding_frames(heard) / front_end.frame_rate
    values, offset = front_end(window.samples, padding), window.start // front_end.hop
    first, last = (
        kept.start - offset,
        min(kept.stop - offset, front_end.frames_from_rows(len(values))),
    )
    rows = range(first * front_end.rows_per_frame, last * front_end.rows_per_frame)
    return (
        [PlacedClip(values, rows, name=name, first_frame=kept.start, spans=spans)] if rows else []
    )


def front_end_for(file: ModelFile, options: EncodeOptions) -> FrontEnd:
    front_end = file.front_end.unhalved if options["final_norm"] is False else file.front_end
    normalize = options["normalize"]
    return front_end if normalize is None else front_end.normalising(normalize)


def selection_for(model: SpeechModel, options: EncodeOptions) -> Selection:
    layers: Any = options["layers"]
    wanted = [layers] if isinstance(layers, int) else layers
    names = [model.state_name(layer, options["final_norm"]) for layer in wanted]
    if options["head"]:
        names = [f"{HEAD} of {n}" for n in names] if isinstance(model.head, Projection) else [HEAD]
    return Selection(model, tuple(names))

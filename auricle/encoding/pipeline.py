"""The steps on either side of the model: from audio to clips, and from results to features."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ..aliases import Floats
from ..audio.opening import open_audio
from ..audio.recording import warn
from ..audio.samples import model_samples
from ..audio.windows import windows
from ..engine.internal import Clip
from ..errors import AudioError
from ..models.base import Selection, SpeechModel
from ..weights_tools.model_file import ModelFile
from .options import EncodeOptions
from .pooling import pooled
from .sketch.forward import Sketch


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
    seconds: float = 0.0


def clips_of(
    given: Input, file: ModelFile, options: EncodeOptions, sketch: Sketch | None = None
) -> Iterator[Clip]:
    """What the model is fed for each window, and which of it is wanted back."""
    front_end, options = file.front_end, options | given.own_options
    rate, start, end = front_end.sample_rate, options["start"], options["end"]
    window_frames = round((options["window"] or 0) * front_end.frame_rate)
    overlap = round(options["overlap"] * front_end.frame_rate)
    size, step = front_end.window_samples(window_frames), (window_frames - overlap) * front_end.hop

    with open_audio(given.audio, options["sample_rate"], given.is_live) as recording:
        if recording.doubt and options["channel"] is None:
            warn(recording.name, recording.doubt)
        whole = recording.seconds
        expected = max(min(end or whole, whole) - (start or 0), 0) if whole else None
        samples = model_samples(recording, rate, start, end, options["channel"])
        for index, window in enumerate(windows(samples, size, step)):
            given.seconds = (index * step + len(window)) / rate
            heard = front_end.frames_with_audio(len(window))
            if not heard and not index:
                raise AudioError(
                    f"{recording.name}: {len(window)} samples at {rate / 1000:g} kHz are too few "
                    f"for one frame of {file.model.architecture}, which takes "
                    f"{front_end.window_samples(1)}"
                )
            padding = options["padding"]
            if sketch:
                padding = sketch.padding_frames(heard) / front_end.frame_rate
            values = front_end(window, padding)
            frames = front_end.frames_from_rows(len(values))
            first, last = overlap if index else 0, min(heard, frames) if options["trim"] else frames
            if last > first:
                rows = front_end.rows_per_frame
                yield Clip(values, range(first * rows, last * rows))
            if given.progress:
                given.progress(given.seconds, expected)


def selection_for(model: SpeechModel, options: EncodeOptions) -> Selection:
    layers: Any = options["layers"]
    wanted = [layers] if isinstance(layers, int) else layers
    return Selection(model, tuple(model.state_name(k, options["final_norm"]) for k in wanted))


def finished(results: Iterable[Floats], options: EncodeOptions) -> Iterator[Floats]:
    has_one_layer = isinstance(options["layers"], int)
    return pooled(map(_unstacked, results) if has_one_layer else results, options["pool"])


def _unstacked(result: Floats) -> Floats:
    """In place: a view would have to be copied before the caller could own it."""
    result.resize(result.shape[1:], refcheck=False)
    return result

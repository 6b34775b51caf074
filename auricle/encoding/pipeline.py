"""From audio to features: windows, the front end, the model and pooling. `Encoder` is its face."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from ..audio import SAMPLE_RATE
from ..audio.opening import open_audio
from ..audio.recording import Floats
from ..audio.samples import model_samples
from ..audio.windows import windows
from ..engine.devices.backend import Settings
from ..engine.graph.packing import Clip
from ..engine.runtime.clip_runner import ClipRunner
from ..engine.runtime.session import Session
from ..errors import AudioError
from ..weights_tools.model_file import ModelFile
from .batching import run_in_batches
from .options import Options
from .pooling import pooled


@dataclass
class Tally:
    """Filled in as an input is decoded."""

    expected_seconds: float | None = None
    seconds: float = 0.0


class Pipeline:
    def __init__(self, file: ModelFile, settings: Settings) -> None:
        self.file = file
        self.model = file.model
        self.session = Session(self.model, file.tensors, settings)
        self.runner = ClipRunner(self.session, self.model.input_rows(self.model.context))
        self._front_end = self.model.front_end(file.tensors)

    def clips(
        self, audio: Any, options: Options, tally: Tally | None = None, live: bool = False
    ) -> Iterator[Clip]:
        model, tally = self.model, tally or Tally()
        size = options.window * model.hop + model.lookahead
        step = (options.window - options.overlap) * model.hop
        with open_audio(audio, options.sample_rate, live) as recording:
            if recording.seconds:
                end = min(options.end or recording.seconds, recording.seconds)
                tally.expected_seconds = max(end - (options.start or 0), 0)
            samples = model_samples(recording, options.start, options.end, options.channel)
            for index, window in enumerate(windows(samples, size, step)):
                tally.seconds = (index * step + len(window)) / SAMPLE_RATE
                first, frames = (
                    options.overlap if index else 0,
                    model.frames_with_audio(len(window)),
                )
                if not frames and not index:
                    raise AudioError(
                        f"{recording.name}: {len(window)} samples at 16 kHz are too few for one "
                        f"frame of {model.architecture}, which takes {model.hop + model.lookahead}"
                    )
                values = self._front_end(window, options.padding)
                last = min(frames if options.trim else math.inf, model.output_frames(len(values)))
                if last > first:
                    yield Clip(values, range(first, int(last)))

    def run(self, inputs: Iterable[Iterable[Clip]], options: Options) -> Iterator[Iterator[Floats]]:
        """For each input in order, the pieces of its result. Reads a batch ahead."""
        for results in run_in_batches(self.runner, options.selection, inputs):
            yield _finished(results, options)

    def run_live(self, clips: Iterable[Clip], options: Options) -> Iterator[Floats]:
        """The pieces of one input's result, each given before any more audio is asked for."""
        results = (self.runner.submit(options.selection, [clip]).result()[0] for clip in clips)
        return _finished(results, options)

    def pieces(
        self,
        audio: Any,
        options: Options,
        progress: Callable[[float, float | None], None] | None = None,
    ) -> Iterator[Floats]:
        """`progress` is told the seconds decoded, and those expected."""
        tally = Tally()

        def clips() -> Iterator[Clip]:
            for clip in self.clips(audio, options, tally):
                yield clip
                if progress:
                    progress(tally.seconds, tally.expected_seconds)

        for pieces in self.run([clips()], options):
            yield from pieces

    def close(self) -> None:
        self.session.close()
        self.file.close()


def _finished(results: Iterable[Floats], options: Options) -> Iterator[Floats]:
    return pooled(results if options.stacked else map(_unstacked, results), options.pool)


def _unstacked(result: Floats) -> Floats:
    """In place: a view would have to be copied before the caller could own it."""
    result.resize(result.shape[1:], refcheck=False)
    return result

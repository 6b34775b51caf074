"""The pipeline from segments to features, which `encode`, the jobs, Ray and the commands all use.

A segment is decoded and cut into clips (clips.py), perhaps on other threads (prefetching.py). The
clips are run in batches (batching.py), and their frames are pooled (finishing.py).

A clip is the model's input for one window. A piece is a part of an input's features, usually one
window's. A row here is a segment that a manifest lists. With a job's option `in_context`, a whole
recording is encoded once, and each row is pooled as a span of its frames.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, tee
from typing import Any, cast

import numpy as np

from ..aliases import Floats
from ..audio.opening import as_segment
from ..audio.segment import Segment, name_of
from ..engine.interface import Clip, Forward
from ..models.base import HEAD, ModuleOutput, Output, Selection, State
from ..modules.heads import Projection
from .batching import Computed, InBatches, one_by_one
from .clips import ClipMaker, Result, ends_early
from .finishing import Finishing
from .loaded_model import LoadedModel
from .prefetching import Prefetcher, Steps
from .recipe import Recipe, checked_recipe
from .sketch.forward import Sketched


class Pipeline:
    """One model with one recipe. Audio is decoded and encoded only as the results are taken."""

    def __init__(self, model: LoadedModel, recipe: Recipe) -> None:
        self.model, self.recipe = model, recipe
        head = model.file.model.head if recipe.head else None
        self.clip_head = head if head and head.pool else None
        self.is_pooled = bool(self.clip_head) or isinstance(recipe.pool, str)
        # With `slide`, each window is pooled by itself, so an input gives several vectors.
        self.gives_one_vector = self.is_pooled and not recipe.slide
        # Opened now and not lazily, so that a model that cannot be sketched is refused at the call.
        self._sketch = model.sketch if recipe.padding == "sketch" else None
        self.clip_maker = partial(ClipMaker, model.file, recipe, self._sketch)

    @staticmethod
    def checked(
        model: LoadedModel, options: Mapping[str, Any], in_context: bool = False
    ) -> Pipeline:
        """Checks a caller's options against the model, and makes their pipeline."""
        return Pipeline(model, checked_recipe(model.file, options, in_context))

    @cached_property
    def selection(self) -> Selection:
        """The model's outputs that the recipe asks for."""
        model, layers = self.model.file.model, self.recipe.layers
        wanted = [layers] if isinstance(layers, int) else layers
        states = [model.state(layer, self.recipe.final_norm) for layer in wanted]
        outputs: Sequence[Output] = states
        if self.recipe.head:
            sources = states if isinstance(model.head, Projection) else [None]
            outputs = [ModuleOutput(HEAD, of=state) for state in sources]
        # An operand that a device rounds to f16 keeps two bits fewer than one in the CPU's int16.
        # On such a device, every clip counts as sensitive to rounding.
        return Selection(model, tuple(outputs), is_cautious=self.model.runner.rounds_coarsely)

    def result(
        self,
        audio: object,
        is_live: bool = False,
        progress: Callable[[float, float | None], None] | None = None,
    ) -> Result:
        """Returns one input's lazy result. Live blocks are not read ahead, so no piece waits."""
        result = Result(as_segment(audio), progress=progress)
        maker = self.clip_maker(are_live=is_live)
        computed = self._computed(maker, map(maker.steps, [result]), reads_ahead=not is_live)
        result.pieces = chain.from_iterable(map(self._finishing.pieces, computed))
        return result

    def pieces_of_each(self, audios: Iterable[object]) -> Iterator[Iterator[Floats]]:
        """Yields each input's features in order. One input's error does not stop the others."""
        # Unlike a generator, map can go on after it has raised.
        results = map(Result, map(as_segment, audios))
        return self.pieces_for(results, files_are_stable=isinstance(audios, list | tuple))

    def pieces_for(
        self, results: Iterable[Result], files_are_stable: bool
    ) -> Iterator[Iterator[Floats]]:
        """Yields each segment's features, and updates the caller's `Result` for it meanwhile."""
        maker = self.clip_maker(files_are_stable=files_are_stable)
        return map(self._finishing.pieces, self._computed(maker, map(maker.steps, results)))

    def pieces_of_clips(self, clips: Iterable[Clip]) -> Iterator[Iterator[Floats]]:
        """Yields the features of inputs that have been through a front end already."""
        computed = InBatches(self.model.runner, self._forward_for, ([clip] for clip in clips))
        return map(self._finishing.pieces, computed)

    def results(self, recordings: Iterable[Sequence[Segment]]) -> Iterator[Result]:
        """Yields a result for each segment. Each item of `recordings` is one file's segments."""
        for result, rows, computed in self.computed(recordings):
            if rows:
                yield from self._in_context(result, rows, computed)
            else:
                result.pieces = self._finishing.pieces(computed)
                yield result

    def in_its_recording(self, segment: Segment) -> Iterable[Floats]:
        """Pools one segment's vector from its whole recording's frames, as `in_context` does."""
        maker, whole = self.clip_maker(), Result(Segment(segment.audio, channel=segment.channel))
        steps = maker.steps(whole, (), [(segment.start or 0.0, segment.end)])
        (result,) = self._in_context(whole, [segment], next(self._computed(maker, iter([steps]))))
        return result.pieces

    def computed(
        self, recordings: Iterable[Sequence[Segment]]
    ) -> Iterator[tuple[Result, list[Segment], Iterator[Computed]]]:
        """Yields a result, a list of rows and the computed clips, for each stretch that is decoded.

        The stretch is usually one segment, and the list is then empty. With `in_context` it is a
        whole channel of a recording, and the rows are the segments to pool from its frames.
        """
        maker = self.clip_maker(files_are_stable=True)
        planned, ahead = tee(x for rows in recordings for x in self._decodings(maker, rows))
        each = self._computed(maker, (steps for _, _, steps in ahead))
        for (result, rows, _), computed in zip(planned, each, strict=True):
            yield result, rows, computed

    def _decodings(
        self, maker: ClipMaker, segments: Sequence[Segment]
    ) -> Iterator[tuple[Result, list[Segment], Steps]]:
        """Plans the decoding of each segment or, with `in_context`, of each whole channel."""
        if self.recipe.in_context:
            by_channel: dict[Segment, list[Segment]] = {}
            for segment in segments:
                whole = Segment(segment.audio, channel=segment.channel)
                by_channel.setdefault(whole, []).append(segment)
            for whole, rows in by_channel.items():
                spans = [(row.start or 0.0, row.end) for row in rows]
                yield (result := Result(whole)), rows, maker.steps(result, (), spans)
            return
        channels = {self.recipe.channel if x.channel is None else x.channel for x in segments}
        for result in map(Result, segments):
            yield result, [], maker.steps(result, channels if len(segments) > 1 else ())

    def _in_context(
        self, whole: Result, rows: Sequence[Segment], computed: Iterator[Computed]
    ) -> Iterator[Result]:
        """Yields a result for each row of a whole recording, as soon as its span is pooled."""
        waiting = dict(enumerate(rows))
        try:
            for number, vector in self._finishing.span_vectors(computed):
                row = waiting.pop(number)
                # The last frame can reach past the audio, and a row may start in that part of it.
                end = min(row.end or math.inf, whole.seconds)
                seconds = max(round(end - (row.start or 0), 7), 0.0)
                notes = whole.notes + ends_early(name_of(row), whole.seconds, row.end)
                yield Result(row, _only(vector), seconds, notes)
        except Exception as error:
            yield from [Result(row, _only(error)) for row in waiting.values()]

    def _computed(
        self, maker: ClipMaker, steps: Iterator[Steps], reads_ahead: bool = True
    ) -> Iterator[Iterator[Computed]]:
        runner = self.model.runner
        # When the steps run out, this calls `close` once, and yields nothing more.
        steps = chain(steps, iter(maker.close, None))
        if not reads_ahead:
            return one_by_one(runner, self._forward_for, map(Steps.clips, steps))
        clips = Prefetcher(steps, runner.helpers) if runner.helpers else map(Steps.clips, steps)
        return InBatches(runner, self._forward_for, clips)

    def _forward_for(self, clip: Clip) -> Forward:
        suited, front_end = self.selection.suited_to(clip), self.model.file.front_end
        # A clip that was too long to sketch has been padded to the full window.
        if self._sketch and len(clip.values) < front_end.window_rows(front_end.context):
            return Sketched(suited, self._sketch)
        return suited

    @cached_property
    def _finishing(self) -> Finishing:
        states = cast(Sequence[State], self.selection.outputs)
        means = self.model.position_means.of(states) if self.recipe.center else []
        rows_per_frame = self.clip_maker().front_end.rows_per_frame
        return Finishing(
            self.recipe, self.clip_head, self.model.frame_runner, means, rows_per_frame
        )


def joined(pieces: Iterable[Floats]) -> Floats:
    """Joins an input's pieces on the frame axis, into an array that the caller owns."""
    parts = list(pieces)
    if len(parts) == 1:
        return np.require(parts[0], requirements=["C", "O"])
    return np.concatenate(parts, axis=frame_axis(parts[0]))


def frame_axis(piece: Floats) -> int:
    """Returns the axis of the frames: the last but one, or 0 for a codebook's units."""
    return max(piece.ndim - 2, 0)


def _only(piece: Floats | Exception) -> Iterator[Floats]:
    """Yields the one piece, or raises the error when the caller iterates."""
    if isinstance(piece, Exception):
        raise piece
    yield piece

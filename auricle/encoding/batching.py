"""Feeds the clips of many inputs to the model in batches, and hands back each input's results."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from ..aliases import Floats
from ..engine.internal import Clip, ClipRunner, Forward

# After an input's clips comes its end: None, or the error that cut it short.
_End = Exception | None


@dataclass
class _Pending:
    events: list[Clip | _End] = field(default_factory=list)
    clips: list[Clip] = field(default_factory=list)
    results: Future[list[Floats]] | None = None


def run_in_batches(
    runner: ClipRunner, forward: Forward, inputs: Iterable[Iterable[Clip]]
) -> Iterator[Iterator[Floats]]:
    """For each input in order, its clips' results. Use up each before asking for the next.

    An input's error is raised in its turn, from its own iterator, and spares the others.
    """
    results = _results(runner, forward, _batches(runner, _events(inputs)))

    def one_input(result: Floats | _End) -> Iterator[Floats]:
        while result is not None:
            if isinstance(result, Exception):
                raise result
            yield result
            result = next(results)

    for first in results:
        yield one_input(first)


def run_one_by_one(
    runner: ClipRunner, forward: Forward, inputs: Iterable[Iterable[Clip]]
) -> Iterator[Iterator[Floats]]:
    """The same without reading ahead: each result is given before the next clip is asked for."""
    for clips in inputs:
        yield (runner.submit(forward, [clip]).result()[0] for clip in clips)


def _events(inputs: Iterable[Iterable[Clip]]) -> Iterator[Clip | _End]:
    try:
        for clips in inputs:
            try:
                yield from clips
            except Exception as error:
                yield error
            else:
                yield None
    except Exception as error:
        # The series itself failed. Results that came before are still owed.
        yield error


def _batches(runner: ClipRunner, events: Iterable[Clip | _End]) -> Iterator[_Pending]:
    batch = _Pending()

    def has_room(rows: int) -> bool:
        return runner.fits([*(len(clip.values) for clip in batch.clips), rows])

    for event in events:
        if isinstance(event, Clip):
            if not has_room(len(event.values)):
                yield batch
                batch = _Pending()
            batch.clips.append(event)
        batch.events.append(event)
        # A failure is reported without waiting for a full batch, which might never come.
        if not has_room(1) or (isinstance(event, Exception) and not batch.clips):
            yield batch
            batch = _Pending()
    yield batch


def _results(
    runner: ClipRunner, forward: Forward, batches: Iterable[_Pending]
) -> Iterator[Floats | _End]:
    """Keeps the next batch queued, so that the model works while the caller decodes and writes."""
    queue: deque[_Pending] = deque()

    def finish_oldest() -> Iterator[Floats | _End]:
        batch = queue[0]
        results = deque(batch.results.result() if batch.results else [])
        queue.popleft()
        for event in batch.events:
            yield results.popleft() if isinstance(event, Clip) else event

    try:
        for batch in batches:
            if batch.clips:
                batch.results = runner.submit(forward, batch.clips)
            queue.append(batch)
            if len(queue) > 1:
                yield from finish_oldest()
        while queue:
            yield from finish_oldest()
    finally:
        for batch in queue:
            if batch.results:
                batch.results.cancel()

"""Cuts a stream of samples into the windows that a model sees."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from ..aliases import Floats


def windows(blocks: Iterable[Floats], size: int, step: int) -> Iterator[Floats]:
    """Runs of `size` samples, `step` apart, each as soon as it is whole. The last may be shorter.

    It is left out if it would hold nothing new.
    """
    waiting: list[Floats] = []
    count = already_seen = 0
    for block in blocks:
        waiting.append(block)
        count += len(block)
        if count >= size:
            samples = np.concatenate(waiting)
            while len(samples) >= size:
                yield samples[:size]
                samples = samples[step:]
            waiting, count, already_seen = [samples.copy()], len(samples), size - step
    if count > already_seen:
        yield np.concatenate(waiting)

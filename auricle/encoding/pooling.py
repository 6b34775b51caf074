"""Pools frames a window at a time. Pieces have the shape (..., frames, dim)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..aliases import Floats


def pooled(pieces: Iterable[Floats], pool: str | int | None) -> Iterator[Floats]:
    """A named pool gives one piece, without the frame axis."""
    if pool is None:
        yield from pieces
    elif isinstance(pool, int):
        yield from _group_means(pieces, pool)
    else:
        yield np.array(POOLS[pool](pieces), np.float32, order="C")


def _mean(pieces: Iterable[Floats]) -> NDArray[Any]:
    total, count = np.zeros(()), 0
    for piece in pieces:
        total, count = total + piece.sum(-2, np.float64), count + piece.shape[-2]
    return total / count


def _max(pieces: Iterable[Floats]) -> Floats:
    return np.asarray(reduce(np.maximum, (piece.max(-2) for piece in pieces)))


def _last(pieces: Iterable[Floats]) -> Floats:
    return reduce(lambda earlier, later: later, pieces)[..., -1, :]


def _stats(pieces: Iterable[Floats]) -> NDArray[Any]:
    """Merges each piece's mean and variance, which stays accurate when the mean is large."""
    mean, squares, count = np.zeros(()), np.zeros(()), 0
    for piece in pieces:
        frames = piece.shape[-2]
        shift, share = piece.mean(-2, np.float64) - mean, frames / (count + frames)
        squares = squares + piece.var(-2, np.float64) * frames + shift**2 * count * share
        mean, count = mean + shift * share, count + frames
    return np.concatenate([mean, np.sqrt(squares / count)], -1)


def _group_means(pieces: Iterable[Floats], size: int) -> Iterator[Floats]:
    carried, carried_frames = np.zeros(()), 0
    for piece in pieces:
        frames = piece.shape[-2]
        starts = sorted({0, *range(size - carried_frames, frames, size)})
        sums = np.add.reduceat(piece, starts, axis=-2, dtype=np.float64)
        sums[..., :1, :] += carried
        whole, carried_frames = divmod(carried_frames + frames, size)
        carried = sums[..., -1:, :] if carried_frames else np.zeros(())
        if whole:
            yield np.ascontiguousarray(sums[..., :whole, :] / size, np.float32)
    if carried_frames:
        yield np.ascontiguousarray(carried / carried_frames, np.float32)


POOLS: dict[str, Callable[[Iterable[Floats]], NDArray[Any]]] = {
    "mean": _mean,
    "max": _max,
    "last": _last,
    "stats": _stats,
}

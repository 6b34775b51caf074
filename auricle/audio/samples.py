"""Turns a recording into mono samples at the model's rate, as `librosa.load` would."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..aliases import Floats
from ..errors import AudioError
from .recording import Recording, warn

# Lossy decoders and float files overshoot 1, but never this far.
_LOUDEST_PLAUSIBLE = 16.0
# Beyond this, sums of samples or of their squares could leave float32's range.
_LOUDEST_USABLE = 1e12
_CANCELLED_SHARE = 1e-3


def model_samples(
    recording: Recording,
    rate: int,
    start: float | None = None,
    end: float | None = None,
    channel: int | None = None,
) -> Iterator[Floats]:
    """Blocks of samples. A segment is cut after resampling, so it equals a slice of the whole."""
    first = round((start or 0) * rate)
    last = math.inf if end is None else round(end * rate)
    position = 0
    for block in _resampled(_mono(recording, channel), recording.rate, rate):
        wanted = block[max(first - position, 0) : int(min(last - position, len(block)))]
        position += len(block)
        if len(wanted):
            yield wanted
        if position >= last:
            return
    if position == 0:
        raise AudioError(f"{recording.name}: holds no samples")
    if position <= first:
        raise AudioError(
            f"{recording.name}: start={start:g} is past the end, at {position / rate:.3f} s"
        )


def _mono(recording: Recording, channel: int | None) -> Iterator[Floats]:
    name, seen, too_loud, cancelled = recording.name, 0, False, False
    for block in recording.blocks:
        if channel is not None:
            if channel >= block.shape[1]:
                raise AudioError(
                    f"{name}: there is no channel {channel}, only 0 to {block.shape[1] - 1}"
                )
            block = block[:, channel : channel + 1]
        if not len(block):
            continue
        peak = _checked_peak(name, block, seen / recording.rate, recording.rate)
        if peak > _LOUDEST_PLAUSIBLE and not too_loud:
            too_loud = True
            warn(
                name, f"samples peak at {peak:.0f}, not within -1 to 1; are they unscaled integers?"
            )
        mono = _mean_of_channels(block)
        if block.shape[1] > 1 and not cancelled and _cancels(block, mono):
            cancelled = True
            warn(name, "the channels cancel out, being opposite in phase; pick one with channel=0")
        seen += len(block)
        yield mono


def _checked_peak(name: str, block: Floats, seconds: float, rate: float) -> float:
    peak = float(np.abs(block).max())
    if not peak <= _LOUDEST_USABLE:
        frame, channel = np.argwhere(~(np.abs(block) <= _LOUDEST_USABLE))[0]
        raise AudioError(
            f"{name}: the sample at {seconds + frame / rate:.3f} s is {block[frame, channel]:g}; "
            "audio cannot hold NaN, infinite or astronomical values"
        )
    return peak


def _mean_of_channels(block: Floats) -> Floats:
    if block.shape[1] == 2:
        # The same bits as the mean, ten times sooner.
        return (block[:, 0] + block[:, 1]) / np.float32(2)
    # Always a copy: a live source may reuse its buffer.
    return block[:, 0].copy() if block.shape[1] == 1 else block.mean(axis=1, dtype=np.float32)


def _cancels(block: Floats, mono: Floats) -> bool:
    mean_energy = np.einsum("tc,tc->", block, block) / block.shape[1]
    audible = len(block) >= 64 and mean_energy > 1e-7 * len(block)
    return bool(audible and np.einsum("t,t->", mono, mono) < _CANCELLED_SHARE * mean_energy)


def _resampled(blocks: Iterable[Floats], own_rate: float, rate: int) -> Iterator[Floats]:
    if own_rate == rate:
        yield from blocks
        return
    import soxr

    resampler = soxr.ResampleStream(own_rate, rate, 1, dtype="float32", quality="HQ")
    taken = given = 0
    for block in blocks:
        resampled = resampler.resample_chunk(block)
        taken, given = taken + len(block), given + len(resampled)
        yield resampled
    tail = resampler.resample_chunk(np.empty(0, np.float32), last=True)
    # librosa's count, with its rounding.
    missing = math.ceil(taken * (rate / own_rate)) - given
    yield np.pad(tail[:missing], (0, max(missing - len(tail), 0)))

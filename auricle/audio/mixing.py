"""Takes one channel of a recording, or the mean of all, and checks its values."""

from __future__ import annotations

import numpy as np

from ..aliases import Floats
from ..errors import AudioError
from .recording import Block, warn

# Lossy decoders and float files overshoot 1, but never this far.
_LOUDEST_PLAUSIBLE = 16.0
# Beyond this, sums of samples or of their squares could leave float32's range.
_LOUDEST_USABLE = 1e12
_CANCELLED_SHARE = 1e-3


class Mixer:
    def __init__(self, name: str, channel: int | None) -> None:
        self._name, self._channel = name, channel
        self._is_too_loud = self._has_cancelled = False
        self.seconds = 0.0

    def __call__(self, block: Block) -> Floats:
        name, samples = self._name, self._chosen(block.samples)
        peak = _checked_peak(name, samples, self.seconds, block.rate)
        if peak > _LOUDEST_PLAUSIBLE and not self._is_too_loud:
            self._is_too_loud = True
            warn(
                name, f"samples peak at {peak:.0f}, not within -1 to 1; are they unscaled integers?"
            )
        mono = _mean_of_channels(samples)
        if samples.shape[1] > 1 and not self._has_cancelled and _cancels(samples, mono):
            self._has_cancelled = True
            warn(name, "the channels cancel out, being opposite in phase; pick one with channel=0")
        self.seconds += block.seconds
        return mono

    def _chosen(self, samples: Floats) -> Floats:
        channel, count = self._channel, samples.shape[1]
        # A recording that turns mono midway then plays the same on every channel.
        if channel is None or (count == 1 and self.seconds):
            return samples
        if channel >= count:
            present = f"only 0 to {count - 1}" if count > 1 else "since it is mono"
            raise AudioError(f"{self._name}: there is no channel {channel}, {present}")
        return samples[:, channel : channel + 1]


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

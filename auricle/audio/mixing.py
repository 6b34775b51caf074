"""Mixes a recording to mono, by taking one channel or their mean, and checks the samples."""

from __future__ import annotations

import numpy as np

from ..aliases import Floats
from ..errors import AudioError
from ..wording import for_reader, option
from .recording import Block, Recording
from .segment import Channel

# Samples from lossy decoders and float files can exceed 1. A peak above this suggests unscaled
# integers.
_LOUDEST_PLAUSIBLE = 16.0
# The limit with `may_be_amplified`. GPT-SoVITS feeds its model peaks of up to about 1,800.
_LOUDEST_ON_PURPOSE = 2048.0
# Beyond this, sums of samples or of their squares could leave float32's range.
_LOUDEST_USABLE = 1e12
# Channels cancel out if their mean keeps less than this share of their power.
_CANCELLED_SHARE = 1e-3
# A block counts as background noise if its power is below `_AUDIBLE_POWER`, or below
# `_AUDIBLE_SHARE` of the loudest block's power so far. Its channels are then allowed to cancel out.
_AUDIBLE_POWER, _AUDIBLE_SHARE = 1e-7, 1e-2


class Mixer:
    """A function that turns each block of a recording into checked mono samples.

    `may_be_amplified` allows samples far above 1. It is set when the caller has turned
    normalisation off, and so has chosen the scale of the model's input. `seconds` is the time in
    the recording at which the next block starts.
    """

    def __init__(self, recording: Recording, channel: Channel, may_be_amplified: bool) -> None:
        self._name, self._is_array, self._channel = recording.name, recording.is_array, channel
        self._may_be_amplified = may_be_amplified
        self.seconds = self._greatest_power = 0.0

    def __call__(self, block: Block) -> Floats:
        samples = self._chosen(block.samples)
        self._check_scale(samples, _checked_peak(self._name, samples, self.seconds, block.rate))
        mono = _mean_of_channels(samples)
        if samples.shape[1] > 1 and self._channel is None:
            self._check_mean_is_meant(samples, mono)
        self.seconds += block.seconds
        return mono

    def _check_scale(self, samples: Floats, peak: float) -> None:
        if peak <= _LOUDEST_PLAUSIBLE:
            return
        may_be_meant = self._may_be_amplified and peak <= _LOUDEST_ON_PURPOSE
        # Whole numbers are taken for unscaled integers, even where loud samples are allowed.
        if not may_be_meant or np.array_equal(samples, samples.round()):
            raise AudioError(
                f"{self._name}: its samples reach {peak:,.0f}, and floats must lie from -1 to 1; "
                "if they are unscaled integers, divide by their full scale (32768 for 16 bits)"
                + ("" if self._is_array else "; if the file is compressed, it is damaged")
            )

    def _check_mean_is_meant(self, samples: Floats, mono: Floats) -> None:
        """Refuses to average channels that are probably a batch of clips, or that cancel out."""
        frames, channels = samples.shape
        if self._is_array and channels > 2:
            for_a_batch = for_reader("use encode_many", "store each clip by itself")
            raise AudioError(
                f"{self._name}: has {channels} channels, or is a batch of {channels} clips; for a "
                f"batch {for_a_batch}, and for one clip pass {option('channel', 'mean')} or a "
                "channel's number"
            )
        power = float(np.einsum("tc,tc->", samples, samples)) / samples.size
        self._greatest_power = max(self._greatest_power, power)
        is_audible = power > max(_AUDIBLE_POWER, _AUDIBLE_SHARE * self._greatest_power)
        mono_power = float(np.einsum("t,t->", mono, mono)) / frames
        # A block of only a few samples could cancel out by chance.
        if frames >= 64 and is_audible and mono_power < _CANCELLED_SHARE * power:
            raise AudioError(
                f"{self._name}: its channels are opposite in phase at {self.seconds:.1f} s, and "
                f"cancel out; take one with {option('channel', 0)}, or take their mean anyway "
                f"with {option('channel', 'mean')}"
            )

    def _chosen(self, samples: Floats) -> Floats:
        channel, count = self._channel, samples.shape[1]
        # If a recording turns mono midway, its one channel stands in for whichever was chosen.
        if not isinstance(channel, int) or (count == 1 and self.seconds):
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
            "audio cannot hold NaN, infinite or extremely large values"
        )
    return peak


def _mean_of_channels(block: Floats) -> Floats:
    if block.shape[1] == 2:
        # This gives the same bits as `block.mean`, and is ten times faster.
        return (block[:, 0] + block[:, 1]) / np.float32(2)
    # Always a copy: a live source may reuse its buffer.
    return block[:, 0].copy() if block.shape[1] == 1 else block.mean(axis=1, dtype=np.float32)

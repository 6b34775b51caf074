"""Recordings from samples in memory: one array, or a live series of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import AudioError
from .recording import BLOCK_FRAMES, MAX_CHANNELS, MAX_RATE, MIN_RATE, Floats, Recording, warn


def array_recording(name: str, samples: Any, rate: Any) -> Recording:
    array = _numbers(name, samples)
    recording = live_recording(name, [array], rate)
    seconds = max(array.shape, default=0) / recording.rate
    return Recording(name, recording.rate, recording.blocks, seconds)


def live_recording(name: str, arrays: Iterable[Any], rate: Any) -> Recording:
    if rate is None:
        raise ValueError("sample_rate is required for an array, which does not carry its own")
    if isinstance(rate, bool) or not isinstance(rate, Real):
        raise TypeError(f"sample_rate must be a number, got {rate!r}")
    if not MIN_RATE <= float(rate) <= MAX_RATE:
        raise ValueError(f"sample_rate must be from {MIN_RATE:,} to {MAX_RATE:,} Hz, got {rate}")
    return Recording(name, float(rate), _blocks(name, arrays))


def _blocks(name: str, arrays: Iterable[Any]) -> Iterator[Floats]:
    layout: tuple[int, int] | None = None
    wide_peak = 0
    for samples in arrays:
        array = _numbers(name, samples)
        if not array.size:
            continue
        array = array[:, None] if array.ndim == 1 else array
        # The first block settles which axis is which, so that a short last one is not misread.
        channel_axis, channels = layout = layout or _channel_layout(name, array.shape)
        if array.shape[channel_axis] != channels:
            raise AudioError(f"{name}: a block of shape {array.shape} follows {channels} channels")
        frames = array if channel_axis == 1 else array.T
        if array.dtype.kind == "i" and array.itemsize > 2:
            wide_peak = max(wide_peak, int(array.max()), -int(array.min()))
        for first in range(0, len(frames), BLOCK_FRAMES):
            yield _scaled(frames[first : first + BLOCK_FRAMES])
    if 0 < wide_peak <= 2**15:
        warn(
            name,
            f"integers are scaled by their type's range, so a peak of {wide_peak} in so wide a "
            "type is near silence; if they are 16-bit samples, pass them as int16",
        )


def _numbers(name: str, samples: Any) -> NDArray[Any]:
    array = np.asarray(samples)
    if array.dtype.kind not in "fiu" or array.ndim == 0:
        raise TypeError(
            "audio must be a path, bytes, a binary file or an array of floats or integers, "
            f"got {type(samples).__name__}" + (f" of {array.dtype}" if array.ndim else "")
        )
    if array.ndim > 2:
        raise AudioError(
            f"{name}: expected (n,), (n, channels) or (channels, n), got shape {array.shape}"
        )
    return array


def _channel_layout(name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """The axis of the channels, which is the shorter one, and their number."""
    if min(shape) > MAX_CHANNELS:
        raise AudioError(f"{name}: shape {shape} has no axis of at most {MAX_CHANNELS} channels")
    if shape[0] == shape[1] > 1:
        raise AudioError(f"{name}: in shape {shape} either axis could be the channels")
    return (0 if shape[0] < shape[1] else 1), min(shape)


def _scaled(samples: NDArray[Any]) -> Floats:
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(samples, np.float32)
    full_scale = math.ldexp(1, 8 * samples.itemsize - 1)
    middle = full_scale if samples.dtype.kind == "u" else 0.0
    return np.ascontiguousarray((samples.astype(np.float64) - middle) / full_scale, np.float32)

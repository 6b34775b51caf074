"""Opens samples in memory as a recording: either one array, or a live stream of arrays.

A frame here is one sample of every channel. An integer type's scale is the number by which its
samples are divided, such as 32768 for int16.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..aliases import Floats
from ..errors import AudioError
from .recording import BLOCK_FRAMES, MAX_CHANNELS, MAX_RATE, MIN_RATE, Block, Recording

# A live block of shape (1, n) could be one sample of n channels, if n is no more than this.
_MAX_LIKELY_CHANNELS = 8
# How long a live stream of integers may stay too quiet to show its scale before it is refused.
_LONGEST_DOUBT_SECONDS = 30


def array_recording(name: str, samples: Any, rate: Any, is_decoded: bool = False) -> Recording:
    """Opens an array as a recording.

    `is_decoded` says that the array came from a file, so it cannot be a batch of clips.
    """
    if isinstance(samples, list | tuple) and not all(isinstance(item, Real) for item in samples):
        raise TypeError(
            "a list or tuple of audio must hold only numbers; for several clips use encode_many, "
            "join channels with np.stack, and pass the sample rate as sample_rate"
        )
    array, rate = _numbers(name, samples), checked_rate(rate)
    frames = next(_as_frames(name, [array]), array[:0])
    if not _is_at_its_types_scale(frames):
        raise _wrong_scale(name, [frames])
    cursor = _Cursor(frames, rate)
    seconds = max(array.shape) / rate
    return Recording(name, cursor.blocks(), seconds, cursor.skip, is_array=not is_decoded)


def live_recording(name: str, arrays: Iterable[Any], rate: Any) -> Recording:
    """Opens a stream of arrays as a recording, which reads each array only when it is needed."""
    checked = checked_rate(rate)
    checked_arrays = _once_the_scale_shows(name, _as_frames(name, arrays, live=True), checked)
    cursors = (_Cursor(frames, checked) for frames in checked_arrays)
    blocks = (block for cursor in cursors for block in cursor.blocks())
    return Recording(name, blocks, is_array=True)


class _Cursor:
    """A position in an array of shape (frames, channels), for reading it block by block."""

    def __init__(self, frames: NDArray[Any], rate: float) -> None:
        self._rest, self._rate = frames, rate

    def blocks(self) -> Iterator[Block]:
        while len(self._rest):
            frames, self._rest = self._rest[:BLOCK_FRAMES], self._rest[BLOCK_FRAMES:]
            yield Block(_scaled(frames), self._rate)

    def skip(self, frames: int) -> int:
        skipped, self._rest = min(frames, len(self._rest)), self._rest[frames:]
        return skipped


def as_array(values: Any) -> NDArray[Any]:
    """Converts values to a NumPy array, even if they are bfloat16 or require a gradient."""
    # The usual case comes first, because NumPy is slow to spell out a type's name.
    if type(values) is np.ndarray and values.dtype.kind in "fiu":
        return values
    if hasattr(values, "detach"):
        values = values.detach()
    if str(getattr(values, "dtype", "")).endswith("bfloat16"):
        values = values.float() if hasattr(values, "float") else values.astype(np.float32)
    return np.asarray(values)


def checked_rate(rate: Any) -> float:
    if rate is None:
        raise ValueError("sample_rate is required for an array, which does not carry its own rate")
    if isinstance(rate, bool) or not isinstance(rate, Real):
        raise TypeError(f"sample_rate must be a number, got {rate!r}")
    if rate < MIN_RATE or not rate <= MAX_RATE:  # The second test also refuses NaN.
        raise ValueError(f"sample_rate must be from {MIN_RATE:,} to {MAX_RATE:,} Hz, got {rate}")
    return float(rate)


def _as_frames(name: str, arrays: Iterable[Any], live: bool = False) -> Iterator[NDArray[Any]]:
    """Checks each array that is not empty, and yields it with the shape (frames, channels)."""
    layout: tuple[int, int] | None = None
    for samples in arrays:
        if isinstance(samples, bytes | bytearray | str):
            raise TypeError("live blocks must be arrays; for raw samples use np.frombuffer")
        array = _numbers(name, samples)
        if not array.size:
            continue
        array = array[:, None] if array.ndim == 1 else array
        is_ambiguous = array.shape[0] == 1 and 1 < array.shape[1] <= _MAX_LIKELY_CHANNELS
        if live and not layout and is_ambiguous:
            raise AudioError(
                f"{name}: a first block of shape {array.shape} could be one sample of several "
                "channels, or several samples of one channel; "
                "start with a longer block, or pass mono blocks with the shape (n,)"
            )
        # The first block settles the channel axis, so that a short last block is not misread.
        layout = layout or _channel_layout(name, array.shape)
        channel_axis, channels = layout
        if array.shape[channel_axis] != channels:
            raise AudioError(
                f"{name}: a block has the shape {array.shape}, but axis {channel_axis} must have "
                f"the size {channels}, which is the number of channels in the first block"
            )
        yield array if channel_axis == 1 else array.T


def _once_the_scale_shows(
    name: str, blocks: Iterator[NDArray[Any]], rate: float
) -> Iterator[NDArray[Any]]:
    """Yields the blocks, but holds back integers until one block fills enough of its type's range.

    Faint int32 values may be a quiet start, or 16-bit samples stored in the wrong type.
    """
    held, frames = list[NDArray[Any]](), 0
    for block in blocks:
        if not _is_at_its_types_scale(block) or (held and not block.any()):
            held.append(block.copy())
            if (frames := frames + len(block)) > _LONGEST_DOUBT_SECONDS * rate:
                break
        elif block.any():
            # This block shows that the scale is right, so later blocks are not checked.
            yield from held
            yield block
            yield from blocks
            return
        else:
            yield block
    if held:
        raise _wrong_scale(name, held)


def _is_at_its_types_scale(array: NDArray[Any]) -> bool:
    """Tells whether integer samples use enough of their type's range. Floats always pass."""
    if array.dtype.kind == "f" or not array.size:
        return True
    full_scale = 1 << (8 * array.itemsize - 1)
    if array.dtype.kind == "u":
        return array.itemsize == 1 or int(array.max()) >= full_scale // 2
    if array.itemsize <= 2 or max(int(array.max()), -int(array.min())) > full_scale >> 8:
        return True
    # Faint 16-bit audio that was shifted up correctly has only zeros below its top 16 bits.
    return not int(np.bitwise_or.reduce(array, axis=None)) % (full_scale >> 15)


def _wrong_scale(name: str, arrays: Sequence[NDArray[Any]]) -> AudioError:
    peak = max(max(int(array.max()), -int(array.min())) for array in arrays)
    return AudioError(
        f"{name}: its values peak at {peak:,}, far below the range of {arrays[0].dtype.name}, by "
        "which integers are scaled; pass 16-bit samples as int16, or divide by the samples' full "
        "scale (32768 for 16 bits) and pass floats from -1 to 1"
    )


def _numbers(name: str, samples: Any) -> NDArray[Any]:
    """Converts samples to an array, and checks that it holds numbers on one or two axes."""
    array = as_array(samples)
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
    """Returns the channel axis, which is the shorter axis, and the number of channels."""
    if min(shape) > MAX_CHANNELS:
        raise AudioError(
            f"{name}: shape {shape} has no axis of at most {MAX_CHANNELS} channels; "
            "expected samples of shape (n,), (n, channels) or (channels, n)"
        )
    if shape[0] == shape[1] > 1:
        raise AudioError(
            f"{name}: in shape {shape} either axis could be the channels; "
            "pass more samples than channels, or one channel with the shape (n,)"
        )
    return (0 if shape[0] < shape[1] else 1), min(shape)


def _scaled(samples: NDArray[Any]) -> Floats:
    """Converts samples to float32, and scales integers to the range from -1 to 1."""
    if samples.dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(samples, np.float32)
    full_scale = math.ldexp(1, 8 * samples.itemsize - 1)
    middle = full_scale if samples.dtype.kind == "u" else 0.0
    return np.ascontiguousarray((samples.astype(np.float64) - middle) / full_scale, np.float32)

"""Turns a recording into mono samples at the model's rate, as `librosa.load` would."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator

from ..aliases import Floats
from ..errors import AudioError
from ..wording import for_reader
from .mixing import Mixer
from .recording import BLOCK_FRAMES, Block, Recording
from .resampling import REACH_SECONDS, Resampler
from .segment import Channel


def model_samples(
    recording: Recording,
    rate: int,
    start: float | None = None,
    end: float | None = None,
    channel: Channel = None,
) -> Iterator[Floats]:
    """Yields a segment of a recording as blocks of mono samples at `rate`.

    The segment is cut after resampling, so it equals a slice of the whole recording.
    """
    return Pass(recording, rate, [channel]).segment(start, end, channel)


class Pass:
    """One decoding pass over a recording, which gives its segments in the order of their starts.

    A segment may use any of `channels`. The pass keeps up to `memory` samples in all, for later
    segments that overlap the current one. `may_be_amplified` allows samples far above 1.

    Positions count samples at the model's `rate`. Frames are the recording's own time steps, before
    resampling.
    """

    def __init__(
        self,
        recording: Recording,
        rate: int,
        channels: Iterable[Channel],
        memory: int = 0,
        may_be_amplified: bool = False,
    ) -> None:
        self.recording, self._rate = recording, rate
        self._buffers = {
            channel: _MonoBuffer(Mixer(recording, channel, may_be_amplified), rate)
            for channel in channels
        }
        self.channels = self._buffers.keys()
        self._memory = memory // len(self._buffers)
        self._earliest = self._frames = 0
        self._own_rate = 0.0
        self._has_ended = self._is_broken = False

    def can_give(self, start: float | None, channel: Channel) -> bool:
        """Tells whether this pass can still give a segment with this start and channel."""
        if self._is_broken or not (buffer := self._buffers.get(channel)):
            return False
        # After bad samples, such as NaN, this pass can go no further, but a new pass might seek
        # past them. If they are at the very start, a new pass would fail too, so this one is kept.
        is_stuck = buffer.error is not None and buffer.end > 0
        return not is_stuck and round((start or 0) * self._rate) >= self._earliest

    def segment(self, start: float | None, end: float | None, channel: Channel) -> Iterator[Floats]:
        """Yields a segment's blocks. Later segments may share the blocks, so do not change them."""
        buffer, rate = self._buffers[channel], self._rate
        first = position = round((start or 0) * rate)
        last = math.inf if end is None else round(end * rate)
        while position < last:
            self._forget_before(max(first, position - self._memory))
            if position < buffer.end:
                samples = buffer.samples_from(position)
                samples = samples[: int(min(last - position, len(samples)))]
                yield samples
                position += len(samples)
            elif buffer.error:
                raise AudioError(buffer.error)
            elif self._has_ended:
                break
            else:
                self._advance(position)
        if buffer.end == 0:
            raise AudioError(f"{self.recording.name}: holds no samples")
        if position == first:
            raise past_the_end(self.recording.name, start or 0, buffer.end / rate)
        self.check(position / rate)

    def check(self, seconds: float) -> None:
        """Refuses the sound up to `seconds` if it follows damage, as a segment does at its end."""
        # A recording that has ended has been checked as a whole.
        if not self._has_ended:
            self.recording.check(seconds)

    def _forget_before(self, position: int) -> None:
        self._earliest = max(self._earliest, position)
        for buffer in self._buffers.values():
            buffer.forget_before(self._earliest)

    def _advance(self, wanted: int) -> None:
        """Decodes one more block, after skipping towards output sample `wanted` if possible."""
        self._is_broken = True  # This stays set if decoding raises an exception.
        # Stop skipping `reach` seconds early, since the resampler needs real audio to settle.
        reach = 0 if self._own_rate == self._rate else REACH_SECONDS
        unwanted = int((wanted / self._rate - reach) * self._own_rate) - self._frames - 1
        if unwanted > BLOCK_FRAMES and (skipped := self.recording.skip(unwanted)):
            self._frames += skipped
            for buffer in self._buffers.values():
                buffer.skip(skipped)
        if block := next(self.recording.blocks, None):
            self._frames, self._own_rate = self._frames + len(block.samples), block.rate
        for buffer in self._buffers.values():
            buffer.add(block)
        self._has_ended, self._is_broken = not block, False


def past_the_end(name: str, start: float, seconds: float) -> AudioError:
    # The command's wording names no flag, because the start may have come from a list's column.
    start_text = for_reader(f"start={start:g}", f"a start of {start:g} s")
    return AudioError(f"{name}: {start_text} is past the end, at {seconds:.3f} s")


class _MonoBuffer:
    """The latest samples of one channel, or of the channels' mean, at the model's rate.

    `end` is the position in the recording just after the last sample that has been decoded.
    """

    def __init__(self, mixer: Mixer, rate: int) -> None:
        self._mixer, self._rate = mixer, rate
        self._resampler = Resampler(rate, rate)
        self._held: deque[tuple[int, Floats]] = deque()
        self.end = 0
        self.error: str | None = None

    def add(self, block: Block | None) -> None:
        """Mixes, resamples and stores a block. None marks the end of the recording."""
        if self.error:
            return
        if not block or block.rate != self._resampler.own_rate:
            self._hold(self._resampler.rest())
            self._resampler = Resampler(block.rate if block else self._rate, self._rate)
        try:
            if block and len(block.samples):
                self._hold(self._resampler(self._mixer(block)))
        except AudioError as error:
            self.error = str(error)

    def skip(self, frames: int) -> None:
        self._mixer.seconds += frames / self._resampler.own_rate
        self.end += self._resampler.skip(frames)

    def samples_from(self, position: int) -> Floats:
        """Returns the samples from `position` to the end of the stored block that holds it."""
        return next(x[position - first :] for first, x in reversed(self._held) if first <= position)

    def forget_before(self, position: int) -> None:
        while self._held and self._held[0][0] + len(self._held[0][1]) <= position:
            self._held.popleft()

    def _hold(self, samples: Floats) -> None:
        if len(samples):
            self._held.append((self.end, samples))
            self.end += len(samples)

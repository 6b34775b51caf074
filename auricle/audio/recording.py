"""The `Recording`, which is audio before mixing and resampling, and the limits on its header.

A frame here is one sample of every channel, as in libsndfile, and not a frame of a model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from ..aliases import Floats
from ..errors import AudioError

MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_CLAIMED_HOURS = 240
# The usual length of a decoded block.
BLOCK_FRAMES = 1 << 16
_notes: ContextVar[list[str]] = ContextVar("notes")


class Block(NamedTuple):
    """A run of samples with the shape (frames, channels), and their sample rate.

    The channels and the rate may change from one block to the next, as in a broadcast.
    """

    samples: Floats
    rate: float

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


@dataclass(frozen=True)
class Recording:
    """An open audio source, which is read once, block by block.

    Attributes:
        name: What messages call the audio.
        blocks: The decoded blocks, in order.
        seconds: An estimate of the length, for progress bars.
        skip: Skips at most the given number of frames after the latest block, and returns how many
            it skipped. It skips only if the later samples would equal those of a full decode.
        check: Refuses the sound up to the given second if it follows damage, or with `partial`
            warns. Call it after stopping early, since `blocks` reports some damage only at its end.
        starts_at: The seconds by which the first sample follows the start of a video's picture, or
            of another track in the file.
        is_array: Whether the audio is a bare array. The caller may then have passed a batch of
            clips by mistake, which would look like channels.
        notes: The warnings from decoding so far, such as that a gap was filled.
    """

    name: str
    blocks: Iterator[Block]
    seconds: float | None = None
    skip: Callable[[int], int] = lambda frames: 0
    check: Callable[[float], None] = lambda seconds: None
    starts_at: float = 0.0
    is_array: bool = False
    notes: list[str] = field(default_factory=list)


def check_claims(name: str, rate: float, channels: int, seconds: float | None) -> None:
    """Refuses a header whose sample rate, channel count or length is outside the limits."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(
            f"{name}: a sample rate of {rate:,} Hz is outside the supported range of "
            f"{MIN_RATE:,} to {MAX_RATE:,} Hz"
        )
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(
            f"{name}: {channels:,} channels is outside the supported range of 1 to {MAX_CHANNELS}"
        )
    if seconds and seconds > MAX_CLAIMED_HOURS * 3600:
        raise AudioError(
            f"{name}: the header claims {seconds / 3600:,.0f} hours, "
            f"over the limit of {MAX_CLAIMED_HOURS} hours"
        )


def no_such_track(name: str, track: int, count: int) -> AudioError:
    return AudioError(f"{name}: there is no sound track {track}, only 0 to {count - 1}")


@contextmanager
def noting(notes: list[str]) -> Iterator[None]:
    """Makes `note` append to `notes` on this thread, until the `with` block ends."""
    token = _notes.set(notes)
    try:
        yield
    finally:
        _notes.reset(token)


def note(name: str, message: str) -> None:
    """Records a warning about the recording that is being decoded. Decoding continues."""
    _notes.get().append(f"{name}: {message}")

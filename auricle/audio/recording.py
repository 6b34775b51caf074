"""Audio as its source gives it, and the limits on what a source may claim."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from ..aliases import Floats
from ..errors import AudioError, AuricleWarning

MIN_RATE, MAX_RATE = 1_000, 768_000
MAX_CHANNELS = 64
MAX_CLAIMED_HOURS = 240
BLOCK_FRAMES = 1 << 16


@dataclass(frozen=True)
class Recording:
    """`blocks` have the shape (frames, channels). `seconds` is a guess, for progress bars.

    `doubt` says why its channels may be no channels, for a caller that is about to mix them.
    """

    name: str
    rate: float
    blocks: Iterator[Floats]
    seconds: float | None = None
    doubt: str | None = None


def check_claims(name: str, rate: float, channels: int, seconds: float | None) -> None:
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(
            f"{name}: a sample rate of {rate:,} Hz is outside {MIN_RATE:,} to {MAX_RATE:,}"
        )
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"{name}: {channels:,} channels is outside 1 to {MAX_CHANNELS}")
    if seconds and seconds > MAX_CLAIMED_HOURS * 3600:
        raise AudioError(
            f"{name}: the header claims {seconds / 3600:,.0f} hours, "
            f"over the limit of {MAX_CLAIMED_HOURS}"
        )


def warn(name: str, message: str) -> None:
    # With no registry it shows every time: different arrays share one name, and so one message.
    warnings.warn_explicit(f"{name}: {message}", AuricleWarning, "auricle", 0, "auricle.audio")

"""Checks of the times and counts that a caller gives."""

import math
import operator
from numbers import Integral, Real
from typing import Any

from ..audio import SAMPLE_RATE

# Far past any recording, and small enough to count in samples.
_MAX_SECONDS = 1e12


def checked_segment(
    start: Any, end: Any, sample_rate: int = SAMPLE_RATE
) -> tuple[float | None, float | None]:
    start, end = checked_seconds("start", start), checked_seconds("end", end)
    if end is not None and round(end * sample_rate) <= round((start or 0) * sample_rate):
        raise ValueError(f"end ({end:g} s) must come after start ({start or 0:g} s)")
    return start, end


def checked_seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number of seconds, got {value!r}")
    if value < 0 or not value <= _MAX_SECONDS:
        raise ValueError(f"{name} must be zero or more seconds, and finite, got {value!s:.40}")
    return float(value)


def checked_integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name}: expected an integer, got {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return operator.index(value)

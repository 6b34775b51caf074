"""The options of `encode` and its kin, checked against a model."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, TypedDict

import numpy as np

from ..audio import SAMPLE_RATE
from ..engine import Tensor
from ..models import SpeechModel
from ..models.base import Padding
from .pooling import POOLS

Layers = int | Sequence[int] | Literal["all"]
# Far past any recording, and small enough to count in samples.
_MAX_SECONDS = 1e12


class EncodeOptions(TypedDict, total=False):
    """See docs/api.md."""

    sample_rate: float | None
    layers: Layers
    final_norm: bool | None
    pool: Literal["mean", "max", "last", "stats"] | int | None
    padding: Padding
    trim: bool
    window: float | None
    overlap: float
    start: float | None
    end: float | None
    channel: int | None


@dataclass(frozen=True)
class Selection:
    """Which hidden states to compute. Calling it traces the model, so it also keys the plans."""

    model: SpeechModel
    layers: tuple[int, ...]
    final_norm: bool | None

    def __call__(self, x: Tensor) -> list[Tensor]:
        return self.model(x, self.layers, self.final_norm)


@dataclass(frozen=True)
class Options:
    """`window` and `overlap` are in frames; `stacked` says whether results keep a layer axis."""

    selection: Selection
    stacked: bool
    pool: str | int | None
    padding: Padding
    trim: bool
    window: int
    overlap: int
    start: float | None
    end: float | None
    channel: int | None
    sample_rate: float | None

    @staticmethod
    def checked(model: SpeechModel, given: Mapping[str, Any]) -> Options:
        if unknown := [name for name in given if name not in EncodeOptions.__annotations__]:
            known = ", ".join(EncodeOptions.__annotations__)
            raise TypeError(f"there is no option {unknown[0]!r}; the options are {known}")
        layers = given.get("layers", -1)
        final_norm = given.get("final_norm")
        final_norm = None if final_norm is None else _flag("final_norm", final_norm)
        if final_norm and not model.final_norm:
            raise ValueError(
                "final_norm=True does not apply: this model is post-norm, and has none"
            )
        padding: Padding = given.get("padding")
        padding = "none" if str(padding) == "none" else _seconds("padding", padding)
        if padding not in (None, 0, "none") and not model.pads:
            raise ValueError(
                f"padding does not apply to {model.architecture}: clips are not padded"
            )
        window, overlap = _window(model, given.get("window"), given.get("overlap"))
        start, end = checked_segment(given.get("start"), given.get("end"))
        channel = given.get("channel")
        return Options(
            selection=Selection(model, _layers(layers, model.config.layers), final_norm),
            stacked=not isinstance(layers, Integral),
            pool=_pool(given.get("pool")),
            padding=padding,
            trim=_flag("trim", given.get("trim", True)),
            window=window,
            overlap=overlap,
            start=start,
            end=end,
            channel=None if channel is None else _integer("channel", channel, least=0),
            sample_rate=given.get("sample_rate"),
        )


def checked_segment(start: Any, end: Any) -> tuple[float | None, float | None]:
    start, end = _seconds("start", start), _seconds("end", end)
    if end is not None and round(end * SAMPLE_RATE) <= round((start or 0) * SAMPLE_RATE):
        raise ValueError(f"end ({end:g} s) must come after start ({start or 0:g} s)")
    return start, end


def _layers(layers: Any, last: int) -> tuple[int, ...]:
    if isinstance(layers, str):
        if layers != "all":
            raise ValueError(f"layers must be an integer, a list of them or 'all', got {layers!r}")
        return tuple(range(last + 1))
    is_list = isinstance(layers, list | tuple | range) or np.ndim(layers) == 1
    several = layers if is_list else [layers]
    indices = [_integer("layers", layer) for layer in several]
    if not indices:
        raise ValueError("layers is empty")
    for index in indices:
        if not -last - 1 <= index <= last:
            raise ValueError(
                f"layer {index} is out of range: this model has 0 to {last} (or {-last - 1} to -1)"
            )
    return tuple(index % (last + 1) for index in indices)


def _pool(pool: Any) -> str | int | None:
    if not isinstance(pool, str):
        return None if pool is None else _integer("pool", pool, least=1)
    if pool not in POOLS:
        raise ValueError(f"pool must be {', '.join(POOLS)} or a number of frames, got {pool!r}")
    return pool


def _window(model: SpeechModel, window: Any, overlap: Any) -> tuple[int, int]:
    frame_rate = SAMPLE_RATE / model.hop
    window, overlap = _seconds("window", window), _seconds("overlap", overlap) or 0.0
    frames = model.context if window is None else round(window * frame_rate)
    if not 1 <= frames <= model.max_context:
        raise ValueError(
            f"window must be from {1 / frame_rate:g} to {model.max_context / frame_rate:g} s, "
            f"got {window:g}"
        )
    if round(overlap * frame_rate) >= frames:
        raise ValueError(
            f"overlap ({overlap:g} s) must be shorter than the window ({frames / frame_rate:g} s)"
        )
    return frames, round(overlap * frame_rate)


def _seconds(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number of seconds, got {value!r}")
    if not 0 <= float(value) <= _MAX_SECONDS:
        raise ValueError(f"{name} must be zero or more seconds, and finite, got {value}")
    return float(value)


def _integer(name: str, value: Any, least: float = -math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name}: expected an integer, got {value!r}")
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, got {value}")
    return operator.index(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)

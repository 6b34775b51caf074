"""Rotary positions, composed of plain ops so that every device computes the same angles."""

from __future__ import annotations

import math

import numpy as np

from .ops import check_at_least
from .tensor import Tensor, concatenate, constant, node_of


def rotary(
    x: Tensor,
    *,
    heads: int = 1,
    interleaved: bool = False,
    base: float = 10000.0,
    scale: float = 1.0,
    offset: int = 0,
    width: int | None = None,
) -> Tensor:
    """Rotates pairs of channels of (..., time, heads * head width) by their position in time.

    Pair i turns by `(time + offset) * scale / base ** (2 * i / width)`. Only the first `width`
    channels of each head turn. A pair is neighbours if `interleaved`, else `width / 2` apart.
    """
    check_at_least("rotary", 1, heads=heads)
    if len(node_of(x).shape) < 2 or x.shape[-1] % heads:
        raise ValueError(f"rotary: expected (..., time, {heads} heads of one width), got {x.shape}")
    time, head_width = x.shape[-2], x.shape[-1] // heads
    width = head_width if width is None else width
    if width % 2 or not 0 < width <= head_width:
        raise ValueError(f"rotary: width must be even and from 2 to {head_width}, got {width}")
    if not 0 < base < math.inf or not math.isfinite(scale):
        raise ValueError(f"rotary: base must be positive and scale finite, got {base} and {scale}")

    angles = np.outer((np.arange(time) + offset) * scale, base ** -(np.arange(0, width, 2) / width))
    pair_axis = 2 if interleaved else 1
    cosines = np.stack([np.cos(angles), np.cos(angles)], pair_axis).reshape(time, 1, width)
    sines = np.stack([-np.sin(angles), np.sin(angles)], pair_axis).reshape(time, 1, width)

    by_head = x.reshape(-1, time, heads, head_width)
    turning = by_head[..., :width]
    pairs = turning.reshape(-1, 2, 1 if interleaved else width // 2)
    swapped = concatenate([pairs[:, 1:], pairs[:, :1]], 1).reshape(turning.shape)
    turned = turning * constant(cosines) + swapped * constant(sines)
    if width < head_width:
        turned = concatenate([turned, by_head[..., width:]], -1)
    return turned.reshape(x.shape)

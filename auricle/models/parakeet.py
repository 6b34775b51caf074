"""Parakeet's FastConformer (Rekesh et al., 2023): conformer blocks on a subsampled log-mel."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..aliases import Floats
from ..audio.features.extractor import Subsampled
from ..audio.features.nemo import FFT_BINS, LEAST_ROWS, NemoLogMel, is_steady
from ..engine import Module, Tensor, linear, relu
from ..engine.interface import PrecisionRule, derive
from ..modules import BatchNorm, Conv2d, Linear
from ..modules.conformer import ConformerBlock, GatedConvolution, RelativePositionAttention
from .base import SpeechModel, TransformerConfig, stored_as
from .heads import outputs_for


@dataclass(frozen=True, kw_only=True)
class ParakeetConfig(TransformerConfig):
    mels: int = stored_as("encoder.mels_count")
    subsampling: int = stored_as("encoder.subsampling.factor")
    channels: int = stored_as("encoder.subsampling.channels")
    scales_input: bool = stored_as("encoder.scale_input")
    kernel_size: int = stored_as("encoder.convolution.kernel_size")
    convolution_bias: bool = stored_as("encoder.convolution.bias")
    # Whether the linear layers of attention and of the feed-forward networks have biases.
    bias: bool = stored_as("encoder.bias")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.subsampling not in (2, 4, 8, 16):
            raise ValueError(f"subsampling must be 2, 4, 8 or 16, got {self.subsampling}")
        if self.mels % self.subsampling or self.mels > FFT_BINS:
            raise ValueError(
                f"mels must be a multiple of {self.subsampling} up to {FFT_BINS}, got {self.mels}"
            )


class SeparableConvolution(Module):
    def __init__(self, channels: int) -> None:
        self.depthwise = Conv2d(channels, channels, 3, stride=2, padding=1, groups=channels)
        self.pointwise = Conv2d(channels, channels, 1)

    def __call__(self, x: Tensor) -> Tensor:
        return self.pointwise(self.depthwise(x))


class Subsampling(Module):
    """The layers before the blocks. Each convolution subsamples time and the mel bands by 2."""

    def __init__(self, config: ParakeetConfig) -> None:
        channels, halvings = config.channels, int(math.log2(config.subsampling))
        self.first = Conv2d(1, channels, 3, stride=2, padding=1)
        self.later = [SeparableConvolution(channels) for _ in range(halvings - 1)]
        self.projection = Linear(channels * config.mels // config.subsampling, config.dim)
        self.scale = math.sqrt(config.dim) if config.scales_input else 1.0

    def __call__(self, x: Tensor) -> Tensor:
        x = x.reshape(*x.shape, 1)
        for convolution in (self.first, *self.later):
            x = relu(convolution(x))
        # The scaling is folded into the projection's weight and bias.
        weight, bias = self.projection.weight, self.projection.bias
        assert bias is not None
        return linear(
            x.reshape(*x.shape[:2], -1),
            derive(_bands_before_channels, weight.shape, weight, x.shape[-1], self.scale),
            derive(np.multiply, bias.shape, bias, self.scale),
        )


class Parakeet(SpeechModel):
    """Parakeet's encoder, which takes a log-mel of shape (batch, time, mels)."""

    architecture = "parakeet"
    config_type = ParakeetConfig
    config: ParakeetConfig
    final_norm = None

    def __init__(self, config: ParakeetConfig) -> None:
        super().__init__(config)
        self.subsampling = Subsampling(config)
        self.blocks = [_block(config) for _ in range(config.layers)]
        self.outputs = outputs_for(config)

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        yield (x := self.subsampling(x))
        for block in self.blocks:
            yield (x := block(x))

    def is_sensitive(self, values: Floats) -> bool:
        return is_steady(values)

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # The later blocks magnify early rounding errors. A steady sound is the worst case, because
        # all its frames get the same errors.
        steady = [PrecisionRule("fast", "blocks.[0-5].*", "exact")] if is_cautious else []
        return [
            *steady,
            PrecisionRule("fast", "subsampling.*", "exact"),
            PrecisionRule("fast", "blocks.[0-3].*", "fine"),
        ]

    def front_end(self, weights: Mapping[str, ArrayLike]) -> Subsampled:
        stride = self.config.subsampling
        return Subsampled(NemoLogMel(mels=self.config.mels), stride, stride - 1, LEAST_ROWS)


def _block(config: ParakeetConfig) -> ConformerBlock:
    dim, norm = config.dim, BatchNorm(config.dim)
    attention = RelativePositionAttention(dim, config.heads, bias=config.bias)
    convolution = GatedConvolution(dim, config.kernel_size, norm, bias=config.convolution_bias)
    return ConformerBlock(dim, config.hidden_dim, attention, convolution, bias=config.bias)


def _bands_before_channels(weight: Floats, channels: int, scale: float) -> Floats:
    """Scales a weight, and reorders its columns from (channel, band) to (band, channel)."""
    by_band = weight.reshape(len(weight), channels, -1).swapaxes(1, 2)
    return by_band.reshape(weight.shape) * np.float32(scale)

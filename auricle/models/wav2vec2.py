"""wav2vec 2.0 (Baevski et al., 2020), and HuBERT, whose encoder is the same."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ..aliases import Floats
from ..audio import SAMPLE_RATE
from ..audio.features.waveform import USUAL_INPUT_EPS, Waveform, has_hush
from ..engine import Module, Parameter, Tensor, gelu
from ..engine.internal import Finer, time_norm
from ..modules import Attention, Conv1d, LayerNorm, Linear, TransformerLayer
from .base import Config, SpeechModel, stored_as
from .heads import outputs_for


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2Config(Config):
    conv_dims: tuple[int, ...] = stored_as("extractor.channels")
    conv_kernels: tuple[int, ...] = stored_as("extractor.kernel_sizes")
    conv_strides: tuple[int, ...] = stored_as("extractor.strides")
    conv_bias: bool = stored_as("extractor.bias")
    conv_layer_norm: bool = stored_as("extractor.layer_norm")
    normalises_input: bool = stored_as("extractor.normalize_input")
    input_eps: float = stored_as("extractor.normalize_epsilon", since=2, default=USUAL_INPUT_EPS)
    projection_norm: bool = stored_as("encoder.projection_norm")
    position_kernel: int = stored_as("encoder.position.kernel_size")
    position_groups: int = stored_as("encoder.position.group_count")
    pre_norm: bool = stored_as("encoder.pre_norm")

    def __post_init__(self) -> None:
        super().__post_init__()
        kernels, strides = self.conv_kernels, self.conv_strides
        if not len(self.conv_dims) == len(kernels) == len(strides):
            raise ValueError(f"{self.conv_dims}, {kernels} and {strides} differ in length")
        if any(map(int.__lt__, kernels, strides)) or self.receptive_field > SAMPLE_RATE:
            raise ValueError(
                f"kernels {kernels} at strides {strides} skip samples, or span over 1 s"
            )

    @property
    def receptive_field(self) -> int:
        steps = (math.prod(self.conv_strides[:layer]) for layer in range(len(self.conv_strides)))
        return 1 + sum(
            (kernel - 1) * step for kernel, step in zip(self.conv_kernels, steps, strict=True)
        )


class TimeNorm(Module):
    """PyTorch's GroupNorm with a group for each channel."""

    def __init__(self, dim: int) -> None:
        self.weight, self.bias = Parameter(dim), Parameter(dim)

    def __call__(self, x: Tensor) -> Tensor:
        return time_norm(x, self.weight, self.bias)


class ExtractorLayer(Module):
    def __init__(self, config: Wav2Vec2Config, index: int) -> None:
        channels, dim = (1, *config.conv_dims)[index : index + 2]
        kernel, stride = config.conv_kernels[index], config.conv_strides[index]
        self.conv = Conv1d(channels, dim, kernel, stride=stride, bias=config.conv_bias)
        self.norm = LayerNorm(dim) if config.conv_layer_norm else None if index else TimeNorm(dim)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return gelu(self.norm(x) if self.norm else x)


class Wav2Vec2(SpeechModel):
    """Takes samples of shape (batch, time, 1)."""

    architecture = "wav2vec2"
    config_type = Wav2Vec2Config
    config: Wav2Vec2Config
    lists_last_state_normed = False

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__(config)
        dim, extracted, kernel = config.dim, config.conv_dims[-1], config.position_kernel
        self.extractor = [ExtractorLayer(config, index) for index in range(len(config.conv_dims))]
        self.projection_norm = (
            LayerNorm(extracted, eps=config.eps) if config.projection_norm else None
        )
        self.projection = Linear(extracted, dim)
        same_length = (kernel // 2, (kernel - 1) // 2)
        self.positions = Conv1d(
            dim, dim, kernel, padding=same_length, groups=config.position_groups
        )
        # It comes after the blocks of a pre-norm model, and before those of a post-norm one.
        self.norm = LayerNorm(dim, eps=config.eps)
        self.final_norm = self.norm if config.pre_norm else None
        self.blocks = [
            TransformerLayer(
                dim,
                config.heads,
                config.hidden_dim,
                eps=config.eps,
                pre_norm=config.pre_norm,
                attention=self.new_attention(),
            )
            for _ in range(config.layers)
        ]
        self.outputs = outputs_for(config)

    def new_attention(self) -> Module:
        return Attention(self.config.dim, self.config.heads)

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        for layer in self.extractor:
            x = layer(x)
        x = self.projection(self.projection_norm(x) if self.projection_norm else x)
        x = x + gelu(self.positions(x))
        if not self.config.pre_norm:
            x = self.norm(x)
        yield x
        for block in self.blocks:
            x = block(x)
            yield x

    def is_delicate(self, values: Floats) -> bool:
        return has_hush(values[:, 0], SAMPLE_RATE)

    def finer_products(self, is_delicate: bool) -> list[Finer]:
        # Over a hush the rows round alike, and an error in any early product tips them together.
        early = ("extractor.*", "projection", "positions", "blocks.[012].*") if is_delicate else ()
        # The first filters reject a tone or hum, and their norm brings up any rounding.
        # The last convolutions have few rows, so float32 costs little there. The first blocks'
        # scores reach thousands.
        return [
            *(Finer("fast", name, "exact") for name in early),
            Finer("fast", "extractor.[123].conv", "fine"),
            Finer("fast", "extractor.*.conv", "exact"),
            Finer("fast", "blocks.[01].attention.scores", "exact"),
            Finer("draft", "extractor.0.conv", "exact"),
            Finer("draft", "blocks.[01].attention.*", "fast"),
        ]

    def front_end(self, weights: Mapping[str, ArrayLike]) -> Waveform:
        config, hop = self.config, math.prod(self.config.conv_strides)
        overhang = config.receptive_field - hop
        return Waveform(SAMPLE_RATE, hop, overhang, config.normalises_input, config.input_eps)


class Hubert(Wav2Vec2):
    architecture = "hubert"

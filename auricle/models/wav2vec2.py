"""wav2vec 2.0 (Baevski et al., 2020), and the related models that have the same encoder."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest

from numpy.typing import ArrayLike

from ..aliases import Floats
from ..audio import SAMPLE_RATE
from ..audio.features.waveform import USUAL_INPUT_EPS, FramedWaveform, has_near_silence
from ..engine import Module, Parameter, Tensor, gelu, relu
from ..engine.interface import PrecisionRule, time_norm
from ..modules import Attention, Conv1d, FeedForward, LayerNorm, Linear, TransformerLayer
from .base import SpeechModel, TransformerConfig, stored_as
from .heads import outputs_for

_LOWEST_RATE = 1000
_TOO_SENSITIVE_FOR_8_BITS = (
    "extractor.[456].conv",
    "projection",
    "positions*",
    "blocks.[01].attention.*",
    "*.scores",
)


@dataclass(frozen=True, kw_only=True)
class WaveformConfig(TransformerConfig):
    conv_dims: tuple[int, ...] = stored_as("extractor.channels")
    conv_kernels: tuple[int, ...] = stored_as("extractor.kernel_sizes")
    conv_strides: tuple[int, ...] = stored_as("extractor.strides")
    conv_bias: bool = stored_as("extractor.bias")
    conv_layer_norm: bool = stored_as("extractor.layer_norm")
    normalises_input: bool = stored_as("extractor.normalize_input")
    # True if the checkpoint does not say whether to normalise. `normalises_input` is then only a
    # guess, and the user must pass `normalize`.
    normalising_is_unstated: bool = stored_as(
        "extractor.normalize_is_unstated", since=3, is_digested=False, default=False
    )
    input_eps: float = stored_as("extractor.normalize_epsilon", since=2, default=USUAL_INPUT_EPS)
    projection_norm: bool = stored_as("encoder.projection_norm")
    sample_rate: int = stored_as("extractor.sample_rate", since=2, default=SAMPLE_RATE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.sample_rate < _LOWEST_RATE:
            raise ValueError(f"a sample rate of {self.sample_rate} is under {_LOWEST_RATE} Hz")
        kernels, strides = self.conv_kernels, self.conv_strides
        if not len(self.conv_dims) == len(kernels) == len(strides):
            raise ValueError(
                f"the convolutions' channels {self.conv_dims}, kernels {kernels} and strides "
                f"{strides} differ in length"
            )
        skips_samples = any(size < stride for size, stride in zip(kernels, strides, strict=True))
        if skips_samples or self.receptive_field > self.sample_rate:
            raise ValueError(
                f"kernels {kernels} at strides {strides} skip samples, or span over 1 s"
            )

    @property
    def receptive_field(self) -> int:
        steps = (math.prod(self.conv_strides[:layer]) for layer in range(len(self.conv_strides)))
        return 1 + sum(
            (kernel - 1) * step for kernel, step in zip(self.conv_kernels, steps, strict=True)
        )


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2Config(WaveformConfig):
    position_kernel: int = stored_as("encoder.position.kernel_size")
    position_groups: int = stored_as("encoder.position.group_count")
    pre_norm: bool = stored_as("encoder.pre_norm")
    # The hidden width of MMS's language adapters, or 0 if the model has none.
    adapter_dim: int = stored_as("encoder.adapter_length", since=2, default=0)


class TimeNorm(Module):
    """PyTorch's GroupNorm with a group for each channel."""

    def __init__(self, dim: int) -> None:
        self.weight, self.bias = Parameter(dim), Parameter(dim)

    def __call__(self, x: Tensor) -> Tensor:
        return time_norm(x, self.weight, self.bias)


class ExtractorLayer(Module):
    def __init__(self, config: WaveformConfig, index: int) -> None:
        channels, dim = (1, *config.conv_dims)[index : index + 2]
        kernel, stride = config.conv_kernels[index], config.conv_strides[index]
        self.conv = Conv1d(channels, dim, kernel, stride=stride, bias=config.conv_bias)
        # Either every convolution has a layer norm, or only the first has a norm, over time.
        self.norm: Module | None = None
        if config.conv_layer_norm:
            self.norm = LayerNorm(dim)
        elif index == 0:
            self.norm = TimeNorm(dim)

    def __call__(self, x: Tensor) -> Tensor:
        x = self.conv(x)
        return gelu(self.norm(x) if self.norm else x)


class LanguageAdapter(Module):
    """MMS's language adapter (Pratap et al., 2023), which follows each block."""

    def __init__(self, dim: int, hidden_dim: int) -> None:
        self.norm, self.mlp = LayerNorm(dim), FeedForward(dim, hidden_dim, activation=relu)
        self.mlp.up.weight.quantizable = self.mlp.down.weight.quantizable = False

    def __call__(self, x: Tensor) -> Tensor:
        return x + self.mlp(self.norm(x))


def position_convolution(config: Wav2Vec2Config) -> Conv1d:
    dim, kernel = config.dim, config.position_kernel
    same_length = (kernel // 2, (kernel - 1) // 2)
    return Conv1d(dim, dim, kernel, padding=same_length, groups=config.position_groups)


class OnWaveform(SpeechModel):
    """A model that starts with wav2vec2's convolutions, on samples of shape (batch, time, 1)."""

    config: WaveformConfig
    library_norms_last_state = False

    def __init__(self, config: WaveformConfig) -> None:
        super().__init__(config)
        extracted = config.conv_dims[-1]
        self.extractor = [ExtractorLayer(config, index) for index in range(len(config.conv_dims))]
        self.projection_norm = (
            LayerNorm(extracted, eps=config.eps) if config.projection_norm else None
        )
        self.projection = Linear(extracted, config.dim)

    def projected(self, x: Tensor) -> Tensor:
        for layer in self.extractor:
            x = layer(x)
        return self.projection(self.projection_norm(x) if self.projection_norm else x)

    def front_end(self, weights: Mapping[str, ArrayLike]) -> FramedWaveform:
        config, hop = self.config, math.prod(self.config.conv_strides)
        # Frames are `hop` samples apart, and each reads `hop + overhang` samples.
        overhang = config.receptive_field - hop
        normalises = None if config.normalising_is_unstated else config.normalises_input
        return FramedWaveform(config.sample_rate, hop, overhang, normalises, config.input_eps)


class Wav2Vec2(OnWaveform):
    architecture = "wav2vec2"
    config_type = Wav2Vec2Config
    config: Wav2Vec2Config

    def __init__(self, config: Wav2Vec2Config) -> None:
        super().__init__(config)
        dim = config.dim
        self.positions = self.new_positions()
        # This norm follows the blocks in a pre-norm model, and precedes them in a post-norm model.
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
        adapted = self.blocks if config.adapter_dim else ()
        self.adapters = [LanguageAdapter(dim, config.adapter_dim) for _ in adapted]
        self.outputs = outputs_for(config)

    def new_positions(self) -> Module:
        return position_convolution(self.config)

    def new_attention(self) -> Module:
        return Attention(self.config.dim, self.config.heads)

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        x = self.projected(x)
        x = x + gelu(self.positions(x))
        if not self.config.pre_norm:
            x = self.norm(x)
        yield x
        for block, adapter in zip_longest(self.blocks, self.adapters):
            x = adapter(block(x)) if adapter else block(x)
            yield x

    def is_sensitive(self, values: Floats) -> bool:
        return has_near_silence(values[:, 0], self.config.sample_rate)

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # In near-silence all frames round alike, so an error in an early matmul moves them all in
        # the same direction.
        early = ("extractor.*", "projection", "positions*", "blocks.[012].*")
        cautious = [PrecisionRule("fast", name, "exact") for name in early]
        cautious.append(PrecisionRule("fast", "blocks.[34].*", "fine"))
        # The first convolution filters out a tone or hum, and its norm then amplifies the rounding
        # error that remains. The last convolutions have few frames, so float32 costs little there.
        # The attention scores of the first two blocks reach thousands.
        return [
            *(cautious if is_cautious else ()),
            PrecisionRule("fast", "extractor.[123].conv", "fine"),
            PrecisionRule("fast", "extractor.*.conv", "exact"),
            PrecisionRule("fast", "blocks.[01].attention.scores", "exact"),
            PrecisionRule("draft", "extractor.0.conv", "exact"),
            *(PrecisionRule("draft", name, "fast") for name in _TOO_SENSITIVE_FOR_8_BITS),
        ]


class Hubert(Wav2Vec2):
    architecture = "hubert"


class UniSpeechSat(Wav2Vec2):
    architecture = "unispeech-sat"

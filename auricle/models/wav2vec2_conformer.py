"""wav2vec2-conformer (Wang et al., 2020): wav2vec2's convolutions, and then conformer blocks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..engine import Parameter, Tensor
from ..engine.interface import PrecisionRule
from ..modules import BatchNorm, LayerNorm
from ..modules.conformer import (
    ConformerBlock,
    GatedConvolution,
    RelativePositionAttention,
    RotatedInputAttention,
)
from .base import stored_as
from .heads import outputs_for
from .wav2vec2 import OnWaveform, WaveformConfig


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2ConformerConfig(WaveformConfig):
    kernel_size: int = stored_as("encoder.convolution.kernel_size")
    # If False, attention uses Transformer-XL's relative positions.
    is_rotary: bool = stored_as("encoder.attention.rotary")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_rotary and self.dim // self.heads % 2:
            raise ValueError(
                "rotary positions need attention heads of an even width, "
                f"got {self.dim // self.heads}"
            )


class Wav2Vec2Conformer(OnWaveform):
    architecture = "wav2vec2-conformer"
    config_type = Wav2Vec2ConformerConfig
    config: Wav2Vec2ConformerConfig

    def __init__(self, config: Wav2Vec2ConformerConfig) -> None:
        super().__init__(config)
        # The rotary frequencies are loaded and not computed, because training rounded those of the
        # published checkpoints to f16.
        self.rates = Parameter(config.dim // config.heads // 2) if config.is_rotary else None
        self.blocks = [_block(config, self.rates) for _ in range(config.layers)]
        self.final_norm = LayerNorm(config.dim, eps=config.eps)
        self.outputs = outputs_for(config)

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        yield (x := self.projected(x))
        for block in self.blocks:
            yield (x := block(x))

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # `draft` avoids int8 before the blocks, and in the last two of the published 24 blocks.
        ends = ("extractor.*", "projection", "blocks.2[23].*")
        # For a few of the frames, the middle blocks magnify an early rounding error greatly.
        # The first and last convolutions have little work, so float32 costs little there.
        return [
            *(PrecisionRule("fast", x, "exact") for x in ("extractor.[0456].conv", "projection")),
            *(PrecisionRule("fast", x, "fine") for x in ("extractor.*", "blocks.0.*")),
            *(PrecisionRule("draft", name, "fast") for name in ends),
        ]


def _block(config: Wav2Vec2ConformerConfig, rates: Parameter | None) -> ConformerBlock:
    dim, heads = config.dim, config.heads
    attention = (
        RelativePositionAttention(dim, heads)
        if rates is None
        else RotatedInputAttention(dim, heads, rates)
    )
    convolution = GatedConvolution(dim, config.kernel_size, BatchNorm(dim))
    return ConformerBlock(dim, config.hidden_dim, attention, convolution)

"""Whisper's encoder (Radford et al., 2022)."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ..audio.features.front_end import FrontEnd
from ..audio.features.log_mel import FFT_BINS, PaddedLogMel
from ..audio.features.recording_log_mel import RecordingLogMel
from ..engine import Parameter, Tensor, gelu
from ..engine.interface import PrecisionRule, positions_for, with_mild_scores
from ..modules import Attention, Conv1d, LayerNorm, TransformerLayer
from .base import SpeechModel, TransformerConfig, stored_as
from .heads import outputs_for


@dataclass(frozen=True, kw_only=True)
class WhisperConfig(TransformerConfig):
    mels: int = stored_as("encoder.mels_count")
    # The number of frames in a full window: 1,500 for 30 s.
    context: int = stored_as("encoder.context_length")
    # True for Voxtral, which cuts its windows from one log-mel of the whole recording. Whisper
    # computes a separate log-mel for each window.
    log_mel_spans_windows: bool = stored_as(
        "encoder.log_mel_spans_windows", since=3, is_digested=False, default=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mels > FFT_BINS:
            raise ValueError(f"{self.mels} mels are more than the spectrum's {FFT_BINS} bins")


class WhisperAttention(Attention):
    """Attention whose scores are small enough that a GPU may round its operands to f16."""

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        return with_mild_scores(super()._attend(q, k, v, mask))


class Whisper(SpeechModel):
    """Whisper's encoder, which takes a log-mel of shape (batch, time, mels)."""

    architecture = "whisper"
    config_type = WhisperConfig
    config: WhisperConfig

    def __init__(self, config: WhisperConfig) -> None:
        super().__init__(config)
        self.mel_filters = Parameter(config.mels, FFT_BINS)
        self.conv1 = Conv1d(config.mels, config.dim, 3, padding=1)
        self.conv2 = Conv1d(config.dim, config.dim, 3, stride=2, padding=1)
        self.positions = Parameter(config.context, config.dim)
        self.blocks = [
            TransformerLayer(
                config.dim,
                config.heads,
                config.hidden_dim,
                eps=config.eps,
                attention=WhisperAttention(config.dim, config.heads, key_bias=False),
            )
            for _ in range(config.layers)
        ]
        self.final_norm = LayerNorm(config.dim, eps=config.eps)
        self.outputs = outputs_for(config)

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        x = gelu(self.conv1(x))
        x = gelu(self.conv2(x))
        x = x + positions_for(x, self.positions)
        yield x
        for block in self.blocks:
            x = block(x)
            yield x

    @property
    def head_pools_padding(self) -> bool:
        # Whisper's classifier was trained on the mean of a whole window, padding included.
        return bool(self.head and self.head.pool)

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # For a few of the frames, the later blocks magnify an early rounding error. Models with 24
        # or more blocks magnify it far more.
        early = ("conv?", "blocks.0.*")
        rules = [PrecisionRule("draft", name, "fast") for name in early]
        if self.config.layers >= 24:
            rules += [PrecisionRule("fast", name, "exact") for name in early]
            rules += [PrecisionRule("fast", name, "fine") for name in ("blocks.?.*", "*.mlp.down")]
        return rules

    def front_end(self, weights: Mapping[str, ArrayLike]) -> FrontEnd:
        kind = RecordingLogMel if self.config.log_mel_spans_windows else PaddedLogMel
        return kind(weights["mel_filters"], self.config.context)

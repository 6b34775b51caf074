"""w2v-BERT 2.0 (Seamless Communication, 2023): conformer blocks on a filter bank."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from ..audio.features.front_end import FrontEnd, Halved
from ..audio.features.stacked import FFT_BINS, StackedFilterBank
from ..engine import Module, Tensor, attention, concatenate, conv1d, glu, relu
from ..engine.interface import Clip, PrecisionRule, derive
from ..modules import Attention, ConformerLayer, Conv1d, FeedForward, LayerNorm, Linear
from ..modules.conformer import without_padding
from .base import SpeechModel, TransformerConfig, stored_as
from .heads import outputs_for


@dataclass(frozen=True, kw_only=True)
class Wav2Vec2BertConfig(TransformerConfig):
    mels: int = stored_as("encoder.mels_count")
    kernel_size: int = stored_as("encoder.convolution.kernel_size")
    # Relative positions are clamped to this many frames before and after the query.
    behind: int = stored_as("encoder.attention.relative_behind", default=0)
    ahead: int = stored_as("encoder.attention.relative_ahead", default=0)
    has_adapter: bool = stored_as("encoder.length_adapter")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.mels > FFT_BINS:
            raise ValueError(f"{self.mels} mels are more than the spectrum's {FFT_BINS} bins")


class LengthAdapter(Module):
    """A layer that halves the frame rate. Most checkpoints fine-tuned for CTC end with it."""

    def __init__(self, config: Wav2Vec2BertConfig) -> None:
        dim, eps = config.dim, config.eps
        self.residual_norm, self.residual_conv = LayerNorm(dim, eps=eps), Conv1d(dim, 2 * dim, 3)
        self.attention_norm, self.attention_conv = LayerNorm(dim, eps=eps), Conv1d(dim, 2 * dim, 3)
        self.attention = Attention(dim, config.heads)
        self.mlp_norm = LayerNorm(dim, eps=eps)
        self.mlp = FeedForward(dim, config.hidden_dim, activation=relu)

    def __call__(self, x: Tensor, padding: int, masked: int) -> Tensor:
        """Halves the frame rate of `x`.

        The last `padding` frames of `x` are hidden by the attention mask, and so are the last
        `masked` frames of the result. Each count is 0 or 1.
        """

        def halved(conv: Conv1d, x: Tensor) -> Tensor:
            # transformers does not mask this convolution's input. So a masked input frame takes
            # the place of the zero padding on the right.
            sides = (1, 1 - padding + masked)
            return glu(conv1d(x, conv.weight, conv.bias, stride=2, padding=sides))

        a, for_queries = self.attention, halved(self.attention_conv, self.attention_norm(x))
        seen = without_padding(for_queries, masked)
        attended = a.output(
            attention(a.query(for_queries), a.key(seen), a.value(seen), heads=a.heads)
        )
        x = halved(self.residual_conv, self.residual_norm(x)) + attended
        return x + self.mlp(self.mlp_norm(x))


class Wav2Vec2Bert(SpeechModel):
    """w2v-BERT's encoder, which takes a filter bank of shape (batch, time, mels).

    It stacks the filter bank's rows in pairs, to make frames. After an odd number of rows,
    transformers adds one frame that the attention mask hides. Computing that masked frame needs a
    different graph, so `suited_to` picks a variant of this model for such a clip.
    """

    architecture = "wav2vec2-bert"
    config_type = Wav2Vec2BertConfig
    config: Wav2Vec2BertConfig
    final_norm = None

    def __init__(self, config: Wav2Vec2BertConfig) -> None:
        super().__init__(config)
        self.projection_norm = LayerNorm(2 * config.mels, eps=config.eps)
        self.projection = Linear(2 * config.mels, config.dim)
        self.blocks = [
            ConformerLayer(
                config.dim,
                config.heads,
                config.hidden_dim,
                kernel_size=config.kernel_size,
                behind=config.behind,
                ahead=config.ahead,
                eps=config.eps,
            )
            for _ in range(config.layers)
        ]
        self.adapter = LengthAdapter(config) if config.has_adapter else None
        self.outputs = outputs_for(config)
        self.halves, self._padding, self._masked = config.has_adapter, 0, 0
        # Both variants add the masked frame. In the second, the length adapter's output also ends
        # in a masked frame.
        self._odd_variants = copy(self), copy(self)
        for masked, variant in enumerate(self._odd_variants):
            variant._padding, variant._masked = 1, masked

    def suited_to(self, clip: Clip) -> SpeechModel:
        rows = len(clip.values)
        # Whether the caller wants the masked frame, as with `trim=False`.
        keeps_masked = clip.keep.stop > rows
        if rows % 2 == 0 or not (self.halves or keeps_masked):
            return self
        # Whether the masked frame gives the length adapter one more output frame.
        adds_frame = self.halves and keeps_masked and rows % 4 == 1
        return self._odd_variants[1 if adds_frame else 0]

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        x = self.projection(self.projection_norm(concatenate([x[:, :-1:2], x[:, 1::2]], -1)))
        yield (x := _with_a_row_of_zeros(x) if self._padding else x)
        for block in self.blocks:
            x = block(x, _padding=self._padding)
            yield x

    def halved(self, state: Tensor) -> Tensor:
        """Takes every second frame. The length adapter's output frames are centred on these."""
        return (
            without_padding(state, self._padding - self._masked)[:, ::2] if self.halves else state
        )

    def finished(self, state: Tensor) -> Tensor:
        return self.adapter(state, self._padding, self._masked) if self.adapter else state

    @property
    def head_pools_padding(self) -> bool:
        # transformers ignores dilation when it counts the frames that an x-vector head pools. If
        # the head is dilated, that count is too high, and takes in the masked frame.
        undilated = sum(kernel - 1 for kernel in self.config.head_kernels)
        return bool(self.head and self.head.reach > undilated)

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # For a few of the frames, the later blocks magnify an early error five hundred times.
        return [
            PrecisionRule("fast", "projection", "exact"),
            PrecisionRule("fast", "blocks.[0-5].*", "fine"),
            *(PrecisionRule("draft", name, "fast") for name in ("projection", "blocks.[0-3].*")),
        ]

    def front_end(self, weights: Mapping[str, ArrayLike]) -> FrontEnd:
        bank = StackedFilterBank(self.config.mels)
        return Halved(bank, keeps_odd_row=True) if self.halves else bank


def _with_a_row_of_zeros(x: Tensor) -> Tensor:
    """Appends a frame of zeros to each clip, by an identity convolution that pads on the right."""
    shape = (x.shape[-1], 1, 1)
    return conv1d(x, derive(np.ones, shape, shape), padding=(0, 1), groups=x.shape[-1])

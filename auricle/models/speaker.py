"""The base classes of speaker models, which encode a whole clip and pool it into one vector."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from numpy.typing import ArrayLike

from ..audio import SAMPLE_RATE
from ..audio.features.extractor import Extractor, WholeClips
from ..audio.features.kaldi import KaldiFilterBank
from ..engine import Module, Tensor
from ..engine.interface import PrecisionRule, outline
from ..modules.heads import Head
from .base import HEAD, MAX_LAYERS, Config, SpeechModel, stored_as


@dataclass(frozen=True, kw_only=True)
class SpeakerConfig(Config):
    """A speaker model's settings. `dim` is the vector's width, and times are in milliseconds."""

    mels: int = stored_as("features.mels_count")
    sample_rate: int = stored_as("features.sample_rate", default=SAMPLE_RATE)
    # As in Kaldi, these two describe the filter bank's frames, and not the model's output frames.
    frame_length: float = stored_as("features.frame_length", default=25.0)
    frame_shift: float = stored_as("features.frame_shift", default=10.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.extractor()  # Building the extractor checks its settings.

    @abstractmethod
    def extractor(self) -> Extractor: ...


@dataclass(frozen=True, kw_only=True)
class KaldiSpeakerConfig(SpeakerConfig):
    """The settings of a speaker model that has stages of blocks, and reads Kaldi's filter bank."""

    window: str = stored_as("features.window")
    has_integer_scale: bool = stored_as("features.integer_scale")
    depths: tuple[int, ...] = stored_as("encoder.stage_depths")
    variance_eps: float = stored_as("pooling.variance_epsilon", default=0.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(self.depths) > MAX_LAYERS:
            raise ValueError(f"{sum(self.depths)} blocks are more than the limit of {MAX_LAYERS}")

    def extractor(self) -> Extractor:
        return KaldiFilterBank(
            mels=self.mels,
            sample_rate=self.sample_rate,
            frame_length=self.frame_length,
            frame_shift=self.frame_shift,
            window=self.window,
            integer_scale=self.has_integer_scale,
            normalize="mean",
        )


class VectorHead(Head):
    """A head that pools a clip's frames inside the graph, and projects the result to a vector."""

    # The graph's output is a single frame, so taking its mean only removes the time axis.
    pool = "mean"
    takes_whole_clips = True

    def __init__(self, pooling: Module, projection: Module) -> None:
        self.pooling, self.projection = pooling, projection

    def __call__(self, states: Sequence[Tensor], last: Tensor) -> Tensor:
        return self.vector(last)

    def vector(self, frames: Tensor, weights: Tensor | None = None) -> Tensor:
        vector: Tensor = self.projection(self.pooling(frames, weights))
        return vector


class SpeakerModel(SpeechModel):
    """A model that turns a filter bank of shape (batch, time, mels) into a speaker vector.

    Its only hidden state is the frames that its head pools.
    """

    config: SpeakerConfig
    final_norm = None
    # The width of the frames. `config.dim` is the width of the vector.
    width: int

    @abstractmethod
    def frames(self, x: Tensor) -> Tensor: ...

    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        yield self.frames(x)

    def front_end(self, weights: Mapping[str, ArrayLike]) -> WholeClips:
        mels = self.config.mels
        # Tracing the layers gives the frame rate, and the shortest input that the head can pool.
        frames = outline(self.frames, mels)
        least = outline(lambda _: self.outputs[HEAD]((), frames.result), mels).least_rows
        return WholeClips(self.config.extractor(), frames.stride, frames.surplus, least)

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # The projection subtracts what all voices have in common, which magnifies the relative
        # error. It is small, so float32 costs little.
        return [
            PrecisionRule(asked, f"outputs.{HEAD}.projection*", "exact")
            for asked in ("fast", "draft")
        ]

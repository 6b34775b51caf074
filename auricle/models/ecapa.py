"""ECAPA-TDNN (Desplanques et al., 2020), as SpeechBrain implements it."""

from __future__ import annotations

from dataclasses import dataclass

from ..audio.features.extractor import Extractor
from ..audio.features.spectrograms import SpeechBrainFilterBank
from ..engine import Module, Tensor, concatenate, mean, relu, sigmoid
from ..engine.interface import PrecisionRule
from ..modules import AttentiveStatisticsPooling, BatchNorm, Conv1d, Linear, Sequential
from .base import HEAD, stored_as
from .speaker import SpeakerConfig, SpeakerModel, VectorHead

_MOST_GROUPS = 64


@dataclass(frozen=True, kw_only=True)
class EcapaConfig(SpeakerConfig):
    fft_size: int = stored_as("features.fft_size")
    # Each of the next three tuples has an entry for the stem, one for each block, and one for the
    # layer that joins the blocks' outputs.
    channels: tuple[int, ...] = stored_as("encoder.channels")
    kernel_sizes: tuple[int, ...] = stored_as("encoder.kernel_sizes")
    dilations: tuple[int, ...] = stored_as("encoder.dilations")
    scale: int = stored_as("encoder.res2net_scale")
    gate_channels: int = stored_as("encoder.squeeze_channels")
    attention_channels: int = stored_as("pooling.attention_channels")
    has_global_context: bool = stored_as("pooling.global_context")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 3 <= len(self.channels) == len(self.kernel_sizes) == len(self.dilations):
            raise ValueError(
                "the channels, kernel sizes and dilations must be lists of the same length, at "
                f"least 3, got {self.channels}, {self.kernel_sizes} and {self.dilations}"
            )
        if self.scale > _MOST_GROUPS or any(width % self.scale for width in self.channels[1:-1]):
            raise ValueError(
                f"the Res2Net scale must be at most {_MOST_GROUPS} and divide each block's "
                f"channels {self.channels[1:-1]}, got {self.scale}"
            )
        if not all(size % 2 for size in self.kernel_sizes):
            raise ValueError(f"the kernel sizes must be odd, got {self.kernel_sizes}")

    def extractor(self) -> Extractor:
        per_millisecond = self.sample_rate / 1000
        return SpeechBrainFilterBank(
            mels=self.mels,
            sample_rate=self.sample_rate,
            fft_size=self.fft_size,
            window_size=round(per_millisecond * self.frame_length),
            hop=round(per_millisecond * self.frame_shift),
            normalize="mean",
        )


class TimeDelay(Module):
    def __init__(self, inputs: int, outputs: int, taps: int = 1, dilation: int = 1) -> None:
        self.conv: Linear | Conv1d = Linear(inputs, outputs)
        if taps > 1:
            self.conv = Conv1d(
                inputs, outputs, taps, dilation=dilation, padding="same", padding_mode="reflect"
            )
        self.norm = BatchNorm(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        return self.norm(relu(self.conv(x)))


class Res2Net(Module):
    """A layer that splits the channels into `scale` groups, and convolves them in turn.

    The first group passes through unchanged. From the third group on, the previous group's output
    is added to the input.
    """

    def __init__(self, width: int, scale: int, taps: int, dilation: int) -> None:
        self.size = width // scale
        self.delays = [TimeDelay(self.size, self.size, taps, dilation) for _ in range(scale - 1)]

    def __call__(self, x: Tensor) -> Tensor:
        results = [x[..., : self.size]]
        for number, delay in enumerate(self.delays, 1):
            group = x[..., number * self.size : (number + 1) * self.size]
            results.append(delay(group + results[-1] if number > 1 else group))
        return concatenate(results, -1)


class Block(Module):
    def __init__(self, config: EcapaConfig, index: int) -> None:
        inputs, width = config.channels[index - 1 : index + 1]
        taps, dilation = config.kernel_sizes[index], config.dilations[index]
        self.first, self.last = TimeDelay(inputs, width), TimeDelay(width, width)
        self.res2net = Res2Net(width, config.scale, taps, dilation)
        self.gate_down = Linear(width, config.gate_channels)
        self.gate_up = Linear(config.gate_channels, width)
        self.shortcut = Sequential() if inputs == width else Linear(inputs, width)

    def __call__(self, x: Tensor) -> Tensor:
        y = self.last(self.res2net(self.first(x)))
        gate = sigmoid(self.gate_up(relu(self.gate_down(mean(y, 1, keepdims=True)))))
        return self.shortcut(x) + y * gate


class Ecapa(SpeakerModel):
    architecture = "speechbrain-ecapa"
    config_type = EcapaConfig

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__(config)
        channels, kernels, dilations = config.channels, config.kernel_sizes, config.dilations
        self.stem = TimeDelay(config.mels, channels[0], kernels[0], dilations[0])
        self.stages = [Block(config, index) for index in range(1, len(channels) - 1)]
        self.width = channels[-1]
        self.joiner = TimeDelay(sum(channels[1:-1]), self.width, kernels[-1], dilations[-1])
        pooling = AttentiveStatisticsPooling(
            self.width, config.attention_channels, global_context=config.has_global_context
        )
        projection = Sequential(BatchNorm(2 * self.width), Linear(2 * self.width, config.dim))
        self.outputs = {HEAD: VectorHead(pooling, projection)}

    def frames(self, x: Tensor) -> Tensor:
        states = [self.stem(x)]
        for block in self.stages:
            states.append(block(states[-1]))
        return self.joiner(concatenate(states[1:], -1))

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # `draft` uses no int8 here. Even int8 in the joiner alone gives a larger error than
        # PyTorch's bf16 does.
        return [*super().precision_rules(is_cautious), PrecisionRule("draft", "*", "fast")]

"""CAM++ (Wang et al., 2023): a small ResNet, and then dense time-delay layers with masks."""

from __future__ import annotations

from dataclasses import dataclass

from ..engine import Module, Tensor, avg_pool, concatenate, conv1d, mean, relu, sigmoid
from ..engine.interface import PrecisionRule, stretched
from ..modules import BatchNorm, Conv1d, Linear, Sequential, StatisticsPooling
from ..modules.residual import NormedConv, ResidualBlock, for_bands_before_channels
from .base import HEAD, stored_as
from .speaker import KaldiSpeakerConfig, SpeakerModel, VectorHead

# A dense layer's mask, a learned gate from 0 to 1, is constant over each stretch of this many
# frames. The paper calls such a stretch a segment.
_SEGMENT_FRAMES = 100
# A stride of 2 over the mel bands, and of 1 over time.
_HALVES_BANDS = (2, 1)


@dataclass(frozen=True, kw_only=True)
class CamPlusPlusConfig(KaldiSpeakerConfig):
    stem_channels: int = stored_as("encoder.stem_channels")
    first_width: int = stored_as("encoder.first_width")
    growth: int = stored_as("encoder.growth_rate")
    bottleneck: int = stored_as("encoder.bottleneck_width")
    dilations: tuple[int, ...] = stored_as("encoder.stage_dilations")


class Stem(Module):
    """The first convolutions, which subsample the mel bands by 8 and time by 2."""

    def __init__(self, mels: int, channels: int, outputs: int) -> None:
        self.first = NormedConv(1, channels, 3)
        strides = (_HALVES_BANDS, 1, _HALVES_BANDS, 1)
        self.residual = Sequential(*(ResidualBlock(channels, channels, x) for x in strides))
        self.last = NormedConv(channels, channels, 3, _HALVES_BANDS)
        # This time-delay layer only holds the weight, which `__call__` reorders and then applies.
        self.delay = Conv1d(channels * -(-mels // 8), outputs, 5, bias=False)
        self.norm = BatchNorm(outputs)

    def __call__(self, x: Tensor) -> Tensor:
        x = relu(self.first(x.reshape(*x.shape, 1)))
        x = relu(self.last(self.residual(x)))
        weight = for_bands_before_channels(self.delay.weight, *x.shape[2:])
        return relu(self.norm(conv1d(x.reshape(*x.shape[:2], -1), weight, stride=2, padding=2)))


class Transition(Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        self.norm, self.linear = BatchNorm(inputs), Linear(inputs, outputs, bias=False)

    def __call__(self, x: Tensor) -> Tensor:
        return self.linear(relu(self.norm(x)))


class DenseLayer(Module):
    """A time-delay layer that appends `growth` new channels to its input.

    The new channels are multiplied by a mask, which is computed from the sum of two means: the
    mean of the whole clip, and the mean of the frame's segment.
    """

    def __init__(self, inputs: int, width: int, growth: int, dilation: int) -> None:
        self.intake, self.norm = Transition(inputs, width), BatchNorm(width)
        self.delay = Conv1d(width, growth, 3, padding=dilation, dilation=dilation, bias=False)
        self.mask_down, self.mask_up = Linear(width, width // 2), Linear(width // 2, growth)

    def __call__(self, x: Tensor) -> Tensor:
        y = relu(self.norm(self.intake(x)))
        context = avg_pool(y, _SEGMENT_FRAMES, ceil_mode=True) + mean(y, 1, keepdims=True)
        mask = sigmoid(self.mask_up(relu(self.mask_down(context))))
        return concatenate([x, self.delay(y) * stretched(mask, _SEGMENT_FRAMES, like=y)], -1)


class CamPlusPlus(SpeakerModel):
    architecture = "campplus"
    config_type = CamPlusPlusConfig

    def __init__(self, config: CamPlusPlusConfig) -> None:
        super().__init__(config)
        self.stem = Stem(config.mels, config.stem_channels, config.first_width)
        self.stages, self.transitions, width = [], [], config.first_width
        for depth, dilation in zip(config.depths, config.dilations, strict=True):
            widths = range(width, width + depth * config.growth, config.growth)
            layers = (DenseLayer(n, config.bottleneck, config.growth, dilation) for n in widths)
            self.stages.append(Sequential(*layers))
            width = widths.stop // 2
            self.transitions.append(Transition(widths.stop, width))
        self.norm, self.width = BatchNorm(width), width
        projection = Sequential(
            Linear(2 * width, config.dim, bias=False), BatchNorm(config.dim, affine=False)
        )
        self.outputs = {HEAD: VectorHead(StatisticsPooling(eps=config.variance_eps), projection)}

    def frames(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        for stage, transition in zip(self.stages, self.transitions, strict=True):
            x = transition(stage(x))
        return relu(self.norm(x))

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        # In `draft`, int8 remains only in the first matmul (`intake`) of each dense layer after
        # the first stage. Those matmuls are most of the work.
        kept_in_int16 = ("stem.*", "stages.0.*", "transitions.*", "*.delay", "*.mask_*")
        return super().precision_rules(is_cautious) + [
            PrecisionRule("draft", x, "fast") for x in kept_in_int16
        ]

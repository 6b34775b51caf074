"""What the encoder and the converter need from a model family."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import islice
from typing import Any, ClassVar, Literal

from numpy.typing import ArrayLike

from ..audio.recording import Floats as Floats
from ..engine import Module, Tensor

Padding = float | Literal["none"] | None
# Turns a window's samples, and the padding asked for, into the (rows, channels) to feed.
FrontEnd = Callable[[Floats, Padding], Floats]

# Several times any published encoder's. A config is checked before anything is built from it.
MAX_LAYERS = 256
MAX_SIZE = 1 << 17


def stored_as(key: str, **options: Any) -> Any:
    """Declares a config field, with its key in a GGUF file (after the architecture's name)."""
    return field(metadata={"key": key}, **options)


@dataclass(frozen=True, kw_only=True)
class Config:
    """What every transformer encoder has. Fields are checked by their annotations."""

    dim: int = stored_as("encoder.embedding_length")
    layers: int = stored_as("encoder.block_count")
    heads: int = stored_as("encoder.attention.head_count")
    hidden_dim: int = stored_as("encoder.feed_forward_length")
    eps: float = stored_as("encoder.attention.layer_norm_epsilon", default=1e-5)

    def __post_init__(self) -> None:
        for declared in fields(self):
            is_valid, expected = _FIELD_CHECKS[str(declared.type)]
            if not is_valid(value := getattr(self, declared.name)):
                raise ValueError(f"{declared.name} must be {expected}, got {value!r:.80}")
        if self.layers > MAX_LAYERS:
            raise ValueError(f"{self.layers} layers are more than the limit of {MAX_LAYERS}")
        if self.dim % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.dim}")


def _is_size(value: object) -> bool:
    return type(value) is int and 0 < value <= MAX_SIZE


_FIELD_CHECKS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "int": (_is_size, f"a positive integer, at most {MAX_SIZE}"),
    "float": (lambda value: type(value) is float and 0 < value < math.inf, "a positive number"),
    "bool": (lambda value: type(value) is bool, "true or false"),
    "tuple[int, ...]": (
        lambda value: type(value) is tuple and 0 < len(value) <= 32 and all(map(_is_size, value)),
        "a list of 1 to 32 positive integers",
    ),
}


class SpeechModel(Module, ABC):
    architecture: ClassVar[str]
    config_type: ClassVar[type[Config]]

    config: Config
    final_norm: Module | None
    hop = 320  # samples from one frame to the next
    lookahead = 0  # samples that a frame reads past its hop
    context: int  # frames in the default window
    max_context: int
    pads: bool  # whether `padding` applies

    def __init__(self, config: Any) -> None:
        self.config = config

    def __call__(
        self, x: Tensor, layers: Sequence[int] = (-1,), final_norm: bool | None = None
    ) -> list[Tensor]:
        """The hidden states at these indices. By default only the last has the final norm."""
        last = self.config.layers
        layers = [layer % (last + 1) for layer in layers]
        states = list(islice(self.hidden_states(x), max(layers) + 1))
        for layer in set(layers):
            if self.final_norm and (layer == last if final_norm is None else final_norm):
                states[layer] = self.final_norm(states[layer])
        return [states[layer] for layer in layers]

    @abstractmethod
    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        """The input to the first block, then each block's output."""

    @abstractmethod
    def front_end(self, weights: Mapping[str, ArrayLike]) -> FrontEnd: ...

    @abstractmethod
    def frames_with_audio(self, samples: int) -> int: ...

    @abstractmethod
    def output_frames(self, input_rows: int) -> int: ...

    @abstractmethod
    def input_rows(self, frames: int) -> int:
        """The rows of input in a window of this many frames."""

"""The base classes of every model family: its config, its hidden states and its other outputs."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum, auto
from types import MappingProxyType, NoneType
from typing import Any, ClassVar, get_args, get_type_hints

from numpy.typing import ArrayLike

from ..aliases import Floats
from ..audio.features.front_end import FrontEnd
from ..engine import Module, Tensor, concatenate
from ..engine.interface import Clip, PrecisionRule, with_precision_rules
from ..modules.heads import Head

# These limits are several times the sizes of any published encoder. They stop a damaged config
# from building a huge model.
MAX_LAYERS = 256
MAX_SIZE = 1 << 17
# The task head's key in `SpeechModel.outputs`.
HEAD = "head"


def stored_as(
    key: str, *, since: int = 1, output: str | None = None, is_digested: bool = True, **default: Any
) -> Any:
    """Declares a config field, and says how a GGUF file stores it.

    Args:
        key: The field's key in the file, after the architecture's name.
        since: The format version that added the field. A field added after version 1 needs a
            default that keeps the meaning of older files. If the field adds tensors, add them only
            when it differs from its default, because older files lack them.
        output: The name of the only output that the field affects, if it affects only one.
        is_digested: Whether the field counts in the model's digest, the hash by which a resumed
            job recognises its model. Pass False for a new field that would otherwise change the
            digest of checkpoints that jobs have already used.
        **default: `default=value`, as for `dataclasses.field`.
    """
    if since > 1 and not default:
        raise TypeError(f"{key} needs a default, for the files that lack it")
    metadata = {"key": key, "since": since, "output": output, "is_digested": is_digested}
    return field(metadata=metadata, **default)


def _of_the_head(key: str, default: Any) -> Any:
    return stored_as(f"head.{key}", since=2, output=HEAD, default=default)


@dataclass(frozen=True, kw_only=True)
class Config:
    """The settings that every model has. Each field's value is checked against its annotation."""

    dim: int = stored_as("encoder.embedding_length")
    # The number of blocks whose outputs can be requested. If it is 0, the model's final frames are
    # its only hidden state.
    layers: int = stored_as("encoder.block_count", default=0)

    head_kind: str = _of_the_head("kind", "")
    # The output width of each of the head's layers, in order.
    head_widths: tuple[int, ...] = _of_the_head("widths", ())
    head_kernels: tuple[int, ...] = _of_the_head("kernel_sizes", ())
    head_dilations: tuple[int, ...] = _of_the_head("dilations", ())
    head_is_weighted: bool = _of_the_head("weighted_layer_sum", False)
    # Whether the weighted sum of layers takes the last hidden state after the final norm.
    head_sums_normed_state: bool = _of_the_head("sums_normed_state", False)
    head_is_regression: bool = _of_the_head("regression", False)
    labels: tuple[str, ...] = _of_the_head("labels", ())
    # A CTC head's labels for the blank and the word delimiter, if they are not the usual labels.
    head_blank: str = stored_as("head.blank", since=3, output=HEAD, is_digested=False, default="")
    head_delimiter: str = stored_as(
        "head.word_delimiter", since=3, output=HEAD, is_digested=False, default=""
    )

    @property
    def has_classes(self) -> bool:
        """Whether the head is a classifier that chooses among two or more classes."""
        is_classifier = self.head_kind.endswith("classifier") and not self.head_is_regression
        return is_classifier and self.head_widths[-1] > 1

    def __post_init__(self) -> None:
        types = get_type_hints(type(self))
        for declared in fields(self):
            value = getattr(self, declared.name)
            if type(value) is type(declared.default) and value == declared.default:
                continue
            kind = types[declared.name]
            # A file cannot hold None, so an optional field is checked against its other type.
            kind = get_args(kind)[0] if NoneType in get_args(kind) else kind
            is_valid, expected = _FIELD_CHECKS[kind]
            if not is_valid(value):
                raise ValueError(f"{declared.name} must be {expected}, got {value!r:.80}")
        if self.layers > MAX_LAYERS:
            raise ValueError(f"{self.layers} layers are more than the limit of {MAX_LAYERS}")


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(Config):
    """The settings of a model whose blocks have attention and a feed-forward network."""

    layers: int = stored_as("encoder.block_count")
    heads: int = stored_as("encoder.attention.head_count")
    hidden_dim: int = stored_as("encoder.feed_forward_length")
    eps: float = stored_as("encoder.attention.layer_norm_epsilon", default=1e-5)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dim % self.heads:
            raise ValueError(f"{self.heads} heads do not divide a width of {self.dim}")


def _is_size(value: object) -> bool:
    return type(value) is int and 0 < value <= MAX_SIZE


_FIELD_CHECKS: dict[object, tuple[Callable[[Any], bool], str]] = {
    int: (_is_size, f"a positive integer, at most {MAX_SIZE}"),
    float: (lambda value: type(value) is float and 0 < value < math.inf, "a positive number"),
    bool: (lambda value: type(value) is bool, "true or false"),
    str: (lambda value: type(value) is str, "text"),
    tuple[str, ...]: (
        lambda value: type(value) is tuple and {*map(type, value)} == {str},
        "a list of strings",
    ),
    tuple[int, ...]: (
        lambda value: type(value) is tuple and 0 < len(value) <= 32 and all(map(_is_size, value)),
        "a list of 1 to 32 positive integers",
    ),
}


class Stage(Enum):
    """How far a hidden state is processed after its block has computed it."""

    RAW = auto()  # The block's output, unchanged.
    HALVED = auto()  # After `SpeechModel.halved`.
    FINISHED = auto()  # After `SpeechModel.finished`.


@dataclass(frozen=True)
class State:
    """A hidden state. Layer 0 is the first block's input."""

    layer: int
    stage: Stage = Stage.RAW


@dataclass(frozen=True)
class ModuleOutput:
    """The result of a module in `SpeechModel.outputs`.

    The module is applied to the hidden state `of`, or to all the hidden states if `of` is None.
    """

    name: str
    of: State | None = None


Output = State | ModuleOutput


class SpeechModel(Module, ABC):
    """The base class of every model family.

    A subclass defines `front_end`, which turns audio into the model's input, and `hidden_states`.
    Calling the model returns any of its hidden states, or the results of the modules in `outputs`.
    """

    architecture: ClassVar[str]
    config_type: ClassVar[type[Config]]

    config: Config
    final_norm: Module | None
    # Whether transformers applies the final norm to the last of its `hidden_states`. The converter
    # needs this for a head that sums the layers. A checkpoint's config can override it.
    library_norms_last_state: ClassVar[bool] = True
    # Whether the model halves its frame rate after the last block. If so, it wraps its front end
    # in `Halved`.
    halves = False
    # False for a user's module that pools over time, and so returns one vector for a clip.
    has_frames = True
    # Modules that follow the encoder, such as a task head. Most are called with two arguments: the
    # list of hidden states, and the last hidden state after `finished`. A module that is requested
    # with `ModuleOutput.of` is called with that one state.
    outputs: Mapping[str, Module] = MappingProxyType({})

    def __init__(self, config: Any) -> None:
        self.config = config

    @abstractmethod
    def front_end(self, weights: Mapping[str, ArrayLike]) -> FrontEnd:
        """Builds the front end, which turns samples into this model's input."""

    @abstractmethod
    def hidden_states(self, x: Tensor) -> Iterator[Tensor]:
        """Yields the input to the first block, and then each block's output."""

    def halved(self, state: Tensor) -> Tensor:
        """Brings a hidden state to the output's frame rate, in a model that halves its rate."""
        return state

    def finished(self, state: Tensor) -> Tensor:
        """Applies the steps that follow the last block, such as halving and the final norm."""
        return self.final_norm(self.halved(state)) if self.final_norm else self.halved(state)

    def suited_to(self, clip: Clip) -> SpeechModel:
        """Returns the model to run on this clip: `self`, unless the clip needs a different graph.

        A variant must share this model's parameters. It must also be the same object on every
        call, because compiled plans are cached by model.
        """
        return self

    @property
    def head(self) -> Head | None:
        return head if isinstance(head := self.outputs.get(HEAD), Head) else None

    @property
    def gives_vectors(self) -> bool:
        """Whether the default output is one vector for a clip, as for a speaker model."""
        return bool(self.head and self.head.takes_whole_clips)

    @property
    def head_pools_padding(self) -> bool:
        """Whether the head, in transformers, also pools the padding frames that `trim` drops."""
        return False

    def is_sensitive(self, values: Floats) -> bool:
        """Tells whether the model is unusually sensitive to rounding on this input."""
        return False

    def precision_rules(self, is_cautious: bool) -> list[PrecisionRule]:
        """Lists the matmuls that need higher precision, because later layers magnify their errors.

        A rule gives the precision that the user asked for, a pattern of module names, and the
        precision to use there. "fine" lies between "fast" and "exact".

        `is_cautious` asks for a longer list. It is true if the input is sensitive to rounding, or
        if the device rounds coarsely, as a GPU does with its f16 operands.
        """
        return []

    def state(self, layer: int, final_norm: bool | None = None) -> State:
        """Translates the options `layers` and `final_norm` into the `State` of one layer.

        With `final_norm=None`, only the last layer goes through `finished`. With True, any layer
        does. With False, the layer is its block's output, unchanged.
        """
        is_finished = layer == self.config.layers if final_norm is None else final_norm
        if is_finished and (self.final_norm or self.halves):
            return State(layer, Stage.FINISHED)
        return State(layer, Stage.HALVED if self.halves and final_norm is None else Stage.RAW)

    def __call__(
        self, x: Tensor, wanted: Sequence[Output] = (), is_cautious: bool = False
    ) -> list[Tensor]:
        """Returns the `wanted` outputs, or by default the last hidden state.

        Blocks after the last wanted output are not traced, so they cost nothing.
        """
        wanted, found = wanted or [self.state(self.config.layers)], {}
        sources = [(o.of or o) if isinstance(o, ModuleOutput) else o for o in wanted]
        for output, tensor in self._each_output(x, sources):
            found[output] = tensor
            if found.keys() >= {*sources}:
                break
        else:
            raise ValueError(f"{self.architecture} has no {({*sources} - found.keys()).pop()}")
        for output in wanted:
            if isinstance(output, ModuleOutput) and output.of:
                found[output] = self.outputs[output.name](found[output.of])
        return with_precision_rules(
            [found[o] for o in wanted], self, self.precision_rules(is_cautious)
        )

    def _each_output(
        self, x: Tensor, needed: Collection[Output]
    ) -> Iterator[tuple[Output, Tensor]]:
        states = []
        for layer, state in enumerate(self.hidden_states(x)):
            finished = self.finished(state)
            yield State(layer), state
            yield State(layer, Stage.HALVED), self.halved(state)
            yield State(layer, Stage.FINISHED), finished
            is_last = layer == self.config.layers
            states.append(finished if is_last and self.config.head_sums_normed_state else state)
        for name, module in self.outputs.items():
            if ModuleOutput(name) in needed:
                yield ModuleOutput(name), module(states, finished)


@dataclass(frozen=True)
class Selection:
    """A model and the outputs that are wanted from it.

    Calling a selection traces the graph of those outputs. A selection is also the key under which
    the graph's compiled plans are cached.
    """

    model: SpeechModel
    outputs: tuple[Output, ...]
    is_cautious: bool = False
    # Whether the outputs are concatenated on the last axis, so that their widths may differ.
    is_side_by_side: bool = False

    def suited_to(self, clip: Clip) -> Selection:
        is_cautious = self.is_cautious or self.model.is_sensitive(clip.values)
        return replace(self, model=self.model.suited_to(clip), is_cautious=is_cautious)

    def __call__(self, x: Tensor) -> list[Tensor]:
        found = self.model(x, self.outputs, self.is_cautious)
        return [concatenate(found, -1)] if self.is_side_by_side else found

"""What a name map does for any family."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from ...errors import ModelError
from ...models import SpeechModel
from ..formats.checkpoint import Checkpoint
from ..formats.stored import StoredTensor


class NameMap(ABC):
    # The name, within the encoder, of a tensor that it always has. What comes before that in a
    # checkpoint is the encoder's prefix, whichever task head or wrapper it was saved in.
    landmark: ClassVar[str]
    # Applied in turn to each name within the encoder. An empty replacement drops the tensor.
    rules: ClassVar[dict[str, str]]

    def __init__(self, family: type[SpeechModel]) -> None:
        self.family = family

    @staticmethod
    def settings(checkpoint: Checkpoint, keys: Mapping[str, tuple[str, Any]]) -> dict[str, Any]:
        """For each of our fields, the value of their key, or else its default."""
        values = {ours: checkpoint.config.get(*theirs) for ours, theirs in keys.items()}
        return {name: tuple(v) if isinstance(v, list) else v for name, v in values.items()}

    @abstractmethod
    def config(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """The fields of the family's config. Refuses a variant that the model lacks."""

    def tensors(self, checkpoint: Checkpoint, model: SpeechModel) -> dict[str, StoredTensor]:
        """The model's tensors. One that no rule knows is kept, so that loading fails on it."""
        prefix = self.prefix(checkpoint.where, checkpoint.tensors)
        tensors = {}
        for name, tensor in checkpoint.tensors.items():
            if ours := self.rename(name, prefix):
                if ours in tensors:
                    raise checkpoint.error(f"holds two tensors for {ours}")
                tensors[ours] = tensor
        return tensors

    def prefix(self, where: str, names: Collection[str]) -> str:
        ending = f".{self.landmark}"
        found = [n.removesuffix(self.landmark) for n in names if f".{n}".endswith(ending)]
        if len(found) != 1:
            count = f"several encoders, under {found[:4]}" if found else "no encoder"
            raise ModelError(f"{where}: holds {count} (looked for {self.landmark})")
        return found[0]

    def rename(self, name: str, prefix: str) -> str:
        """Our name for a tensor, or "" for one outside the encoder."""
        if not name.startswith(prefix):
            return ""
        name = name.removeprefix(prefix)
        for pattern, replacement in self.rules.items():
            name = re.sub(pattern, replacement, name, count=1)
        return name

"""A checkpoint as its framework saved it, before any name is mapped."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..errors import ModelError
from .stored import MappedFile, StoredTensor


@dataclass
class Checkpoint:
    """`config` and `preprocessor` have the keys of Hugging Face's files of those names."""

    where: str
    format: str
    tensors: dict[str, StoredTensor]
    files: list[MappedFile]
    config: dict[str, Any] = field(default_factory=dict)
    preprocessor: dict[str, Any] = field(default_factory=dict)

    def error(self, problem: str) -> ModelError:
        return ModelError(f"{self.where}: {problem}")

    def require(self, settings: dict[str, Any], key: str, *allowed: Any) -> None:
        """Refuses, by name, a variant that the model does not implement. Absent means default."""
        if key in settings and settings[key] not in allowed:
            raise self.error(
                f"has {key} = {settings[key]!r:.80}, which Auricle does not implement "
                f"(only {' or '.join(map(repr, allowed))})"
            )


def unreadable_tensor(
    file: MappedFile, name: str, shape: tuple[int, ...], kind: str
) -> StoredTensor:
    """A tensor that is no weight. That matters only if the encoder turns out to need it."""

    def refuse() -> Any:
        raise file.error(f"{name} holds {kind} of shape {shape}, not floating-point weights")

    return StoredTensor(shape, refuse)

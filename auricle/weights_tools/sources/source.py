"""What a model's name refers to: something on disk, or a repository on the hub."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...errors import ModelError
from ...files import absolute

_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
MODEL_SUFFIXES = (".gguf", ".safetensors", ".bin", ".pt", ".pth")


@dataclass(frozen=True)
class Source:
    name: str
    path: Path | None = None  # absolute; None for the hub
    revision: str | None = None

    @staticmethod
    def is_hub_id(name: str) -> bool:
        return (
            len(name) < 200 and bool(_HUB_ID.fullmatch(name)) and not name.endswith(MODEL_SUFFIXES)
        )

    @staticmethod
    def parse(model: str | os.PathLike[str], revision: str | None = None) -> Source:
        if not isinstance(model, str | os.PathLike):
            raise TypeError(f"model must be a hub id or a path, got {type(model).__name__}")
        if not isinstance(revision, str | None):
            raise TypeError(f"revision must be a string, got {revision!r}")
        name = os.fspath(model)
        if os.path.exists(local := os.path.expanduser(name)):
            if revision is not None:
                raise ValueError(f"revision applies to hub models, and {name} is a local path")
            return Source(name, Path(absolute(local)))
        if isinstance(model, str) and Source.is_hub_id(name):
            return Source(name, None, revision)
        raise ModelError(f"{name or repr(name)}: there is no such file or folder")

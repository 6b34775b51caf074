"""Finds a folder's weights, and opens a file by its content."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ...errors import ModelError
from ..formats.checkpoint import Checkpoint, unwrapped
from ..formats.safetensors_reader import is_safetensors, read_safetensors
from ..formats.stored import MappedFile
from ..formats.torch_reader import is_torch, read_torch
from ..formats.whisper_cpp_reader import is_whisper_cpp, read_whisper_cpp
from . import other_engines
from .folders import Folder
from .source import WEIGHT_FILES

_READERS = (
    (is_whisper_cpp, read_whisper_cpp),
    (is_torch, read_torch),
    (is_safetensors, read_safetensors),
)


def read_checkpoint(path: Path) -> Checkpoint:
    file = MappedFile(path)
    for recognises, read in _READERS:
        # An .npz file is a zip too.
        if recognises(file) and path.suffix != ".npz":
            found = read(file)
            found.tensors = unwrapped(found.where, found.tensors)
            found.placeholders = unwrapped(found.where, found.placeholders)
            return found
    other_engines.check_file(file)
    raise file.error("is not a GGUF, safetensors, PyTorch or whisper.cpp file")


def find_weights(
    folder: Folder, needed: Callable[[Collection[str]], Mapping[str, bool]]
) -> Checkpoint | None:
    """`needed` picks among a sharded checkpoint's tensor names. Only their shards are opened.

    It says of each whether it must be there.
    """
    for name in WEIGHT_FILES:
        if path := folder.find(name):
            return read_checkpoint(path)
        if (index := folder.json(f"{name}.index.json")) is not None:
            where, shards = f"{folder.name}/{name}.index.json", index.get("weight_map")
            if not isinstance(shards, dict):
                raise ModelError(f"{where}: has no weight_map")
            shards = unwrapped(where, shards)
            wanted = needed(shards)
            try:
                joined = _join_shards(folder, where, {name: shards[name] for name in wanted})
            except ModelError:
                joined = _join_shards(folder, where, {n: shards[n] for n in wanted if wanted[n]})
            joined.placeholders = dict.fromkeys(shards.keys() - joined.tensors.keys(), "")
            return joined
    return None


def _join_shards(folder: Folder, where: str, shards: dict[str, object]) -> Checkpoint:
    opened: dict[str, Checkpoint] = {}
    tensors = {}
    for name, shard in shards.items():
        if not isinstance(shard, str) or not re.fullmatch(r"[^/\\:\0.][^/\\:\0]{0,200}", shard):
            raise ModelError(f"{where}: the shard {shard!r:.80} is no plain file name")
        if shard not in opened:
            if not (path := folder.find(shard)):
                raise ModelError(f"{where}: the shard {shard} is missing")
            opened[shard] = read_checkpoint(path)
        if name not in opened[shard].tensors:
            raise opened[shard].error(f"lacks {name}, which the index puts in it")
        tensors[name] = opened[shard].tensors[name]
    parts = list(opened.values())
    return Checkpoint(folder.name, parts[0].format, tensors, [part.files[0] for part in parts])

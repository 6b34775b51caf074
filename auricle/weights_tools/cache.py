"""Converts each checkpoint once, losing nothing, and finds it again without the network.

An entry is a GGUF file and a JSON record of what it was made from.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..files import cause_of, replacing
from .gguf_reader import MAGIC
from .model_file import FORMAT_VERSION, ModelFile, read_gguf
from .source import Source
from .stored import MappedFile

_CHECKPOINT_SUFFIXES = (".json", ".safetensors", ".bin", ".pt", ".pth")


def cache_folder() -> Path:
    if chosen := os.environ.get("AURICLE_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs

    return platformdirs.user_cache_path("auricle", appauthor=False)


def open_model(source: Source) -> ModelFile:
    if source.path and not source.path.is_dir():
        file = MappedFile(source.path)
        if file.starts_with(MAGIC):
            return read_gguf(file)
        file.close()
    entry = _entry_path(source)
    if cached := _open_if_current(entry):
        return cached

    from filelock import FileLock

    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            # Another process may have filled it while this one waited.
            return _open_if_current(entry) or _fill(entry, source)
    except OSError as error:
        raise ModelError(
            f"{entry.parent}: the cache cannot be written: {cause_of(error)}; "
            "set AURICLE_CACHE to another folder"
        ) from None


def _entry_path(source: Source) -> Path:
    identity = [str(source.path or source.name), source.revision or "main", FORMAT_VERSION]
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    label = re.sub(r"[^A-Za-z0-9-]+", "_", source.path.name if source.path else source.name)
    return cache_folder() / f"{label[-60:]}-{digest}.gguf"


def _open_if_current(entry: Path) -> ModelFile | None:
    # An entry that is damaged in any way is simply made again.
    with suppress(OSError, ValueError, KeyError, TypeError, ModelError):
        recorded = json.loads(entry.with_suffix(".json").read_bytes())["stamps"]
        if recorded == _stamps(map(Path, recorded)):
            return read_gguf(MappedFile(entry))
    return None


def _fill(entry: Path, source: Source) -> ModelFile:
    from .gguf_writer import write_gguf
    from .importing import import_model
    from .storage_types import lossless_types

    # Stamped before it is read, so that a change during the conversion shows next time.
    stamps = _stamps([source.path] if source.path else [])
    record = entry.with_suffix(".json")
    with closing(import_model(source)) as model:
        if source.path:
            stamps = _stamps({file.path.parent for file in model.files}) | stamps
        record.unlink(missing_ok=True)
        write_gguf(model, lossless_types(model), entry)
    described = {"source": str(source.path or source.name), "revision": source.revision}
    with replacing(record) as file:
        file.write(json.dumps({**described, "stamps": stamps}).encode())
    return read_gguf(MappedFile(entry))


def _stamps(paths: Iterable[Path]) -> dict[str, Any]:
    """What changes when a checkpoint does. The change time shows a copy that kept its date."""
    stamps = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(file for file in path.iterdir() if file.suffix in _CHECKPOINT_SUFFIXES)
        statuses = {file.name: file.stat() for file in files if file.is_file()}
        stamps[str(path)] = {
            name: [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            for name, status in statuses.items()
        }
    return stamps

"""Converts each checkpoint once, losing nothing, and finds it again without the network.

An entry is a GGUF file and a JSON record of what it was made from.
"""

from __future__ import annotations

import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import AuricleWarning, ModelError
from ..files import (
    PARTIAL_PREFIX,
    PARTIAL_SUFFIX,
    absolute,
    cache_folder,
    cause_of,
    partial_file,
    replacing,
)
from .formats.gguf_reader import is_gguf
from .formats.stored import MappedFile
from .model_file import ModelFile, read_gguf, write_model
from .name_maps import converter_revision
from .sources.source import WEIGHT_FILES, Source

_CHECKPOINT_NAMES = re.compile(
    r"((\w+_)?config|vocab|added_tokens)\.json|(model|pytorch_model|adapter_model)\..*"
)
# The folder may be shared with files that are not the cache's.
_ENTRY_PATTERN = f"*-{'[0-9a-f]' * 16}.json"
_SKETCH_PATTERN = f"sketch-{'[0-9a-f]' * 16}.npz"


class _Found(NamedTuple):
    """An entry's file if its source is unchanged, and any reason to convert again."""

    file: ModelFile | None = None
    is_outdated: bool = False  # the converter has since learnt to keep more
    damage: ModelError | None = None

    def serves(self, source: Source) -> bool:
        """One that is outdated, or has no checksum, is made again if that needs no download."""
        if not self.file:
            return False
        is_current = self.file.is_verified and not self.is_outdated
        return is_current or not _is_at_hand(source, self.file.origin)

    def close(self) -> None:
        """Windows cannot replace a file that is mapped."""
        if self.file:
            self.file.close()


def open_model(source: Source) -> ModelFile:
    if source.adapter:
        from .languages import in_language

        return in_language(open_model(replace(source, adapter=None)), source)
    if source.path and is_gguf(source.path):
        return read_gguf(MappedFile(source.path))
    entry = _entry_path(source)
    found = _open_entry(entry)
    if found.file and found.serves(source):
        return found.file
    found.close()
    try:
        return _convert(entry, source)
    except ModelError as error:
        if found.damage:
            raise ModelError(f"{found.damage}. That failed: {error}") from None
        if not (found := _open_entry(entry)).file:
            raise
        if found.is_outdated:
            message = f"using an earlier Auricle's conversion, which may hold less: {error}"
            warnings.warn(message, AuricleWarning, stacklevel=2)
        return found.file


def _convert(entry: Path, source: Source) -> ModelFile:
    from filelock import FileLock

    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(entry.with_suffix(".lock")):
            # Another process may have filled it while this one waited.
            found = _open_entry(entry)
            if found.file and found.serves(source):
                return found.file
            found.close()
            return _fill(entry, source, found.file)
    except OSError as error:
        raise ModelError(
            f"{entry.parent}: the cache cannot be written: {cause_of(error)}; "
            "set AURICLE_CACHE to another folder"
        ) from None


def _is_at_hand(source: Source, origin: Mapping[str, str]) -> bool:
    if source.path:
        return "base_repository" not in origin
    from huggingface_hub import try_to_load_from_cache

    folder, named = source.place_in_repository
    usual = [*WEIGHT_FILES, *(f"{name}.index.json" for name in WEIGHT_FILES), "adapter_config.json"]
    names = [named] if named else usual
    commit = origin.get("commit")
    cached = (try_to_load_from_cache(source.repository, folder + n, revision=commit) for n in names)
    return any(isinstance(path, str) for path in cached)


def sketch_path(checksum: str) -> Path:
    """Where the padding's sketch is kept for the weights with this checksum."""
    return cache_folder() / f"sketch-{checksum[-16:]}.npz"


def entries() -> list[dict[str, Any]]:
    found = []
    for record in sorted(cache_folder().glob(_ENTRY_PATTERN)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            described, file = json.loads(record.read_bytes()), record.with_suffix(".gguf")
            names = {key: described[key] for key in ("source", "revision")}
            found.append({**names, "bytes": file.stat().st_size, "file": str(file)})
    for file in sorted(cache_folder().glob(_SKETCH_PATTERN)):
        with suppress(OSError):
            names = {"source": "(a padding's sketch)", "revision": None}
            found.append({**names, "bytes": file.stat().st_size, "file": str(file)})
    return found


def clear(model: str | None = None) -> list[dict[str, Any]]:
    """Removes one model's entries, or all. Returns those removed. Loaded encoders keep working.

    Windows keeps an entry that one has mapped; that is an error, once the rest have gone.
    """
    from filelock import FileLock, Timeout

    chosen = [e for e in entries() if not model or e["source"] in (model, absolute(model))]
    if model:
        files = [*(Path(entry["file"]) for entry in chosen), Path(model)]
        sketches = {_sketch_of_gguf(file) for file in files}
        chosen += [entry for entry in entries() if Path(entry["file"]) in sketches]
    kept = []
    for file in (Path(entry["file"]) for entry in chosen):
        try:
            file.unlink(missing_ok=True)
            file.with_suffix(".json").unlink(missing_ok=True)
        except PermissionError as error:
            kept.append(f"{file}: cannot be removed: {cause_of(error)}")
    # What killed conversions left. One that is still running holds its lock.
    for partial in cache_folder().glob(f"{PARTIAL_PREFIX}*{PARTIAL_SUFFIX}"):
        stem = partial.name.removeprefix(PARTIAL_PREFIX).removesuffix(PARTIAL_SUFFIX)
        if (lock := partial.with_name(f"{stem}.lock")).exists():
            with suppress(Timeout), FileLock(lock, timeout=0):
                partial.unlink(missing_ok=True)
    if kept:
        raise ModelError("; ".join(kept))
    return chosen


def _sketch_of_gguf(path: Path) -> Path | None:
    with suppress(ModelError), closing(MappedFile(path)) as file:
        return sketch_path(read_gguf(file).checksum)
    return None


def _entry_path(source: Source) -> Path:
    # Any change to this would orphan the entries that users have.
    identity = [str(source.path or source.name), source.revision or "main", 1]
    digest = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
    label = re.sub(r"[^A-Za-z0-9-]+", "_", source.path.name if source.path else source.name)
    return cache_folder() / f"{label[-60:]}-{digest}.gguf"


def _open_entry(entry: Path) -> _Found:
    # An entry that is damaged in any way is simply made again.
    try:
        record = json.loads(entry.with_suffix(".json").read_bytes())
        if record["stamps"] != _stamps(map(Path, record["stamps"])) or not entry.exists():
            return _Found()
        with ExitStack() as unless_it_opens:
            file = read_gguf(unless_it_opens.enter_context(closing(MappedFile(entry))))
            unless_it_opens.pop_all()
        return _Found(
            file, record.get("converter", 1) < converter_revision(file.model.architecture)
        )
    except ModelError as error:
        return _Found(damage=error)
    except (OSError, ValueError, KeyError, TypeError):
        return _Found()


def _fill(entry: Path, source: Source, outdated: ModelFile | None) -> ModelFile:
    from .importing import import_model
    from .storage_types import lossless_types

    # Stamped before it is read, so that a change during the conversion shows next time.
    stamps = _stamps([source.path] if source.path else [])
    record, partial = entry.with_suffix(".json"), partial_file(entry.parent, entry.stem)
    with closing(import_model(*_as_before(source, outdated.origin if outdated else {}))) as model:
        if source.path:
            # The folders hold the configs; the files may have any names.
            used = {place for file in model.files for place in (file.path, file.path.parent)}
            stamps = _stamps(used) | stamps
        # An outdated entry serves until its successor is whole. Any other is void from here on.
        if not outdated:
            record.unlink(missing_ok=True)
        write_model(model, lossless_types(model), entry, partial=partial)
    described = {"source": str(source.path or source.name), "revision": source.revision}
    converter = converter_revision(model.model.architecture)
    with replacing(record, partial) as file:
        file.write(json.dumps({**described, "converter": converter, "stamps": stamps}).encode())
    return read_gguf(MappedFile(entry))


def _as_before(source: Source, origin: Mapping[str, str]) -> tuple[Source, Source | None]:
    """The source and any adapter's base, at the commits of an earlier conversion."""
    base = origin.get("base_repository")
    return (
        replace(source, revision=origin.get("commit") or source.revision),
        Source(base, None, origin.get("base_commit") or None) if base else None,
    )


def _stamps(paths: Iterable[Path]) -> dict[str, Any]:
    """What changes when a checkpoint does. The change time shows a copy that kept its date."""
    stamps = {}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(
                file for file in path.iterdir() if _CHECKPOINT_NAMES.fullmatch(file.name)
            )
        statuses = {file.name: file.stat() for file in files if file.is_file()}
        stamps[str(path)] = {
            name: [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            for name, status in statuses.items()
        }
    return stamps

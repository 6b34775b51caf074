"""The files of a checkpoint, by name: in a folder on disk, or in a repository on the hub."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from ...errors import ModelError
from ...files import cause_of
from ..formats.stored import MappedFile
from .source import MODEL_SUFFIXES, Source

_MAX_JSON_BYTES = 32 << 20
_NO_WEIGHTS = "holds no config.json with model.safetensors or pytorch_model.bin"


class Folder(ABC):
    name: str

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """Where the file is on this machine, or None if the checkpoint has no such file."""

    @abstractmethod
    def only_model_file(self) -> Path:
        """For a folder with none of the usual names. Raises an error that says what it lacks."""

    def has(self, file: str) -> bool:
        """Without fetching it."""
        return self.find(file) is not None

    def names(self) -> list[str]:
        """Those of its files, where they can be listed."""
        return []

    def origin(self) -> dict[str, str]:
        return {}

    def may_have(self, file: str) -> bool:
        """Whether a file that was not found may be there all the same, out of reach."""
        return False

    def json(self, file: str) -> dict[str, Any] | None:
        if not (path := self.find(file)):
            return None
        with closing(MappedFile(path)) as mapped:
            if mapped.size > _MAX_JSON_BYTES:
                raise mapped.error(f"is larger than the limit of {_MAX_JSON_BYTES >> 20} MiB")
            try:
                content = json.loads(mapped.bytes_at(0, mapped.size, "the text"))
            except (ValueError, RecursionError) as error:
                raise mapped.error(f"is not valid JSON: {error}") from None
            if not isinstance(content, dict):
                raise mapped.error("is not a JSON object")
            return content

    def vocabulary(self, language: str | None = None) -> dict[str, Any]:
        """Each symbol's number. Labels are no reason to refuse a model."""
        with suppress(ModelError):
            symbols = self.json("vocab.json") or {}
            if not any(isinstance(entry, dict) for entry in symbols.values()):
                # It is the checkpoint's own, and says nothing of any other language.
                is_apt = symbols and not language
                return symbols | (self.json("added_tokens.json") or {}) if is_apt else {}
            # MMS has one for each language, and its tokenizer names the checkpoint's own.
            language = language or (self.json("tokenizer_config.json") or {}).get("target_lang")
            if isinstance(own := symbols.get(str(language)), dict):
                return own
        return {}


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    def find(self, file: str) -> Path | None:
        # A dangling link counts, so that it is reported and not taken for an absent option.
        return self.path / file if os.path.lexists(self.path / file) else None

    def names(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        except OSError as error:
            raise ModelError(f"{self.name}: {cause_of(error)}") from None

    def only_model_file(self) -> Path:
        names = self.names()
        files = [n for n in names if n.endswith(MODEL_SUFFIXES) and n != "training_args.bin"]
        files = files or [name for name in names if name.endswith((".ckpt", ".pth.tar"))]
        if len(files) == 1 and not files[0].endswith(".gguf"):
            return self.path / files[0]
        if choices := files or [name for name in names if name.startswith("checkpoint-")]:
            raise ModelError(
                f"{self.name}: is not one checkpoint; name one of {', '.join(choices[:8])}"
            )
        raise ModelError(f"{self.name}: {_NO_WEIGHTS}")


class HubFolder(Folder):
    """Fetches a file when it is asked for. The hub's client sees to tokens and offline mode."""

    def __init__(self, source: Source) -> None:
        self.name, self._repository, self._revision = (
            source.name,
            source.repository,
            source.revision,
        )
        self._subfolder, self._named_file = source.place_in_repository
        self._commit: str | None = None
        # A mistyped local path looks just like a place in a repository.
        is_inside = self.name != self._repository
        self._not_local = "there is no such file or folder, and on the hub it " * is_inside

    def named_file(self) -> Path | None:
        path = self.find(self._named_file) if self._named_file else None
        if path or not self._named_file:
            return path
        if not self._is_reachable:
            raise self._failure(None)
        raise ModelError(f"{self.name}: there is no such file or folder, here or on the hub")

    def has(self, file: str) -> bool:
        return bool(self._commit) and self._is_reachable and self._answer_for(file) == 200

    def origin(self) -> dict[str, str]:
        return {"repository": self.name, "commit": self._commit or ""}

    def find(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        # After the first file, the same commit, even if the branch moves meanwhile.
        revision, offline = self._commit or self._revision, not self._is_reachable
        file = self._subfolder + file
        try:
            path = Path(
                hf_hub_download(self._repository, file, revision=revision, local_files_only=offline)
            )
        # The client's errors, its HTTP library's and the disk's share no base.
        except Exception as error:
            # Offline, the files in the hub's cache are all that there is. And a mirror's 404 does
            # not say what is missing, as the hub's does.
            is_absent = _status(error) == 404 and not isinstance(
                error, errors.RevisionNotFoundError
            )
            if is_absent or (offline and isinstance(error, errors.LocalEntryNotFoundError)):
                return None
            raise self._failure(error) from None
        self._commit = path.parents[file.count("/")].name
        return path

    def may_have(self, file: str) -> bool:
        from huggingface_hub import try_to_load_from_cache

        # The hub's cache remembers the files that a commit was found to lack.
        known = try_to_load_from_cache(
            self._repository, self._subfolder + file, revision=self._commit or self._revision
        )
        return not self._is_reachable and known is None

    def only_model_file(self) -> Path:
        if not self._is_reachable:
            raise self._failure(None)
        problem = _NO_WEIGHTS if self._commit else self._unknown
        raise ModelError(
            f"{self.name}: {self._not_local}{problem}; "
            "a subfolder or a file is named as OWNER/NAME/PATH"
        )

    @property
    def _unknown(self) -> str:
        at = f" at revision {self._revision!r}" if self._revision else ""
        return (
            f"is neither a local path nor a model that the hub serves{at}; "
            "check the name, and for a private model set HF_TOKEN"
        )

    @cached_property
    def _is_reachable(self) -> bool:
        """Asked once: without a network, each download would retry for half a minute."""
        return self._answer_for(self._named_file or "config.json") is not None

    def _answer_for(self, file: str) -> int | None:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        try:
            revision = self._commit or self._revision
            url = hf_hub_url(self._repository, self._subfolder + file, revision=revision)
            get_hf_file_metadata(url)
        except Exception as error:
            return _status(error)
        return 200

    def _failure(self, error: Exception | None) -> ModelError:
        from huggingface_hub import constants, errors

        if isinstance(error, errors.GatedRepoError):
            problem = "is gated: accept its terms on the hub, and set HF_TOKEN"
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = f"has no revision {self._revision!r}"
        elif _status(error) in (401, 403, 404):
            problem = self._unknown
        elif constants.HF_HUB_OFFLINE:
            problem = "is not cached, and HF_HUB_OFFLINE forbids fetching it"
        elif error is None or isinstance(error, errors.LocalEntryNotFoundError):
            problem = "is not cached, and the hub cannot be reached; check the network"
        else:
            problem = f"could not be fetched: {cause_of(error).splitlines()[0]}"
        return ModelError(f"{self.name}: {self._not_local}{problem}")


def place_of(source: Source) -> tuple[Folder, Path | None]:
    """Its folder, and the file in it if one is named."""
    if not source.path:
        return (folder := HubFolder(source)), folder.named_file()
    if source.path.is_dir():
        return LocalFolder(source.path), None
    return LocalFolder(source.path.parent), source.path


def _status(error: BaseException | None) -> int | None:
    """The HTTP status behind an error, if a server answered at all."""
    if error is None:
        return None
    return getattr(getattr(error, "response", None), "status_code", None) or _status(
        error.__cause__
    )

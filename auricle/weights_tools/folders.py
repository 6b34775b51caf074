"""The files of a checkpoint, by name: in a folder on disk, or in a repository on the hub."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..files import cause_of
from .stored import MappedFile

_MAX_JSON_BYTES = 32 << 20


class Folder(ABC):
    name: str

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """Where the file is on this machine, or None if the checkpoint has no such file."""

    def origin(self) -> dict[str, str]:
        return {}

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


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)

    def find(self, file: str) -> Path | None:
        try:
            return self.path / file if (self.path / file).exists() else None
        except OSError as error:
            raise ModelError(f"{self.path / file}: {cause_of(error)}") from None


class HubFolder(Folder):
    """Fetches a file when it is asked for. The hub's client sees to tokens and offline mode."""

    def __init__(self, repository: str, revision: str | None) -> None:
        self.name, self._revision = repository, revision
        self._commit: str | None = None

    def origin(self) -> dict[str, str]:
        return {"repository": self.name, "commit": self._commit or ""}

    def find(self, file: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        # After the first file, the same commit, even if the branch moves meanwhile.
        revision, offline = self._commit or self._revision, not self._is_reachable
        try:
            path = Path(
                hf_hub_download(self.name, file, revision=revision, local_files_only=offline)
            )
        except errors.LocalEntryNotFoundError as error:
            # Offline, the files that the hub's cache holds are all that there is.
            if self._commit and offline:
                return None
            raise self._failure(error) from None
        except Exception as error:
            # A mirror's 404 does not say what is missing, as the hub's does.
            unexplained = type(error) is errors.HfHubHTTPError and error.response.status_code == 404
            if unexplained or isinstance(error, errors.EntryNotFoundError):
                return None
            # The client's errors, its HTTP library's and the disk's share no base.
            raise self._failure(error) from None
        self._commit = path.parent.name
        return path

    @cached_property
    def _is_reachable(self) -> bool:
        """Asked once: without a network, each download would retry for half a minute."""
        from huggingface_hub import get_hf_file_metadata, hf_hub_url

        try:
            get_hf_file_metadata(hf_hub_url(self.name, "config.json", revision=self._revision))
        except Exception as error:
            return getattr(error, "response", None) is not None
        return True

    def _failure(self, error: Exception) -> ModelError:
        from huggingface_hub import constants, errors

        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if isinstance(error, errors.GatedRepoError):
            problem = "is gated: accept its terms on the hub, and set HF_TOKEN"
        elif isinstance(error, errors.RevisionNotFoundError):
            problem = f"has no revision {self._revision!r}"
        elif (status := getattr(response, "status_code", None)) in (401, 403, 404):
            problem = (
                f"is neither a local path nor a model that the hub serves (HTTP {status}); "
                "check the name, and for a private model set HF_TOKEN"
            )
        elif constants.HF_HUB_OFFLINE:
            problem = "is not cached, and HF_HUB_OFFLINE forbids fetching it"
        elif isinstance(error, errors.LocalEntryNotFoundError):
            problem = "is not cached, and the hub cannot be reached; check the network"
        else:
            problem = f"could not be fetched: {cause_of(error).splitlines()[0]}"
        return ModelError(f"{self.name}: {problem}")

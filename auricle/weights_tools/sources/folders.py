"""The interface to a checkpoint's files, and its implementation for a folder on disk."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

from ...errors import ModelError, NotFetched
from ...files import cause_of
from ..formats.stored import MappedFile
from .lookups import Lookups, weight_files_in

PREPROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json")
_MAX_JSON_BYTES, _MAX_YAML_BYTES = 32 << 20, 1 << 20
NO_WEIGHTS = "holds no config.json with model.safetensors or pytorch_model.bin"


class Folder(ABC):
    """The files of a checkpoint, on disk or on the hub. `name` names the folder in errors."""

    name: str

    @abstractmethod
    def find(self, file: str) -> Path | None:
        """Returns a file's local path, or None if the checkpoint has no such file."""

    @abstractmethod
    def only_model_file(self) -> Path:
        """Returns the only weights file, when none has a known name such as model.safetensors.

        Raises an error that says what is missing if there is not exactly one such file.
        """

    def has(self, file: str) -> bool:
        """Tells whether the checkpoint has a file, without fetching the file."""
        return self.find(file) is not None

    def names(self) -> list[str]:
        """Lists the folder's files. The list is empty for a folder that cannot be listed."""
        return []

    def origin(self) -> dict[str, str]:
        """Returns the hub repository and commit, for a GGUF file's `auricle.origin.*` keys."""
        return {}

    def may_have(self, file: str) -> bool:
        """Tells whether a file that was not found may still exist, on a hub that is unreachable."""
        return False

    def json(self, file: str) -> dict[str, Any] | None:
        return self._settings(file, "JSON", json.loads, _MAX_JSON_BYTES)

    def yaml(self, file: str) -> dict[str, Any] | None:
        # PyYAML is slow to import, and only the speaker toolkits use it.
        from ..formats.inert_yaml import read_yaml

        return self._settings(file, "YAML", read_yaml, _MAX_YAML_BYTES)

    def _settings(
        self, file: str, syntax: str, parse: Callable[[bytes], Any], limit: int
    ) -> dict[str, Any] | None:
        if not (path := self.find(file)):
            return None
        with closing(MappedFile(path)) as mapped:
            if mapped.size > limit:
                raise mapped.error(f"is larger than the limit of {limit >> 20} MiB")
            try:
                content = parse(mapped.bytes_at(0, mapped.size, "the text"))
            except (ValueError, RecursionError) as error:
                raise mapped.error(f"is not valid {syntax}: {error}") from None
            if not isinstance(content, dict):
                raise mapped.error(f"is not a {syntax} object")
            return content

    def vocabulary(self, language: str | None = None) -> dict[str, Any]:
        """Returns each symbol's id, from vocab.json or else from tokenizer.json."""
        symbols = self._tokenizer_file("vocab.json")
        if any(isinstance(entry, dict) for entry in symbols.values()):
            # MMS has a vocabulary for each language. Its tokenizer's config names the default.
            language_symbols = symbols.get(str(language or self.tokenizer().get("target_lang")))
            if not isinstance(language_symbols, dict):
                return {}
            # A language's own symbols come before added ones. <s> and </s> stay out: CTC never
            # gives them, and they would change the model's digest, so older jobs could not resume.
            added = self._tokenizer_file("added_tokens.json")
            ids = list(language_symbols.values())
            return {
                text: number
                for text, number in added.items()
                if number not in ids and text not in ("<s>", "</s>")
            } | language_symbols
        # A single vocabulary belongs to the checkpoint's own head, and not to a language adapter.
        if language:
            return {}
        if symbols:
            return symbols | self._tokenizer_file("added_tokens.json")
        return _pieces_of(self._tokenizer_file("tokenizer.json"))

    def tokenizer(self) -> dict[str, Any]:
        return self._tokenizer_file("tokenizer_config.json")

    def _tokenizer_file(self, file: str) -> dict[str, Any]:
        """Reads a tokenizer's JSON file. A damaged file counts as empty, so the model loads."""
        try:
            return self.json(file) or {}
        except NotFetched:
            raise
        except ModelError:
            return {}

    def preprocessor(self) -> dict[str, Any] | None:
        """Reads the feature extractor's config from the file that transformers would take."""
        processor = self.json(PREPROCESSOR_FILES[0]) or {}
        nested = processor.get("feature_extractor", processor.get("audio_processor"))
        if not isinstance(nested, dict | None):
            raise ModelError(
                f"{self.name}/{PREPROCESSOR_FILES[0]}: its feature extractor is not a JSON object"
            )
        return self.json(PREPROCESSOR_FILES[1]) if nested is None else nested

    def not_fetched(self, file: str) -> NotFetched:
        return NotFetched(f"{self.name}: {file} is not cached, and the hub cannot be reached")


class LocalFolder(Folder):
    def __init__(self, path: Path, lookups: Lookups) -> None:
        self.path, self.name, self._lookups = path, str(path), lookups

    def find(self, file: str) -> Path | None:
        self._lookups.note_file(self.path / file)
        # A broken link counts as a file, so that it is reported and not taken for a missing one.
        return self.path / file if os.path.lexists(self.path / file) else None

    def names(self) -> list[str]:
        try:
            return sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        except OSError as error:
            raise ModelError(f"{self.name}: {cause_of(error)}") from None

    def only_model_file(self) -> Path:
        names = self.names()
        files = self._lookups.listings[self.name] = weight_files_in(self.name)
        if len(files) == 1 and not files[0].endswith(".gguf"):
            self._lookups.note_file(self.path / files[0])
            return self.path / files[0]
        if choices := files or [name for name in names if name.startswith("checkpoint-")]:
            raise ModelError(
                f"{self.name}: is not one checkpoint; name one of {', '.join(choices[:8])}"
            )
        raise ModelError(f"{self.name}: {NO_WEIGHTS}")


def _pieces_of(tokenizer: dict[str, Any]) -> dict[str, Any]:
    """Reads the vocabulary in a tokenizer.json. A unigram model lists (piece, score) pairs."""
    try:
        pieces = tokenizer["model"]["vocab"]
        if isinstance(pieces, list):
            pieces = {text: number for number, (text, _) in enumerate(pieces)}
        added = {token["content"]: token["id"] for token in tokenizer.get("added_tokens", ())}
        return {text: number for text, number in (pieces | added).items() if type(text) is str}
    except (KeyError, TypeError, ValueError):
        return {}

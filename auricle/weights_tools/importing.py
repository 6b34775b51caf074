"""Opens any source as one of Auricle's models, without reading its weights yet."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..models import SpeechModel
from .formats.checkpoint import Checkpoint
from .formats.gguf_reader import is_gguf
from .formats.stored import MappedFile, StoredTensor
from .model_file import ModelFile, checked_model, read_gguf
from .name_maps import name_map_for
from .sources import lora
from .sources.finding import find_weights, read_checkpoint
from .sources.folders import Folder, HubFolder, LocalFolder
from .sources.source import Source

# No type stores more. A checkpoint past this has pointed many tensors at the same bytes.
_MAX_VALUES_PER_BYTE = 4


def import_model(source: Source, base: Source | None = None) -> ModelFile:
    """`base` replaces the base model that an adapter names."""
    if base and is_gguf(base.path):
        raise ModelError(f"{base.name}: a base model must be a checkpoint, not a GGUF file")
    if source.path and is_gguf(source.path) and not base:
        return read_gguf(MappedFile(source.path))
    folder = _folder_of(source)
    is_file = source.path and not source.path.is_dir()
    may_be_adapter = not is_file or Path(source.name).name.startswith("adapter_model.")
    config = folder.json("adapter_config.json") if may_be_adapter else None
    if config is None:
        if base:
            raise ModelError(f"{source.name}: is no adapter, so it takes no base model")
        return _as_model(_open(source, folder), None, folder.origin())

    adapter = lora.read_adapter(folder, config)
    # transformers prefers whole weights that lie beside an adapter to the base that it names.
    if base or not (checkpoint := _open_folder(folder)):
        base = base or _named_base(source, adapter)
        base_folder = _folder_of(base)
        if base_folder.find("adapter_config.json") and not base_folder.find("config.json"):
            raise adapter.error(f"has the base {base.name}, which is itself an adapter")
        checkpoint = _open(base, base_folder)
        origin = {f"base_{key}": value for key, value in base_folder.origin().items()}
        return _as_model(checkpoint, adapter, folder.origin() | origin)
    return _as_model(checkpoint, adapter, folder.origin())


def _folder_of(source: Source) -> Folder:
    if not source.path:
        return HubFolder(source.name, source.revision)
    return LocalFolder(source.path if source.path.is_dir() else source.path.parent)


def _named_base(source: Source, adapter: Checkpoint) -> Source:
    name, revision = (adapter.config.get(key) for key in ("base_model_name_or_path", "revision"))
    advice = "give it with `auricle convert --base`"
    if not name or not isinstance(name, str) or not isinstance(revision, str | None):
        raise adapter.error(f"does not name its base model; {advice}")
    # An adapter from the hub has no business naming a path on this machine. A local one names it
    # from wherever training ran, which is often beside the adapter.
    for start in (Path(), *source.path.parents[:2]) if source.path else ():
        if LocalFolder(start / name).find("config.json"):
            return Source.parse(start / name)
    if Source.is_hub_id(name):
        return Source(name, None, revision)
    raise adapter.error(f"has the base model {name[:200]}, which is not to be found; {advice}")


def _open(source: Source, folder: Folder) -> Checkpoint:
    path = source.path
    if not path or path.is_dir():
        if checkpoint := _open_folder(folder):
            return checkpoint
        path = folder.only_model_file()
    checkpoint = read_checkpoint(path)
    # OpenAI's and whisper.cpp's files describe themselves.
    if not checkpoint.config:
        if (config := folder.json("config.json")) is None:
            raise checkpoint.error("has no config.json beside it, to give the number of heads")
        _describe(checkpoint, config, folder)
    return checkpoint


def _open_folder(folder: Folder) -> Checkpoint | None:
    if (config := folder.json("config.json")) is None:
        return None
    # Before any weights are fetched.
    names = name_map_for(folder.name, config)

    if checkpoint := find_weights(folder, partial(names.renamed, folder.name)):
        _describe(checkpoint, config, folder)
    return checkpoint


def _describe(checkpoint: Checkpoint, config: dict[str, Any], folder: Folder) -> None:
    checkpoint.config = config
    if (preprocessor := folder.json("preprocessor_config.json")) is None:
        # Where transformers 5 saves it for a processor.
        preprocessor = (folder.json("processor_config.json") or {}).get("feature_extractor")
    checkpoint.preprocessor = preprocessor if isinstance(preprocessor, dict) else {}
    files = ("preprocessor_config.json", "processor_config.json")
    if preprocessor is None:
        checkpoint.unfetched_preprocessor = next(filter(folder.may_have, files), None)


def _as_model(
    checkpoint: Checkpoint, adapter: Checkpoint | None, origin: dict[str, str]
) -> ModelFile:
    names = name_map_for(checkpoint.where, checkpoint.config)
    checkpoint.require(checkpoint.config, "quantization_config", None)
    files = (*checkpoint.files, *(adapter.files if adapter else ()))

    def tensors_for(model: SpeechModel) -> Mapping[str, StoredTensor]:
        tensors = names.tensors(checkpoint, model)
        return lora.merge(adapter, names, tensors) if adapter else tensors

    model, tensors = checked_model(
        checkpoint.where, names.family, names.config(checkpoint), tensors_for
    )
    values = sum(math.prod(tensor.shape) for tensor in tensors.values())
    if values > _MAX_VALUES_PER_BYTE * sum(file.size for file in files) + (1 << 16):
        raise checkpoint.error(f"is damaged: it is too small to hold {values:,} values")
    format = checkpoint.format + (" with a LoRA adapter" if adapter else "")
    return ModelFile(model, tensors, {"format": format, **origin}, files)

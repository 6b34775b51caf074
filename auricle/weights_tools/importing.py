"""Opens any source as one of Auricle's models, without reading its weights yet."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import ModelError
from ..models import SpeechModel
from .formats.checkpoint import Checkpoint
from .formats.gguf_reader import is_gguf
from .formats.stored import MappedFile, StoredTensor
from .model_file import NOTHING, UNUSED_KEY, ModelFile, built, checked_model, read_gguf
from .name_maps import name_map_for
from .name_maps.base import NameMap
from .name_maps.heads import FoundHead, find_head
from .name_maps.other_layouts import with_published_config, with_usual_names
from .sources import lora, other_engines
from .sources.finding import find_weights, read_checkpoint
from .sources.folders import Folder, LocalFolder, place_of
from .sources.source import Source

# No type stores more. A checkpoint past this has pointed many tensors at the same bytes.
_MAX_VALUES_PER_BYTE = 4


def import_model(source: Source, base: Source | None = None) -> ModelFile:
    """`base` replaces the base model that an adapter names."""
    if base and is_gguf(base.path):
        raise ModelError(f"{base.name}: a base model must be a checkpoint, not a GGUF file")
    folder, file = place_of(source)
    if is_gguf(file) and file and not base:
        model = read_gguf(MappedFile(file))
        return replace(model, origin={**model.origin, **folder.origin()})
    may_be_adapter = not file or Path(source.name).name.startswith("adapter_model.")
    config = folder.json("adapter_config.json") if may_be_adapter else None
    if config is None:
        if base:
            raise ModelError(f"{source.name}: is no adapter, so it takes no base model")
        return _as_model(_open(folder, file), None, folder.origin())

    adapter = lora.read_adapter(folder, config)
    adapter.vocabulary = folder.vocabulary
    adapter.settings = folder.json("config.json") or {}
    # transformers prefers whole weights that lie beside an adapter to the base that it names.
    if base or not (checkpoint := _open_folder(folder)):
        base = base or _named_base(source, adapter)
        base_folder, base_file = place_of(base)
        if base_folder.find("adapter_config.json") and not base_folder.find("config.json"):
            raise adapter.error(f"has the base {base.name}, which is itself an adapter")
        checkpoint = _open(base_folder, base_file)
        origin = {f"base_{key}": value for key, value in base_folder.origin().items()}
        return _as_model(checkpoint, adapter, folder.origin() | origin)
    return _as_model(checkpoint, adapter, folder.origin())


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


def _open(folder: Folder, file: Path | None) -> Checkpoint:
    if not file:
        if checkpoint := _open_folder(folder):
            return checkpoint
        try:
            file = folder.only_model_file()
        except ModelError:
            other_engines.check_folder(folder)
            raise
    checkpoint = with_usual_names(read_checkpoint(file))
    # OpenAI's, whisper.cpp's, fairseq's and unilm's files describe themselves.
    if checkpoint.config:
        return checkpoint
    if (config := folder.json("config.json")) is not None:
        other_engines.check_config(checkpoint.where, config)
        return _described(checkpoint, config, folder)
    if not (published := with_published_config(checkpoint)):
        raise checkpoint.error("has no config.json beside it, to give the number of heads")
    return published


def _open_folder(folder: Folder) -> Checkpoint | None:
    if (config := folder.json("config.json")) is None:
        return None
    # Before any weights are fetched.
    other_engines.check_config(folder.name, config)
    names = name_map_for(folder.name, config)

    checkpoint = find_weights(folder, partial(names.needed, folder.name))
    return _described(with_usual_names(checkpoint), config, folder) if checkpoint else None


def _described(checkpoint: Checkpoint, config: dict[str, Any], folder: Folder) -> Checkpoint:
    checkpoint.config, checkpoint.vocabulary = config, folder.vocabulary
    if (preprocessor := folder.json("preprocessor_config.json")) is None:
        # Where transformers 5 saves it for a processor.
        preprocessor = (folder.json("processor_config.json") or {}).get("feature_extractor")
    checkpoint.preprocessor = preprocessor if isinstance(preprocessor, dict) else {}
    files = ("preprocessor_config.json", "processor_config.json")
    if preprocessor is None:
        checkpoint.unfetched_preprocessor = next(filter(folder.may_have, files), None)
    return checkpoint


def _head(
    checkpoint: Checkpoint, adapter: Checkpoint | None, names: NameMap, encoder: SpeechModel
) -> FoundHead:
    beside: Mapping[str, StoredTensor | None] = names.head_candidates(checkpoint)
    if not adapter:
        return find_head(checkpoint, beside, encoder)
    config = dict(checkpoint.config)
    match adapter.config.get("auto_mapping"):
        # It was trained in another class, so the base's head is not its own.
        case {"base_model_class": str(name)} if [name] != config.get("architectures"):
            beside, config["architectures"] = {}, [name]
    beside, is_replaced = lora.merge_head(adapter, beside)
    if is_replaced:
        # The base's labels are not those of the adapter's classes.
        config |= {"id2label": None, **adapter.settings}
        checkpoint = replace(checkpoint, vocabulary=adapter.vocabulary)
    if beside and config.get("use_weighted_layer_sum"):
        # Unless the adapter trained them, they are all equal still.
        shape = (encoder.config.layers + 1,)
        beside = {
            "layer_weights": StoredTensor(shape, lambda: np.zeros(shape, np.float32)),
            **beside,
        }
    return find_head(replace(checkpoint, config=config), beside, encoder)


def _as_model(
    checkpoint: Checkpoint, adapter: Checkpoint | None, origin: dict[str, str]
) -> ModelFile:
    names = name_map_for(checkpoint.where, checkpoint.config)
    checkpoint.require(checkpoint.config, "quantization_config", None)
    files = (*checkpoint.files, *(adapter.files if adapter else ()))

    fields = names.config(checkpoint)
    head = _head(checkpoint, adapter, names, built(checkpoint.where, names.family, fields))

    def tensors_for(model: SpeechModel) -> Mapping[str, StoredTensor]:
        tensors = names.tensors(checkpoint, model)
        return {**(lora.merge(adapter, names, tensors) if adapter else tensors), **head.tensors}

    model, tensors = checked_model(
        checkpoint.where, names.family, {**fields, **head.fields}, tensors_for
    )
    values = sum(math.prod(tensor.shape) for tensor in tensors.values())
    if values > _MAX_VALUES_PER_BYTE * sum(file.size for file in files) + (1 << 16):
        raise checkpoint.error(f"is damaged: it is too small to hold {values:,} values")
    format = checkpoint.format + (" with a LoRA adapter" if adapter else "")
    unused = {} if head.fields else {UNUSED_KEY: head.unused or NOTHING}
    return ModelFile(model, tensors, {"format": format, **origin, **unused}, files)

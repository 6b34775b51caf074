"""Opens any source as one of Auricle's models, without reading its weights yet."""

from __future__ import annotations

from ..errors import ModelError
from .folders import Folder, HubFolder, LocalFolder
from .model_file import ModelFile, checked_model, read_gguf
from .name_maps import name_map_for
from .safetensors_reader import read_safetensors
from .source import Source
from .stored import MappedFile


def import_model(source: Source) -> ModelFile:
    folder: Folder = HubFolder(source.name, source.revision)
    if source.path and not source.path.is_dir():
        return read_gguf(MappedFile(source.path))
    if source.path:
        folder = LocalFolder(source.path)
    config = folder.json("config.json")
    weights = folder.find("model.safetensors")
    if config is None or weights is None:
        raise ModelError(f"{folder.name}: needs config.json and model.safetensors")
    names = name_map_for(folder.name, config)
    checkpoint = read_safetensors(MappedFile(weights))
    checkpoint.config = config
    model, tensors = checked_model(
        checkpoint.where,
        names.family,
        names.config(checkpoint),
        lambda model: names.tensors(checkpoint, model),
    )
    origin = {"format": checkpoint.format, **folder.origin()}
    return ModelFile(model, tensors, origin, tuple(checkpoint.files))

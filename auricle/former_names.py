"""A pickle names each class by its module. This leads the names of past releases to today's."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "corpus.batches": {"BatchEncoder": "corpus.batch_encoder.BatchEncoder"},
    "encoder": {"Encoder": "encoding.encoder.Encoder", "load": "encoding.encoder.load"},
    "engine.backend": {"Settings": "engine.devices.execution.Execution"},
    "engine.module": {name: f"engine.graph.module.{name}" for name in ("Module", "Parameter")},
    "engine.node": {"Node": "engine.graph.node.Node"},
    "weights_tools.source": {"Source": "weights_tools.sources.source.Source"},
}


def install() -> None:
    for name, places in _MOVED.items():
        module = sys.modules[f"auricle.{name}"] = ModuleType(f"auricle.{name}")
        vars(module)["__getattr__"] = partial(_find, places)


def _find(places: dict[str, str], name: str) -> Any:
    if name not in places:
        raise AttributeError(name)
    home, _, new_name = places[name].rpartition(".")
    return getattr(import_module(f"auricle.{home}"), new_name)

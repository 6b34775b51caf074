"""A pickle names each class by its module. This leads the names of past releases to today's."""

from __future__ import annotations

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

# For each former module, the module that has its names now.
_MOVED = {
    "corpus.batches": "corpus.batch_encoder",
    "encoder": "encoding.encoder",
    "engine.backend": "engine.devices.execution",
    "weights_tools.source": "weights_tools.sources.source",
    **{
        f"engine.{name}": f"engine.graph.{name}"
        for name in ("module", "node", "ops", "packing", "rotary", "tensor")
    },
}
_RENAMED = {"Settings": "Execution"}


def install() -> None:
    for former, home in _MOVED.items():
        module = sys.modules[f"auricle.{former}"] = ModuleType(f"auricle.{former}")
        vars(module)["__getattr__"] = partial(find, home)


def find(home: str, name: str) -> Any:
    # Tools that go through every module ask for these, and should import nothing by it.
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(import_module(f"auricle.{home}"), _RENAMED.get(name, name))

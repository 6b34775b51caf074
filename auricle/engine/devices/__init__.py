"""Finding and driving ggml's devices."""

from typing import TYPE_CHECKING

from ...former_names import find

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Pickles look for these two here."""
        if name not in ("Device", "devices"):
            raise AttributeError(name)
        return find("engine.internal", name)

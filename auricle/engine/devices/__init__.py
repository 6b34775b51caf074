"""Finding and driving ggml's devices."""

# Pickles look for it here.
from .registry import Device

__all__ = ["Device"]

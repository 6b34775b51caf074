"""Layers for building encoders. Only the names in `__all__` are public."""

from ..engine import Module, Parameter, Tensor, compile
from .layers import Conv1d, Gelu, LayerNorm, Linear, Repeat, Transpose
from .transformer import Attention, FeedForward, TransformerLayer

__all__ = [
    "Attention",
    "Conv1d",
    "FeedForward",
    "Gelu",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "Repeat",
    "Tensor",
    "TransformerLayer",
    "Transpose",
    "compile",
]

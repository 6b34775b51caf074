"""Layers for building encoders. Only the names in `__all__` are public."""

from ..engine import Module, Parameter, Tensor, compile
from .conformer import ConformerLayer
from .layers import Conv1d, Gelu, LayerNorm, Linear, Repeat, RMSNorm, Rotary, Transpose
from .quantized import QuantizedLinear, dequantize, quantize
from .transformer import Attention, FeedForward, TransformerLayer

__all__ = [
    "Attention",
    "ConformerLayer",
    "Conv1d",
    "FeedForward",
    "Gelu",
    "LayerNorm",
    "Linear",
    "Module",
    "Parameter",
    "QuantizedLinear",
    "RMSNorm",
    "Repeat",
    "Rotary",
    "Tensor",
    "TransformerLayer",
    "Transpose",
    "compile",
    "dequantize",
    "quantize",
]

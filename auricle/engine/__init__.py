"""Lazy tensors, their ops, and `compile`. Only the names in `__all__` are public."""

from . import binding as _binding  # noqa: F401  (before any other module imports ggml)
from .compiled import compile
from .graph.module import Module, Parameter
from .graph.ops import (
    attention,
    conv1d,
    gelu,
    glu,
    layer_norm,
    linear,
    relu,
    rms_norm,
    sigmoid,
    silu,
    softmax,
    sqrt,
    tanh,
)
from .graph.reductions import mean, sum
from .graph.rotary import rotary
from .graph.tensor import (
    Tensor,
    add,
    concatenate,
    constant,
    divide,
    matmul,
    multiply,
    repeat,
    reshape,
    slice_axis,
    transpose,
)

__all__ = [
    "Module",
    "Parameter",
    "Tensor",
    "add",
    "attention",
    "compile",
    "concatenate",
    "constant",
    "conv1d",
    "divide",
    "gelu",
    "glu",
    "layer_norm",
    "linear",
    "matmul",
    "mean",
    "multiply",
    "relu",
    "repeat",
    "reshape",
    "rms_norm",
    "rotary",
    "sigmoid",
    "silu",
    "slice_axis",
    "softmax",
    "sqrt",
    "sum",
    "tanh",
    "transpose",
]

"""The basic layers. Activations are channels-last; weights have PyTorch's shapes."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine import (
    Module,
    Parameter,
    Tensor,
    conv1d,
    gelu,
    layer_norm,
    linear,
    repeat,
    rms_norm,
    rotary,
    transpose,
)
from ..engine.internal import Approximation, check_at_least


class Linear(Module):
    def __init__(self, in_features: int, out_features: int, *, bias: bool = True) -> None:
        check_at_least("Linear", 1, in_features=in_features, out_features=out_features)
        self.weight = Parameter(out_features, in_features, quantizable=True)
        self.bias = Parameter(out_features) if bias else None

    def __call__(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Conv1d(Module):
    """Maps (batch, time, in_channels) to (batch, time', out_channels)."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        *,
        stride: int = 1,
        padding: int | tuple[int, int] = 0,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        check_at_least("Conv1d", 1, stride=stride, dilation=dilation, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv1d: {groups} groups do not divide {in_channels} and {out_channels} channels"
            )
        self.weight = Parameter(out_channels, in_channels // groups, kernel_size)
        self.bias = Parameter(out_channels) if bias else None
        self.stride, self.padding, self.dilation, self.groups = stride, padding, dilation, groups

    def __call__(self, x: Tensor) -> Tensor:
        return conv1d(
            x,
            self.weight,
            self.bias,
            stride=self.stride,
            padding=self.padding,
            dilation=self.dilation,
            groups=self.groups,
        )


class LayerNorm(Module):
    def __init__(
        self, dim: int, *, eps: float = 1e-5, weight: bool = True, bias: bool = True
    ) -> None:
        self.weight = Parameter(dim) if weight else None
        self.bias = Parameter(dim) if bias else None
        self.dim, self.eps = dim, eps

    def __call__(self, x: Tensor) -> Tensor:
        _check_width(self, x, self.dim)
        return layer_norm(x, self.weight, self.bias, eps=self.eps)


class RMSNorm(Module):
    def __init__(self, dim: int, *, eps: float = 1e-6, weight: bool = True) -> None:
        self.weight = Parameter(dim) if weight else None
        self.dim, self.eps = dim, eps

    def __call__(self, x: Tensor) -> Tensor:
        _check_width(self, x, self.dim)
        return rms_norm(x, self.weight, eps=self.eps)


class Rotary(Module):
    """Rotary positions on (..., time, heads * head width). See `auricle.engine.rotary`."""

    def __init__(
        self,
        *,
        interleaved: bool = False,
        base: float = 10000.0,
        scale: float = 1.0,
        offset: int = 0,
        width: int | None = None,
    ) -> None:
        self.interleaved, self.base, self.scale = interleaved, base, scale
        self.offset, self.width = offset, width

    def __call__(self, x: Tensor, heads: int = 1) -> Tensor:
        return rotary(
            x,
            heads=heads,
            interleaved=self.interleaved,
            base=self.base,
            scale=self.scale,
            offset=self.offset,
            width=self.width,
        )


class Gelu(Module):
    """GELU with the exact erf, or with `approximate="tanh"` its tanh form."""

    def __init__(self, approximate: Approximation = "none") -> None:
        self.approximate = approximate

    def __call__(self, x: Tensor) -> Tensor:
        return gelu(x, self.approximate)


class Transpose(Module):
    """Reorders axes as `numpy.transpose` does."""

    def __init__(self, axes: Sequence[int] | None = None) -> None:
        self.axes = axes

    def __call__(self, x: Tensor) -> Tensor:
        return transpose(x, self.axes)


class Repeat(Module):
    """Tiles its input to a shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape

    def __call__(self, x: Tensor) -> Tensor:
        return repeat(x, self.shape)


def _check_width(layer: Module, x: Tensor, width: int) -> None:
    if x.shape[-1] != width:
        raise ValueError(f"{type(layer).__name__}: expected (..., {width}), got {x.shape}")

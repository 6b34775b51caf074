"""The parts of a transformer encoder, on (batch, time, dim)."""

from __future__ import annotations

from ..engine import Module, Tensor, ops
from .layers import Gelu, LayerNorm, Linear


class FeedForward(Module):
    def __init__(
        self,
        dim: int,
        hidden_dim: int,
        *,
        approximate: ops.Approximation = "none",
        bias: bool = True,
    ) -> None:
        self.up = Linear(dim, hidden_dim, bias=bias)
        self.activation = Gelu(approximate)
        self.down = Linear(hidden_dim, dim, bias=bias)

    def __call__(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))


class Attention(Module):
    """Multi-head self-attention."""

    def __init__(self, dim: int, heads: int, *, bias: bool = True, key_bias: bool = True) -> None:
        ops.check_at_least("Attention", 1, dim=dim, heads=heads)
        if dim % heads:
            raise ValueError(f"Attention: {heads} heads do not divide a width of {dim}")
        self.query = Linear(dim, dim, bias=bias)
        self.key = Linear(dim, dim, bias=bias and key_bias)
        self.value = Linear(dim, dim, bias=bias)
        self.output = Linear(dim, dim, bias=bias)
        self.heads = heads

    def __call__(self, x: Tensor) -> Tensor:
        return self.output(
            ops.attention(self.query(x), self.key(x), self.value(x), heads=self.heads)
        )


class TransformerLayer(Module):
    """A pre-norm block of attention and a feed-forward."""

    def __init__(
        self, dim: int, heads: int, hidden_dim: int, *, key_bias: bool = True, eps: float = 1e-5
    ) -> None:
        self.attention_norm = LayerNorm(dim, eps=eps)
        self.attention = Attention(dim, heads, key_bias=key_bias)
        self.mlp_norm = LayerNorm(dim, eps=eps)
        self.mlp = FeedForward(dim, hidden_dim)

    def __call__(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.attention_norm(x))
        return x + self.mlp(self.mlp_norm(x))

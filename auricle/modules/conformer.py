"""The conformer (Gulati et al., 2020), as w2v-BERT 2.0 has it, on (batch, time, dim)."""

from __future__ import annotations

from ..engine import Module, Parameter, Tensor, attention, conv1d, glu, silu
from ..engine.internal import check_at_least, with_relative_keys
from .layers import LayerNorm, Linear
from .transformer import Attention, FeedForward


class ConformerLayer(Module):
    """Attention and a causal convolution between two half-step feed-forwards, and then a norm.

    Attention tells distances apart from `behind` steps before a query to `ahead` steps after it.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        hidden_dim: int,
        *,
        kernel_size: int = 31,
        behind: int = 64,
        ahead: int = 8,
        eps: float = 1e-5,
    ) -> None:
        check_at_least("ConformerLayer", 1, kernel_size=kernel_size)
        check_at_least("ConformerLayer", 0, behind=behind, ahead=ahead)
        self.first_mlp_norm = LayerNorm(dim, eps=eps)
        self.first_mlp = FeedForward(dim, hidden_dim, activation=silu)
        self.attention_norm = LayerNorm(dim, eps=eps)
        self.attention = RelativeAttention(dim, heads, behind, ahead)
        self.convolution_norm = LayerNorm(dim, eps=eps)
        self.convolution = GatedConvolution(dim, kernel_size, eps)
        self.second_mlp_norm = LayerNorm(dim, eps=eps)
        self.second_mlp = FeedForward(dim, hidden_dim, activation=silu)
        self.norm = LayerNorm(dim, eps=eps)

    def __call__(self, x: Tensor, mask: Tensor | None = None, *, _padding: int = 0) -> Tensor:
        # The last `_padding` rows of each clip read the others, and are read by none.
        x = x + self.first_mlp(self.first_mlp_norm(x)) / 2
        x = x + self.attention(self.attention_norm(x), mask, _padding)
        x = x + self.convolution(self.convolution_norm(x), _padding)
        x = x + self.second_mlp(self.second_mlp_norm(x)) / 2
        return self.norm(x)


class RelativeAttention(Attention):
    """Shaw et al. (2018): each key gains a learnt vector for its clamped distance."""

    def __init__(self, dim: int, heads: int, behind: int, ahead: int) -> None:
        super().__init__(dim, heads)
        self.relative_keys, self.behind = Parameter(behind + 1 + ahead, dim // heads), behind

    def __call__(self, x: Tensor, mask: Tensor | None = None, padding: int = 0) -> Tensor:
        seen = without_padding(x, padding)
        q, k, v = self.query(x), self.key(seen), self.value(seen)
        attended = attention(q, k, v, heads=self.heads, mask=mask)
        return self.output(with_relative_keys(attended, self.relative_keys, self.behind))


class GatedConvolution(Module):
    def __init__(self, dim: int, kernel_size: int, eps: float) -> None:
        self.up = Linear(dim, 2 * dim, bias=False)
        self.filters = Parameter(dim, 1, kernel_size)
        self.norm = LayerNorm(dim, eps=eps)
        self.down = Linear(dim, dim, bias=False)

    def __call__(self, x: Tensor, padding: int = 0) -> Tensor:
        dim, _, taps = self.filters.shape
        gated = glu(self.up(without_padding(x, padding)))
        filtered = conv1d(gated, self.filters, padding=(taps - 1, padding), groups=dim)
        return self.down(silu(self.norm(filtered)))


def without_padding(x: Tensor, rows: int) -> Tensor:
    return x[:, :-rows] if rows else x

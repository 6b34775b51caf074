"""What each kind of device does that ggml cannot tell us, from reading ggml 0.15.3's source."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    """The defaults keep clear of every faulty kernel, for a device that may be of any kind."""

    batch_windows: int = 16
    # It rounds a float32 product's operands to 11 bits (f16 or TF32), whatever is asked.
    rounds_operands: bool = True
    # It may sum f16 products in f16, whatever is asked, as a CPU with f16 arithmetic does.
    sums_f16_in_f16: bool = True
    # Its products are cuBLAS's. They round float32 rows to f16 in a pass of their own.
    has_cublas: bool = False
    # Its fused attention misses the budget of `fast`. CUDA's sums in f16, whatever is asked.
    has_coarse_attention: bool = True
    # In CUDA's softmax, one warp's sum can overwrite the maxima before another has read them.
    softmax_races: bool = True
    # Metal's norms add up wrongly in a last group of fewer than 32 threads.
    norm_needs_whole_groups: bool = True
    # Metal has no depthwise convolution, and an RPC server would not say so.
    has_depthwise: bool = False
    # Metal's compute reports success before it has waited, and a failure only the next time.
    reports_failure_late: bool = False
    # If set, running out of memory would end the process, so this much must stay free.
    headroom: int | None = None


CAUTIOUS = Traits()
TRAITS = {
    "cpu": Traits(
        batch_windows=1,
        rounds_operands=False,
        has_coarse_attention=False,
        softmax_races=False,
        norm_needs_whole_groups=False,
        has_depthwise=True,
    ),
    # cuBLAS and ggml's pool take memory as a plan runs, and abort without it.
    "cuda": Traits(
        sums_f16_in_f16=False,
        has_cublas=True,
        norm_needs_whole_groups=False,
        has_depthwise=True,
        headroom=512 << 20,
    ),
    "metal": Traits(
        sums_f16_in_f16=False,
        has_coarse_attention=False,
        softmax_races=False,
        reports_failure_late=True,
        headroom=0,
    ),
    # It is built from CUDA's source.
    "rocm": Traits(sums_f16_in_f16=False, headroom=512 << 20),
    "vulkan": Traits(
        sums_f16_in_f16=False,
        softmax_races=False,
        norm_needs_whole_groups=False,
        has_depthwise=True,
    ),
}


def traits_of(kind: str) -> Traits:
    return TRAITS.get(kind, CAUTIOUS)

"""Lists the CPU kernels' instruction sets, and the libraries that are built for each.

setup.py runs this file on its own, so it imports nothing from the package.
"""

import platform
from typing import NamedTuple


class Tile(NamedTuple):
    """The part of a matmul's result that the innermost loop computes.

    A tile is `rows` high and `vectors` SIMD vectors wide, and its sums are kept in registers. The
    loop is unrolled `steps` times. With `is_matrix`, the loop runs on AMX, Intel's matrix unit.
    The first `crossed` vectors use Winograd's inner product (src/tile_crossed.h), for int16 only.
    """

    rows: int
    vectors: int
    steps: int
    is_matrix: bool = False
    crossed: int = 0


class Variant(NamedTuple):
    """One library's number format and tiles. `format` names the header src/format_NAME.h."""

    format: str
    matmul: Tile
    attention: Tile
    # Only the float32 library has 2-D convolutions. They serve every level of precision.
    convolution: Tile | None = None

    def sources(self) -> tuple[str, ...]:
        return (*_SOURCES, "convolution.c", "winograd.c") if self.convolution else _SOURCES


class InstructionSet(NamedTuple):
    """An instruction set, with its variants by level of precision.

    A set with no int8 library has no "draft" variant, and runs that level as "fast".
    `features` are spelled as in the compiler's flags and in src/cpu_features.c.
    A set with a `base` is that instruction set with other tiles, for the CPUs that `cpu` names.
    """

    name: str
    machine: str
    features: tuple[str, ...]
    variants: dict[str, Variant]
    base: "InstructionSet | None" = None
    cpu: str = ""

    def library(self, variant: Variant) -> str:
        if self.base and variant in self.base.variants.values():
            return self.base.library(variant)
        return f"lib{self.name}_{variant.format}"

    def needs(self) -> tuple[str, ...]:
        """Lists what src/cpu_features.c must find in a CPU that runs these kernels."""
        return (*self.features, self.cpu) if self.cpu else self.features

    def feature_flags(self) -> list[str]:
        if self.machine == "aarch64" and self.features:
            return ["-march=" + "+".join(["armv8.2-a", *self.features])]
        return [f"-m{feature}" for feature in self.features]

    def variant_flags(self, variant: Variant) -> list[str]:
        tiles = [
            f"-D{use}_{size}={count:d}".upper()
            for use in ("matmul", "attention", "convolution")
            if getattr(variant, use)
            for size, count in getattr(variant, use)._asdict().items()
        ]
        return [f"-DISA={(self.base or self).name}", f"-DFORMAT={variant.format}", *tiles]


# The sources that all variants share.
_SOURCES = (
    "activations.c",
    "attention.c",
    "depthwise.c",
    "over_time.c",
    "pooling.c",
    "prediction.c",
    "matmul.c",
    "rows.c",
    "team.c",
    "time_norm.c",
)


def _variants(
    matmul: Tile, attention: Tile, draft: Tile | None = None, *, convolution: Tile | None = None
) -> dict[str, Variant]:
    """Returns the variants for "exact", "fine" and "fast", and optionally for "draft".

    `draft` is the int8 matmul's tile. Without it, the result has no "draft" variant.
    Convolutions take attention's tile by default. A narrow tile suits layers of only 32 channels.
    """
    formats = {"fine": "int16_fine", "fast": "int16"}
    variants = {"exact": Variant("f32", matmul, attention, convolution or attention)}
    variants |= {level: Variant(format, matmul, attention) for level, format in formats.items()}
    return variants | ({"draft": Variant("int8", draft, attention)} if draft else {})


_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq")
_VNNI = (*_AVX512, "avx512vnni")
# _SMALL has 12 vectors of sums, which fit in AVX2's 16 registers. The other two have 24, and need a
# CPU with 32 registers. _WIDE needs fewer loads than _TALL, but in attention its scores would not
# stay in the cache.
_SMALL, _WIDE, _TALL = Tile(6, 2, 4), Tile(6, 4, 2), Tile(12, 2, 2)
# This tile of 24 sums lies between those two, and its rows divide a head of 64 channels evenly. It
# is not unrolled, because the compiler would then move sums out of the registers.
_MIDDLING = Tile(8, 3, 1)
# This tile is for AVX-512 without VNNI, where each int16 multiplication needs a temporary register.
# It is not unrolled, because the extra temporaries would push sums out of the registers.
_NOT_UNROLLED = Tile(12, 2, 1)
# These two tiles are for AVX2. A crossed tile has fewer rows, because it holds two words of each
# column in registers. _RUNS is for int8. Its eight steps cover one run, which is the 32 values that
# src/int8_runs.h sums in 16 bits.
_CROSSED, _RUNS = Tile(4, 2, 8, crossed=2), Tile(6, 2, 8)
_MATRIX = Tile(16, 2, 1, is_matrix=True)
# Zen 5 runs four vector operations a cycle, of which two may multiply. These tiles cross enough of
# their vectors to fill all four.
_WIDE_CROSSED, _MIDDLING_CROSSED = Tile(5, 4, 2, crossed=3), Tile(6, 3, 4, crossed=2)

_AVX512_VNNI = InstructionSet(
    "avx512vnni", "x86_64", _VNNI, _variants(_WIDE, _MIDDLING, _WIDE, convolution=_TALL)
)
# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet(
        "amx",
        "x86_64",
        (*_VNNI, "amx-int8", "amx-tile"),
        _variants(_MATRIX, _MATRIX, _MATRIX) | {"exact": Variant("f32", _WIDE, _TALL, _TALL)},
    ),
    _AVX512_VNNI._replace(
        name="zen5",
        variants=_AVX512_VNNI.variants
        | {"fast": Variant("int16", _WIDE_CROSSED, _MIDDLING_CROSSED)},
        base=_AVX512_VNNI,
        cpu="zen5",
    ),
    _AVX512_VNNI,
    InstructionSet("avx512", "x86_64", _AVX512, _variants(_NOT_UNROLLED, _NOT_UNROLLED)),
    InstructionSet("avxvnni", "x86_64", (*_AVX2, "avxvnni"), _variants(_SMALL, _SMALL, _SMALL)),
    InstructionSet(
        "avx2",
        "x86_64",
        _AVX2,
        _variants(_SMALL, _SMALL)
        | {"fast": Variant("int16", _CROSSED, _SMALL), "draft": Variant("int8", _RUNS, _RUNS)},
    ),
    InstructionSet("neondot", "aarch64", ("dotprod",), _variants(_SMALL, _SMALL, _WIDE)),
    InstructionSet("neon", "aarch64", (), _variants(_SMALL, _SMALL)),
)


def for_machine(name: str = "") -> list[InstructionSet]:
    """Lists the instruction sets of an architecture, such as "arm64". The default is this CPU's."""
    name = (name or platform.machine()).lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)
    return [isa for isa in INSTRUCTION_SETS if isa.machine == machine]

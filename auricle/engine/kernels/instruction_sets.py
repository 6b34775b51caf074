"""Every instruction set, and the format and tile that it takes for each precision.

setup.py runs this file on its own, so it imports nothing from the package.
"""

import platform
from typing import NamedTuple


class Variant(NamedTuple):
    """`format` names a header in src/, which packs the operands and multiplies them.

    A tile's sums take `rows * vectors` registers, and its loop is unrolled `steps` times.
    """

    format: str
    rows: int
    vectors: int
    steps: int


class InstructionSet(NamedTuple):
    """`features` are named as the compiler and src/cpu_features.c name them."""

    name: str
    machine: str
    features: tuple[str, ...]
    variants: dict[str, Variant]

    @property
    def source(self) -> str:
        return f"isa_{self.name}.c"

    def library(self, variant: Variant) -> str:
        return "lib{}_{}_{}x{}x{}".format(self.name, *variant)

    def feature_flags(self) -> list[str]:
        return [f"-m{feature}" for feature in self.features]


def variant_flags(variant: Variant) -> list[str]:
    tile = [f"-DTILE_{size.upper()}={getattr(variant, size)}" for size in Variant._fields[1:]]
    return [f"-DFORMAT={variant.format}", f"-DFORMAT_{variant.format.upper()}", *tile]


_AVX2 = ("avx2", "fma")
_AVX512 = (*_AVX2, "avx512f", "avx512bw")
# Of 16 registers, a tile's sums take 12; of 32, they take 24.
_X86_256 = {"exact": Variant("f32", 6, 2, 4), "fast": Variant("int16", 6, 2, 4)}
_X86_512 = {"exact": Variant("f32", 12, 2, 1), "fast": Variant("int16", 12, 2, 1)}
_NEON = {"exact": Variant("f32", 6, 2, 1), "fast": Variant("int16", 6, 2, 1)}

# Fastest first.
INSTRUCTION_SETS = (
    InstructionSet("avx512vnni", "x86_64", (*_AVX512, "avx512vnni"), _X86_512),
    InstructionSet("avx512", "x86_64", _AVX512, _X86_512),
    InstructionSet("avxvnni", "x86_64", (*_AVX2, "avxvnni"), _X86_256),
    InstructionSet("avx2", "x86_64", _AVX2, _X86_256),
    InstructionSet("neon", "aarch64", (), _NEON),
)


def for_this_machine() -> list[InstructionSet]:
    reported = platform.machine().lower()
    machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(reported, reported)
    return [isa for isa in INSTRUCTION_SETS if isa.machine == machine]

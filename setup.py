"""Builds the tuned kernels: one plain shared library for each instruction set.

Every library is optional. Where none builds, Auricle runs on ggml's stock ops and says so.
"""

import platform
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

SOURCES = Path("auricle/engine/kernels/src")
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw"]
X86 = {
    "avx2": AVX2,
    "avxvnni": [*AVX2, "-mavxvnni"],
    "avx512": AVX512,
    "avx512vnni": [*AVX512, "-mavx512vnni"],
}
ARM: dict[str, list[str]] = {"neon": []}
INSTRUCTION_SETS = {"x86_64": X86, "amd64": X86, "aarch64": ARM, "arm64": ARM}

# No contraction: a fused and an unfused node must round alike.
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]


def library(name: str, source: str, flags: list[str]) -> Extension:
    return Extension(
        f"auricle.engine.kernels.lib{name}",
        sources=[(SOURCES / source).as_posix()],
        depends=sorted(header.as_posix() for header in SOURCES.glob("*.h")),
        extra_compile_args=FLAGS + flags,
        libraries=["m"],
        optional=True,
    )


class BuildLibraries(build_ext):
    """ctypes loads these libraries, so they have no module entry point and no interpreter tag."""

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []

    def get_ext_filename(self, fullname: str) -> str:
        return f"{Path(*fullname.split('.'))}.so"


isas = INSTRUCTION_SETS.get(platform.machine().lower(), {})
libraries = [library(isa, f"isa_{isa}.c", flags) for isa, flags in isas.items()]
if libraries:
    libraries.append(library("cpu_features", "cpu_features.c", []))

setup(ext_modules=libraries, cmdclass={"build_ext": BuildLibraries})

"""Builds the tuned kernels: a plain shared library for each number format and instruction set.

Every library is optional. Where none builds, Auricle runs on ggml's stock ops and says so.
"""

import os
import re
import runpy
import sys
import sysconfig
from copy import copy
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

KERNELS = Path("auricle/engine/kernels")
SOURCES, TABLE = KERNELS / "src", KERNELS / "instruction_sets.py"

# No contraction: a fused and an unfused node must round alike.
FLAGS = ["-O2", "-g0", "-std=gnu11", "-ffp-contract=off", "-fno-math-errno", "-fvisibility=hidden"]


def library(name: str, sources: list[str], flags: list[str], machine: str = "") -> Extension:
    # An -arch of its own replaces the build's, so no half gets the other's instruction set.
    only = ["-arch", machine] if machine else []
    return Extension(
        f"auricle.engine.kernels.{name}",
        sources=[(SOURCES / source).as_posix() for source in sources],
        depends=sorted(file.as_posix() for file in (TABLE, *SOURCES.glob("*.h"))),
        extra_compile_args=FLAGS + flags + only,
        extra_link_args=only,
        libraries=["m", "pthread"],
        optional=True,
    )


class BuildLibraries(build_ext):
    """ctypes loads these libraries, so they have no module entry point and no interpreter tag."""

    def build_extensions(self) -> None:
        self.parallel = True
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        # The libraries are made from the same sources, so each needs a folder for its objects.
        own = copy(self)
        own.build_temp = str(Path(self.build_temp, ext.name))
        build_ext.build_extension(own, ext)

    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []

    def get_ext_filename(self, fullname: str) -> str:
        return f"{Path(*fullname.split('.'))}.so"


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


def apple_machines() -> list[str]:
    """Those that macOS builds for: both x86_64 and arm64, with a universal2 Python."""
    flags = os.environ.get("ARCHFLAGS") or sysconfig.get_config_var("CFLAGS") or ""
    return sorted(set(re.findall(r"-arch +(\w+)", flags))) if sys.platform == "darwin" else []


table = runpy.run_path(str(TABLE))
# Instruction sets may share a library, which is then built once.
by_name = {
    isa.library(variant): library(
        isa.library(variant),
        list(variant.sources()),
        isa.feature_flags() + isa.variant_flags(variant),
        machine,
    )
    for machine in apple_machines() or [""]
    for isa in table["for_machine"](machine)
    for variant in isa.variants.values()
}
libraries = list(by_name.values())
if libraries:
    libraries.append(library("libcpu_features", ["cpu_features.c"], []))

setup(
    ext_modules=libraries, cmdclass={"build_ext": BuildLibraries, "bdist_wheel": WheelForAnyPython}
)

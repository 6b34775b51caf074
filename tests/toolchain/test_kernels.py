"""Every instruction set's kernels: natively where this CPU runs them, otherwise emulated."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from auricle.engine.kernels import library

from ..support import toys
from ..support.numpy_reference import error
from ..support.resources import load_from_hub, unavailable

pytestmark = pytest.mark.toolchain

HERE = Path(__file__).parent
SOURCES = Path(library.__file__).with_name("src")
FLAGS = [
    "-std=gnu11",
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-psabi",
    f"-I{SOURCES}",
]
SANITIZERS = ["-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
AVX2 = ["-mavx2", "-mfma"]
X86 = {
    "avx2": AVX2,
    "avxvnni": [*AVX2, "-mavxvnni"],
    "avx512": [*AVX2, "-mavx512f", "-mavx512bw"],
    "avx512vnni": [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512vnni"],
}


def run(program, *arguments):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags_to_run(isa):
    runnable = library.runnable_instruction_sets()
    if "avx2" not in runnable:
        pytest.skip("needs a CPU with AVX2")
    return X86[isa] if isa in runnable else [*AVX2, f"-I{HERE / 'emulated'}"]


def build_checker(compiler, isa, flags, folder):
    sources = [SOURCES / f"isa_{isa}.c", HERE / "check_kernels.c"]
    run(compiler, *FLAGS, *flags, *sources, "-lm", "-pthread", "-o", folder / "check")
    return folder / "check"


@pytest.mark.parametrize(("compiler", "isa"), [("gcc", "avx2"), *(("clang", isa) for isa in X86)])
def test_x86_under_sanitizers(compiler, isa, tmp_path):
    checker = build_checker(compiler, isa, SANITIZERS + flags_to_run(isa), tmp_path)
    assert run(checker, 40 if isa == "avx2" else 12).endswith(" 0 failures\n")


@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang"])
def test_neon_under_qemu(compiler, tmp_path):
    target = ["--target=aarch64-linux-gnu"] if compiler == "clang" else []
    checker = build_checker(compiler, "neon", ["-O2", "-static", *target], tmp_path)
    assert run("qemu-aarch64", checker, 20).endswith(" 0 failures\n")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("isa", X86)
def test_the_innermost_loop_stays_in_registers(compiler, isa):
    flags_to_run(isa)
    code = run(compiler, *FLAGS, "-O2", *X86[isa], "-S", "-o", "-", SOURCES / f"isa_{isa}.c")
    for tile in ("add_int16_tile", "add_f32_tile"):
        body = code.split(f"\n{tile}:")[1].split(".cfi_endproc")[0]
        (loop,) = [
            m[0] for m in re.finditer(r"^(\.L\w+):(?:(?!\n\.L).)*\bj\w+\s+\1$", body, re.S | re.M)
        ]
        assert re.search("vpmaddwd|vpdpwssd|vfmadd", loop) and not re.search(r"\(%r[sb]p", loop)


@pytest.mark.parametrize("isa", ["avxvnni", "avx512vnni"])
def test_trained_weights_on_other_instruction_sets(isa, tmp_path, monkeypatch):
    built = tmp_path / "kernels.so"
    run(
        "clang",
        *FLAGS,
        "-O2",
        *flags_to_run(isa),
        "-shared",
        "-fPIC",
        SOURCES / f"isa_{isa}.c",
        "-o",
        built,
    )
    choice = library.Choice(library.Kernels(built), isa)
    monkeypatch.setattr("auricle.engine.devices.backend.choose_kernels", lambda: choice)
    recorded = json.loads((toys.DATA / "recorded.json").read_text())
    states = load_from_hub("openai/whisper-tiny", device="cpu").encode(toys.SAMPLE, layers="all")
    picked = states[:, recorded["frames"], :: recorded["channel_step"]]
    assert error(picked, np.array(recorded["openai/whisper-tiny"])) < 1.5e-3

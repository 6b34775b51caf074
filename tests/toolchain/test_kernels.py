"""Every instruction set's kernels: natively where this CPU runs them, otherwise emulated."""

import json
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from auricle.aliases import PRECISIONS
from auricle.engine.kernels import library
from auricle.engine.kernels.instruction_sets import INSTRUCTION_SETS, Variant, variant_flags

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
ISAS = {isa.name: isa for isa in INSTRUCTION_SETS}
X86 = [name for name, isa in ISAS.items() if isa.machine == "x86_64"]
every_precision = pytest.mark.parametrize("precision", PRECISIONS)


def run(program, *arguments):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags_to_run(name):
    runnable = library.runnable_instruction_sets()
    if ISAS["avx2"] not in runnable:
        (unavailable if platform.machine() == "x86_64" else pytest.skip)("needs the AVX2 kernels")
    if ISAS[name] in runnable:
        return ISAS[name].feature_flags()
    return [*ISAS["avx2"].feature_flags(), f"-I{HERE / 'emulated'}"]


def compile_kernels(compiler, name, variant, *flags):
    return run(compiler, *FLAGS, *variant_flags(variant), SOURCES / ISAS[name].source, *flags)


def check(compiler, name, variant, flags, folder, rounds, emulator=()):
    program = [HERE / "check_kernels.c", "-lm", "-pthread", "-o", folder / "check"]
    compile_kernels(compiler, name, variant, *flags, *program)
    assert run(*emulator, folder / "check", rounds) == f"{4 * rounds} checks, 0 failures\n"


@every_precision
@pytest.mark.parametrize(
    ("compiler", "name"), [("gcc", "avx2"), *(("clang", name) for name in X86)]
)
def test_x86_under_sanitizers(compiler, name, precision, tmp_path):
    variant, flags = ISAS[name].variants[precision], SANITIZERS + flags_to_run(name)
    check(compiler, name, variant, flags, tmp_path, 40 if name == "avx2" else 12)


@every_precision
@pytest.mark.parametrize("compiler", ["aarch64-linux-gnu-gcc", "clang"])
def test_neon_under_qemu(compiler, precision, tmp_path):
    flags = ["-O2", "-static", *["--target=aarch64-linux-gnu"] * (compiler == "clang")]
    check(compiler, "neon", ISAS["neon"].variants[precision], flags, tmp_path, 20, ["qemu-aarch64"])


@pytest.mark.parametrize(
    ("name", "variant"),
    [
        ("avx2", Variant("int16", 14, 2, 1)),
        ("avx2", Variant("f32", 17, 1, 2)),
        ("avx2", Variant("f32", 4, 3, 8)),
        ("avxvnni", Variant("int16", 5, 3, 2)),
    ],
)
def test_a_variant_may_choose_another_tile(name, variant, tmp_path):
    check("clang", name, variant, SANITIZERS + flags_to_run(name), tmp_path, 30)


@pytest.mark.parametrize(
    ("variant", "complaint"),
    [
        (Variant("int16", 6, 2, 3), "would run past the end of a chunk"),
        (Variant("int16", 6, 2, 16), "would run past the end of a chunk"),
        (Variant("int16", 4, 3, 1), "takes two vectors at once"),
        (Variant("f32", 33, 1, 1), "stay in registers only if"),
    ],
)
def test_a_tile_that_the_code_cannot_take_does_not_compile(variant, complaint):
    with pytest.raises(AssertionError, match=complaint):
        compile_kernels("gcc", "avx2", variant, *flags_to_run("avx2"), "-fsyntax-only")


@every_precision
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", X86)
def test_the_innermost_loop_stays_in_registers(compiler, name, precision):
    flags_to_run(name)
    flags = ["-O2", *ISAS[name].feature_flags(), "-S", "-o", "-"]
    code = compile_kernels(compiler, name, ISAS[name].variants[precision], *flags)
    body = code.split("\nadd_tile:")[1].split(".cfi_endproc")[0]
    (loop,) = [
        m[0] for m in re.finditer(r"^(\.L\w+):(?:(?!\n\.L).)*\bj\w+\s+\1$", body, re.S | re.M)
    ]
    assert re.search("vpmaddwd|vpdpwssd|vfmadd", loop) and not re.search(r"\(%r[sb]p", loop)


def test_every_feature_can_be_asked_for():
    known = (SOURCES / "cpu_features.c").read_text()
    assert all(f'"{feature}"' in known for isa in INSTRUCTION_SETS for feature in isa.features)


@pytest.mark.parametrize("name", ["avxvnni", "avx512vnni"])
def test_trained_weights_on_other_instruction_sets(name, tmp_path, monkeypatch):
    built = tmp_path / "kernels.so"
    flags = ["-O2", *flags_to_run(name), "-shared", "-fPIC", "-o", built]
    compile_kernels("clang", name, ISAS[name].variants["fast"], *flags)
    loaded = []

    def load_kernels(precision):
        loaded.append(precision)
        return library.Kernels(built)

    monkeypatch.setattr("auricle.engine.runtime.lowerers.load_kernels", load_kernels)
    recorded = json.loads((toys.DATA / "recorded.json").read_text())
    states = load_from_hub("openai/whisper-tiny", device="cpu").encode(toys.SAMPLE, layers="all")
    picked = states[:, recorded["frames"], :: recorded["channel_step"]]
    assert loaded == ["fast"] and error(picked, np.array(recorded["openai/whisper-tiny"])) < 1.5e-3

"""Every instruction set's kernels: natively where this CPU runs them, otherwise emulated."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from auricle.engine.kernels import library
from auricle.engine.kernels.instruction_sets import INSTRUCTION_SETS, Tile, Variant

from ..support import toys
from ..support.numpy_reference import error
from ..support.resources import load_from_hub, unavailable

pytestmark = pytest.mark.toolchain

HERE = Path(__file__).parent
FOLDER = Path(library.__file__).with_name("src")
FLAGS = [
    "-std=gnu11",
    "-ffp-contract=off",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-psabi",
    f"-I{FOLDER}",
]
# Unrolled, the same accesses take several times as long to instrument.
SANITIZERS = [
    "-O1",
    "-g",
    "-DUNROLLED=",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]
ISAS = {isa.name: isa for isa in INSTRUCTION_SETS}
X86 = [name for name, isa in ISAS.items() if isa.machine == "x86_64"]
TOLERANCES = {"f32": 5e-6, "int16_fine": 3e-4, "int16": 5e-4, "int8": 3e-2}


def variants_of(*names):
    return [(name, level) for name in names for level in ISAS[name].variants]


def run(program, *arguments):
    if not shutil.which(program):
        unavailable(f"{program} is not installed")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def flags_to_run(name, is_emulated=False):
    runnable = library.runnable_instruction_sets()
    if ISAS["avx2"] not in runnable:
        (unavailable if platform.machine() == "x86_64" else pytest.skip)("needs the AVX2 kernels")
    if ISAS[name] in runnable and not is_emulated:
        return ISAS[name].feature_flags()
    return [*ISAS["avx2"].feature_flags(), f"-I{HERE / 'emulated'}"]


def compile_kernels(compiler, name, variant, *flags, sources=()):
    files = [FOLDER / source for source in sources or variant.sources()]
    return run(compiler, *FLAGS, *ISAS[name].variant_flags(variant), *files, *flags)


def check(compiler, name, variant, flags, folder, rounds, emulator=()):
    program = [HERE / "check_kernels.c", "-lm", "-pthread", "-o", folder / "check"]
    tolerance = f"-DTOLERANCE={TOLERANCES[variant.format]}"
    compile_kernels(compiler, name, variant, *flags, tolerance, *program)
    assert run(*emulator, folder / "check", rounds) == passed(variant, rounds)


def passed(variant, rounds):
    return f"{(11 if variant.convolution else 9) * rounds} checks, 0 failures\n"


@pytest.mark.parametrize("level", ["exact", "fast", "draft"])
def test_under_sanitizers(level, tmp_path):
    """Each takes long to compile, so these three stand for the other variants."""
    flags = SANITIZERS + flags_to_run("avx2")
    check("clang", "avx2", ISAS["avx2"].variants[level], flags, tmp_path, 20)


@pytest.mark.parametrize(
    ("name", "level"),
    [("avx512", "exact"), ("avx512", "fine"), ("avx512vnni", "draft"), ("avxvnni", "draft")],
)
def test_emulated(name, level, tmp_path):
    """Also where the CPU has these, so that the emulation itself stays sound."""
    flags = ["-O1", *flags_to_run(name, is_emulated=True)]
    check("clang", name, ISAS[name].variants[level], flags, tmp_path, 8)


@pytest.mark.parametrize("level", ["fast", "draft"])
def test_the_matrix_unit_emulated_under_sanitizers(level, tmp_path):
    """They cannot see the real unit's loads and stores."""
    flags = [*SANITIZERS, *flags_to_run("avx512vnni"), f"-I{HERE / 'emulated'}"]
    check("clang", "amx", ISAS["amx"].variants[level], flags, tmp_path, 8)


def test_zen5s_crossed_tiles_emulated_under_sanitizers(tmp_path):
    flags = SANITIZERS + flags_to_run("zen5", is_emulated=True)
    check("clang", "zen5", ISAS["zen5"].variants["fast"], flags, tmp_path, 8)


@pytest.mark.parametrize("name", X86)
def test_the_installed_libraries(name, tmp_path):
    if ISAS[name] not in library.runnable_instruction_sets():
        pytest.skip("this CPU cannot run them")
    for variant in ISAS[name].variants.values():
        built = FOLDER.parent / f"{ISAS[name].library(variant)}.so"
        program = [HERE / "check_kernels.c", built, "-lm", "-o", tmp_path / "check"]
        flags = [*ISAS[name].variant_flags(variant), f"-DTOLERANCE={TOLERANCES[variant.format]}"]
        run("gcc", *FLAGS, "-O2", *flags, *program)
        assert run(tmp_path / "check", 40) == passed(variant, 40)


@pytest.mark.parametrize(
    ("compiler", "name", "level"),
    [("aarch64-linux-gnu-gcc", *variant) for variant in variants_of("neondot")]
    + [("clang", "neon", "fast"), ("clang", "neondot", "draft")],
)
def test_neon_under_qemu(compiler, name, level, tmp_path):
    flags = ["-O2", "-static", *["--target=aarch64-linux-gnu"] * (compiler == "clang")]
    flags += ISAS[name].feature_flags()
    check(compiler, name, ISAS[name].variants[level], flags, tmp_path, 10, ["qemu-aarch64"])


@pytest.mark.parametrize(("cpu", "has_it"), [("cortex-a72", 0), ("cortex-a76", 1)])
def test_arms_dot_product_is_detected(cpu, has_it, tmp_path):
    (main := tmp_path / "main.c").write_text(
        '#include "cpu_features.c"\n#include <stdio.h>\n'
        'int main(void) { printf("%d", auricle_cpu_has("dotprod")); }'
    )
    run("aarch64-linux-gnu-gcc", *FLAGS, "-static", main, "-o", tmp_path / "main")
    assert run("qemu-aarch64", "-cpu", cpu, tmp_path / "main") == str(has_it)


@pytest.mark.parametrize(
    "variant",
    [
        Variant("int16", Tile(14, 3, 1), Tile(5, 1, 4)),
        Variant("f32", Tile(17, 1, 2), Tile(4, 3, 8), Tile(5, 3, 8)),
    ],
)
def test_a_variant_may_choose_other_tiles(variant, tmp_path):
    check("clang", "avx2", variant, SANITIZERS + flags_to_run("avx2"), tmp_path, 20)


@pytest.mark.parametrize(
    ("tile", "complaint"),
    [
        (Tile(6, 2, 3), "would run past the end of a chunk"),
        (Tile(6, 2, 16), "would run past the end of a chunk"),
        (Tile(33, 1, 1), "stay in registers only if"),
        (Tile(12, 2, 1, is_matrix=True), "takes whole squares"),
    ],
)
def test_a_tile_that_the_code_cannot_take_does_not_compile(tile, complaint):
    flags = [*flags_to_run("avx2"), "-fsyntax-only"]
    with pytest.raises(AssertionError, match=complaint):
        compile_kernels("gcc", "avx2", Variant("int16", tile, tile), *flags, sources=["matmul.c"])


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    ("name", "level"),
    [v for v in variants_of(*X86) if v[0] not in ("amx", "zen5") and v[1] != "fine"]
    + [("zen5", "fast")],
)
def test_the_innermost_loop_stays_in_registers(compiler, name, level):
    flags_to_run(name)
    flags = ["-O2", *ISAS[name].feature_flags(), "-S", "-o", "-"]
    code = compile_kernels(compiler, name, ISAS[name].variants[level], *flags, sources=["matmul.c"])
    body = code.split("\nadd_tile:")[1].split(".cfi_endproc")[0]
    (loop,) = [
        m[0] for m in re.finditer(r"^(\.L\w+):(?:(?!\n\.L).)*\bj\w+\s+\1$", body, re.S | re.M)
    ]
    # AVX2's int8 keeps its twelve 32-bit totals in memory, and reads and writes each once a turn.
    # It also reloads the constant that widens them.
    allowed = 2 * 12 + 1 if (name, level) == ("avx2", "draft") else 0
    assert re.search("vpmaddwd|vpdp|vfmadd", loop)
    assert len(re.findall(r"\(%r[sb]p", loop)) <= allowed


def test_every_feature_can_be_asked_for():
    known = (FOLDER / "cpu_features.c").read_text()
    assert all(f'"{feature}"' in known for isa in INSTRUCTION_SETS for feature in isa.needs())


@pytest.mark.parametrize(("level", "budget"), [("fast", 1.5e-3), ("draft", 3e-2)])
def test_trained_weights_on_another_instruction_set(level, budget, tmp_path, monkeypatch):
    built, name = tmp_path / "kernels.so", "avxvnni"
    flags = ["-O2", *flags_to_run(name), "-shared", "-fPIC", "-o", built]
    compile_kernels("clang", name, ISAS[name].variants[level], *flags)
    options = {"padding": 0, "end": 3, "layers": "all"}
    expected = load_from_hub("openai/whisper-tiny", precision="exact").encode(
        toys.SAMPLE, **options
    )
    levels = library.load_kernels(library.choose_instruction_set().isa)
    levels[level] = library.Kernels(built)
    monkeypatch.setattr("auricle.engine.runtime.lowerers.load_kernels", lambda isa: levels)
    encoder = load_from_hub("openai/whisper-tiny", device="cpu", precision=level)
    assert budget / 30 < error(encoder.encode(toys.SAMPLE, **options), expected) < budget

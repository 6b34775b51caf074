"""The AMX kernels, where the CPU has them. tests/toolchain emulates them everywhere."""

import subprocess
import sys

import numpy as np
import pytest

import auricle
from auricle.engine.kernels import library

from ..support import families, toys
from ..support.resources import load_from_hub

CLIPS = [toys.sound(seconds, seed=seed) for seed, seconds in enumerate((1.9, 0.3, 1.32))]


@pytest.fixture(autouse=True)
def _only_with_amx():
    if "amx" not in [isa.name for isa in library.runnable_instruction_sets()]:
        pytest.skip("this CPU has no AMX")


def assert_same_bits_as_vnni(monkeypatch, load, clips, **options):
    results = {}
    for name in ("amx", "avx512vnni"):
        monkeypatch.setenv("AURICLE_KERNELS", name)
        assert auricle.devices()[0].lowering == f"tuned ({name})"
        with load() as encoder:
            results[name] = list(encoder.encode_many(clips, layers="all", **options))
    for ours, theirs in zip(*results.values(), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("precision", ["fast", "draft"])
@pytest.mark.parametrize("name", families.FAMILIES)
def test_every_family_gets_the_bits_of_vnni(name, precision, tmp_path, monkeypatch):
    model = families.FAMILIES[name].make().save(tmp_path)

    def load():
        return auricle.load(model, device="cpu", precision=precision)

    assert_same_bits_as_vnni(monkeypatch, load, CLIPS, sample_rate=16000)


@pytest.mark.parametrize("precision", ["fast", "draft"])
@pytest.mark.parametrize("model", ["openai/whisper-tiny", "facebook/wav2vec2-base-960h"])
def test_trained_weights_get_the_bits_of_vnni(model, precision, monkeypatch):
    def load():
        return load_from_hub(model, device="cpu", precision=precision)

    assert_same_bits_as_vnni(monkeypatch, load, [toys.SAMPLE], end=5)


SMALL_SIGNAL_STACK = """
import ctypes
stack = ctypes.create_string_buffer(8192)
described = (ctypes.c_void_p * 3)(ctypes.addressof(stack), 0, len(stack))
assert not ctypes.CDLL(None).sigaltstack(described, None)
"""
PRINT_KERNELS = "import auricle; print(auricle.devices()[0].lowering)"


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).strip()


def test_forcing_other_kernels_leaves_signal_stacks_alone(monkeypatch):
    monkeypatch.setenv("AURICLE_KERNELS", "avx2")
    assert printed_by(PRINT_KERNELS + SMALL_SIGNAL_STACK) == "tuned (avx2)"


def test_a_process_that_linux_refuses_the_unit_takes_vnni():
    """It refuses one whose signal stack is too small for the unit's registers."""
    assert printed_by(SMALL_SIGNAL_STACK + PRINT_KERNELS) == "tuned (avx512vnni)"

"""Conversion, strict loading and the cache."""

import os
import subprocess
import sys

import gguf
import numpy as np
import pytest

import auricle
from auricle import ModelError

from ..support import toys
from ..support.numpy_reference import error

CLIP = toys.sound(0.5)


def features(model):
    with auricle.load(model, device="cpu", precision="exact") as encoder:
        return encoder.encode(CLIP, sample_rate=16000)


def stored_types(path):
    return {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 1e-5), ("f16", 2e-3)])
def test_the_gguf_package_reads_the_file(toy, tmp_path, dtype, tolerance):
    path = auricle.convert(toy.path, tmp_path / "toy.gguf", dtype=dtype)
    reader = gguf.GGUFReader(path)
    expected = {
        "general.architecture": "whisper",
        "auricle.format_version": 1,
        "whisper.encoder.context_length": 100,
        "whisper.encoder.embedding_length": 32,
        "whisper.encoder.block_count": 2,
        "whisper.encoder.mels_count": 80,
        "whisper.encoder.attention.head_count": 2,
    }
    assert {key: reader.fields[key].contents() for key in expected} == expected
    tensors = {tensor.name: tensor.data for tensor in reader.tensors}
    theirs = toy.tensors["model.encoder.layers.1.fc1.weight"]
    np.testing.assert_array_equal(
        tensors["blocks.1.mlp.up.weight"], theirs.astype(f"float{dtype[1:]}")
    )
    exact = [name for name in tensors if "norm" in name or "bias" in name or "mel" in name]
    assert all(tensors[name].dtype == np.float32 for name in exact)
    assert not any("decoder" in name for name in tensors)
    assert error(features(path), toy.states(CLIP)[-1, :25]) < tolerance


@pytest.mark.parametrize(
    ("config", "tensors", "message"),
    [
        ({"d_model": 0}, {}, "dim must be a positive integer, at most 131072, got 0"),
        ({"d_model": "32"}, {}, "dim must be a positive integer"),
        ({"encoder_attention_heads": 5}, {}, "5 heads do not divide a width of 32"),
        ({"encoder_layers": 3}, {}, "config says 3 layers, but the tensors hold 2"),
        ({"encoder_layers": 1}, {}, "config says 1 layers, but the tensors hold 2"),
        ({"encoder_layers": 10**5}, {}, "more than the limit"),
        ({"encoder_ffn_dim": 9}, {}, r"mlp.up.weight has shape \(64, 32\), expected \(9, 32\)"),
        ({"model_type": "bert"}, {}, "model_type 'bert'"),
        ({"activation_function": "relu"}, {}, "activation_function = 'relu'"),
        ({"pooling_kernel_size": 4}, {}, "pooling_kernel_size = 4"),
        ({}, {"layers.0.fc1.bias": None}, "missing blocks.0.mlp.up.bias"),
        ({}, {"layers.0.self_attn.k_proj.bias": np.ones(32)}, "unexpected blocks.0.attention.key"),
        ({}, {"conv1.bias": np.full(32, np.nan)}, "conv1.bias holds NaN"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tmp_path, config, tensors, message):
    toy = toys.whisper()
    toy.config |= config
    toy.tensors |= {f"model.encoder.{name}": values for name, values in tensors.items()}
    toy.tensors = {n: t.astype(np.float32) for n, t in toy.tensors.items() if t is not None}
    with pytest.raises(ModelError, match=message) as raised:
        auricle.load(toy.save(tmp_path / "model"))
    assert str(tmp_path / "model") in str(raised.value)


def test_the_cache_narrows_only_what_that_does_not_change(tmp_path, cache):
    toy, name = toys.whisper(), "model.encoder.layers.0.fc1.weight"
    toy.tensors[name] = toy.tensors[name].astype(np.float16).astype(np.float32)
    assert error(features(toy.save(tmp_path / "model")), toy.states(CLIP)[-1, :25]) < 1e-5
    types = stored_types(next(cache.glob("*.gguf")))
    assert (types["blocks.0.mlp.up.weight"], types["blocks.1.mlp.up.weight"]) == ("F16", "F32")


def test_a_checkpoint_is_converted_once_and_again_when_it_changes(tmp_path, cache):
    folder = toys.whisper().save(tmp_path / "model")
    features(folder)
    (entry,) = cache.glob("*.gguf")
    written = entry.stat().st_mtime_ns
    features(folder)
    assert entry.stat().st_mtime_ns == written

    old, changed = (folder / "model.safetensors").stat(), toys.whisper(seed=1)
    changed.save(folder)
    os.utime(folder / "model.safetensors", ns=(old.st_atime_ns, old.st_mtime_ns))
    assert error(features(folder), changed.states(CLIP)[-1, :25]) < 1e-5
    assert list(cache.glob("*.gguf")) == [entry]


def test_a_damaged_cache_entry_is_made_again(toy, cache):
    expected = features(toy.path)
    (entry,) = cache.glob("*.gguf")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:5000])
    np.testing.assert_array_equal(features(toy.path), expected)
    assert entry.read_bytes() == whole


@pytest.mark.slow
def test_processes_can_fill_the_cache_at_once(toy, cache):
    script = (
        "import sys, auricle; "
        "print(auricle.load(sys.argv[1]).encode([0.5] * 400, sample_rate=16000).sum())"
    )
    command = [sys.executable, "-c", script, toy.path]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    assert len({float(run.communicate()[0]) for run in runs}) == 1
    assert sorted(path.suffix for path in cache.iterdir() if path.suffix != ".lock") == [
        ".gguf",
        ".json",
    ]


def test_a_file_overwritten_while_in_use_is_an_error_not_a_crash(toy, tmp_path):
    path = auricle.convert(toy.path, tmp_path / "toy.gguf")
    with auricle.load(path) as encoder:
        path.write_bytes(b"")
        with pytest.raises(ModelError, match="changed while in use"):
            encoder.encode(CLIP, sample_rate=16000)


def test_conversion_spares_its_source(tmp_path):
    folder = toys.whisper().save(tmp_path)
    for file in (folder / "model.safetensors", folder / "config.json"):
        before = file.read_bytes()
        with pytest.raises(ModelError, match="part of the source"):
            auricle.convert(folder, file)
        assert file.read_bytes() == before

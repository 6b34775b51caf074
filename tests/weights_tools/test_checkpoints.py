"""Checkpoints in every format, both valid and hostile."""

import errno
import hashlib
import json
import os
import pickle
import shutil
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gguf
import numpy as np
import pytest
import soundfile
from safetensors.numpy import save_file

import auricle
from auricle import AuricleWarning, ModelError
from auricle.weights_tools import model_file
from auricle.weights_tools.formats import gguf_writer
from auricle.weights_tools.sources.finding import read_checkpoint

from .. import fuzz
from ..cli.test_cli import auricle_process
from ..support import checkpoint_files as write
from ..support import toys
from ..support.numpy_reference import error
from .test_convert import CLIP, features, stored_types


def assert_holds(source, toy, tensors=None):
    expected = toys.Toy(toy.config, tensors or toy.tensors).states(CLIP)[-1, :25]
    assert error(features(source), expected) < 1e-5


@pytest.mark.parametrize("legacy", [False, True])
def test_pytorch_files_by_content(tmp_path, legacy):
    toy = toys.whisper(mels=128, hidden=40, context=30)
    folder = toy.save(tmp_path / "model")
    transposed = {n: np.asfortranarray(t) for n, t in toy.tensors.items()}
    write.write_torch(folder / "model.safetensors", transposed, legacy=legacy)
    assert_holds(folder, toy)
    assert_holds((folder / "model.safetensors").rename(folder / "weights.gguf"), toy)

    renamed = {write.openai_name(name): tensor for name, tensor in toy.tensors.items()}
    (tmp_path / "openai").mkdir()
    write.write_torch(tmp_path / "openai/x.pt", renamed, write.openai_dims(toy.config), legacy)
    assert_holds(tmp_path / "openai/x.pt", toy)
    assert_holds(tmp_path / "openai", toy)


@pytest.mark.parametrize("form", ["model.safetensors", "pytorch_model.bin"])
def test_only_the_encoders_shards_are_opened(tmp_path, form):
    toy = toys.whisper()
    (write.write_shards(tmp_path, toy, form) / "decoder").unlink()
    assert_holds(tmp_path, toy)


@pytest.mark.parametrize("prefix", ["", "encoder.", "_orig_mod.model.encoder."])
def test_any_wrapper_around_the_encoder(tmp_path, prefix):
    toy = toys.whisper()
    tensors = {
        n.replace("model.encoder.", prefix): t for n, t in toy.tensors.items() if "encoder" in n
    }
    tensors |= {"classifier.weight": np.ones((2, 3), np.int64)} if prefix else {}
    assert_holds(toys.Toy(toy.config, tensors).save(tmp_path), toy)


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q5_1", "Q4_0"])
def test_whisper_cpp(tmp_path, toy, kind):
    stored = write.write_whisper_cpp(tmp_path / "ggml-toy.bin", toy, kind)
    assert_holds(tmp_path / "ggml-toy.bin", toy, stored)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"lora_alpha": 3 * 2**0.5, "use_rslora": True},
        {"lora_alpha": 1, "alpha_pattern": {"fc1": 6}},
    ],
)
def test_lora(tmp_path, toy, config):
    assert_holds(tmp_path, toy, write.write_adapter(tmp_path, toy, **config))


def test_an_adapter_follows_its_base(tmp_path):
    for seed in (1, 2):
        toy = toys.whisper(seed=seed)
        toy.save(tmp_path / "base")
        merged = write.write_adapter(tmp_path / ("adapter" if seed == 1 else "spare"), toy)
        assert_holds(tmp_path / "adapter", toy, merged)


def test_an_adapter_whose_base_has_moved(tmp_path, toy):
    merged = write.write_adapter(tmp_path, toy, base_model_name_or_path="/gone/whisper")
    with pytest.raises(ModelError, match=r"/gone/whisper, which cannot be found.*base="):
        auricle.load(tmp_path)
    assert_holds(
        auricle.convert(tmp_path, tmp_path / "a.gguf", dtype="f32", base=toy.path), toy, merged
    )
    with pytest.raises(ModelError, match="right base model"):
        auricle.convert(
            tmp_path, tmp_path / "a.gguf", base=toys.whisper(hidden=9).save(tmp_path / "b")
        )


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("peft_type", "IA3"),
        ("use_qalora", True),
        ("init_lora_weights", "pissa"),
        ("a_new_variant", 1),
    ],
)
def test_other_adapters_are_refused_by_name(tmp_path, toy, key, value):
    write.write_adapter(tmp_path, toy, **{key: value})
    with pytest.raises(ModelError, match=f"{key} = {value!r}"):
        auricle.load(tmp_path)


def test_a_pickle_never_runs(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for protocol in (0, 2, 5):
        write.write_archive(tmp_path / "x.pt", pickle.dumps({"weight": Payload()}, protocol))
        with pytest.raises(ModelError, match="is refused: its pickle"):
            auricle.load(tmp_path / "x.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "lies",
    [
        {"offset": 1},
        {"offset": -1},
        {"strides": (10**9, 3, 1)},
        {"strides": (-1, 3, 1)},
        {"shape": (2**30, 2**20, 3), "strides": (0, 0, 1)},
        {"strides": (0, 0, 1)},
    ],
)
def test_a_tensor_stays_inside_its_storage(tmp_path, toy, lies):
    shutil.copy(toy.path / "config.json", tmp_path)
    with pytest.raises(ModelError, match=r"conv1\.weight"):
        auricle.load(write.write_torch(tmp_path / "x.pt", toy.tensors, lies=lies))


def test_an_expanded_tensor_that_the_model_does_not_use_is_no_damage(tmp_path, toy):
    tensors = {"model.decoder.mask": np.ones((1, 3), np.float32), **toy.tensors}
    lies = {"shape": (5, 3), "strides": (0, 1)}
    shutil.copytree(toy.path, folder := tmp_path / "x", ignore=shutil.ignore_patterns("model.*"))
    write.write_torch(folder / "pytorch_model.bin", tensors, lies=lies)
    np.testing.assert_array_equal(features(folder), features(toy.path))


@pytest.mark.parametrize("shard", ["../outside", "/etc/hostname", "a/b", "..", "C:x", "", 7])
def test_a_shard_stays_inside_its_folder(tmp_path, shard):
    toy = toys.whisper()
    index = write.write_shards(tmp_path, toy) / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict.fromkeys(toy.tensors, shard)}))
    with pytest.raises(ModelError, match="not a plain file name"):
        auricle.load(tmp_path)


def test_what_cannot_be_read_names_the_file_and_the_cause(tmp_path, toy, monkeypatch):
    whole = auricle.convert(toy.path, tmp_path / "x").read_bytes()
    pytorch = bytearray(write.write_torch(tmp_path / "x", toy.tensors).read_bytes())
    pytorch[20000] ^= 1
    with monkeypatch.context() as patch:
        patch.setattr(model_file.ModelFile, "format_version", 99)
        newer = auricle.convert(toy.path, tmp_path / "x").read_bytes()
    (tmp_path / "config.json").write_text(json.dumps(toy.config))
    for data, cause in [
        (whole[:-100], "cut off"),
        ((toy.path / "model.safetensors").read_bytes()[:-100], "cut off"),
        (pytorch[:-100], "cut off"),
        (pytorch, "fails its checksum"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (whole.replace(b"whisper", b"mistral", 1), "architecture 'mistral'"),
        (newer, "format version 99.*upgrade"),
        (whole[:8] + struct.pack("<Q", 2**60) + whole[16:], "number of tensors"),
    ]:
        (tmp_path / "x").write_bytes(data)
        with pytest.raises(ModelError, match=f"/x: .*{cause}"):
            auricle.load(tmp_path / "x")


def test_a_gguf_file_is_called_one_where_it_does_not_serve(tmp_path, toy):
    file = auricle.convert(toy.path, tmp_path / "a.gguf")
    with pytest.raises(ModelError, match=r"a\.gguf: is not a LoRA adapter"):
        auricle.convert(file, tmp_path / "b.gguf", base=toy.path)
    with pytest.raises(ModelError, match=r"a\.gguf: is a GGUF file"):
        read_checkpoint(file)


def test_float64_weights_are_refused_with_the_types_that_serve(tmp_path):
    toy = toys.whisper()
    doubles = {name: x.astype(np.float64) for name, x in toy.tensors.items()}
    save_file(doubles, toy.save(tmp_path) / "model.safetensors")
    with pytest.raises(ModelError, match=r"holds f64 .* f32, f16 or bf16"):
        auricle.load(tmp_path)


def test_a_training_run_is_not_a_checkpoint(tmp_path):
    for step in (500, 1000):
        toys.whisper().save(tmp_path / f"checkpoint-{step}")
    with pytest.raises(ModelError, match="name one of checkpoint-1000, checkpoint-500"):
        auricle.load(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("form", fuzz.FORMS)
def test_a_short_fuzz(form, tmp_path):
    outcomes = fuzz.fuzz(form, tmp_path, cases=250)
    assert outcomes["refused"] > 50


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return toys.whisper(dim=256, hidden=512, layers=1, context=25).save(
        tmp_path_factory.mktemp("wide")
    )


@pytest.mark.parametrize("dtype", "bf16 q8_0 q5_1 q5_0 q4_1 q4_0 q6_k q5_k q4_k q3_k q2_k".split())
def test_a_type_adds_no_error_beyond_its_rounding(wide, tmp_path, dtype):
    path = auricle.convert(wide, tmp_path / "a.gguf", dtype=dtype)
    theirs = {t.name: t for t in gguf.GGUFReader(path).tensors}["blocks.0.mlp.up.weight"]
    rounded = gguf.dequantize(theirs.data, theirs.tensor_type)
    original = toys.whisper(dim=256, hidden=512, layers=1, context=25).tensors
    assert theirs.tensor_type.name.lower() == dtype
    assert (
        0
        < error(rounded, original["model.encoder.layers.0.fc1.weight"])
        < 1.5 / 2 ** int(dtype[1] if dtype[0] == "q" else 8) * 1.5
    )

    widened = auricle.convert(path, tmp_path / "b.gguf", dtype="f32")
    ours = {t.name: t.data for t in gguf.GGUFReader(widened).tensors}["blocks.0.mlp.up.weight"]
    np.testing.assert_allclose(ours, rounded, rtol=1e-6, atol=1e-8)
    np.testing.assert_array_equal(features(path), features(widened))


def test_a_row_that_does_not_fit_falls_back_and_says_so(tmp_path):
    folder = toys.whisper(dim=32, hidden=50).save(tmp_path / "model")
    with pytest.warns(AuricleWarning) as caught:
        auricle.convert(folder, tmp_path / "a.gguf", dtype="q4_k")
    assert [str(warning.message).split()[-1] for warning in caught] == ["q5_0", "f16"]
    types = stored_types(tmp_path / "a.gguf")
    assert [types[f"blocks.0.mlp.{name}.weight"] for name in ("up", "down")] == ["Q5_0", "F16"]


@pytest.mark.parametrize(("dtype", "value"), [("f16", 7e4), ("q4_0", 1e6), ("q8_0", 1e30)])
def test_overflow_is_an_error_and_spares_the_old_output(tmp_path, dtype, value):
    toy = toys.whisper()
    toy.tensors["model.encoder.layers.1.fc2.weight"][0, 0] = value
    (tmp_path / "a.gguf").write_text("earlier work")
    with pytest.raises(ModelError, match=f"blocks.1.mlp.down.weight reaches .* overflows {dtype}"):
        auricle.convert(toy.save(tmp_path / "model"), tmp_path / "a.gguf", dtype=dtype)
    assert (tmp_path / "a.gguf").read_text() == "earlier work"


def test_a_full_disk(tmp_path, toy, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "a.gguf").write_text("earlier work")
    monkeypatch.setattr(gguf_writer, "_encoded", fail)
    with pytest.raises(ModelError, match=r"a\.gguf: cannot be written: No space left"):
        auricle.convert(toy.path, tmp_path / "a.gguf")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier work"]


def test_equal_input_gives_equal_bytes(tmp_path, toy):
    elsewhere = write.write_shards(tmp_path / "copy", toys.whisper())
    one, other = (
        auricle.convert(s, tmp_path / s.name[:3], dtype="q4_0") for s in (toy.path, elsewhere)
    )
    assert one.read_bytes() == other.read_bytes()


def test_a_lossy_conversion_reports_its_error(cli, tmp_path, toy):
    output = tmp_path / "a.gguf"
    assert "no weight changed" in cli("convert", toy.path, "-o", output, "--dtype", "f32")[2]
    said = cli("convert", toy.path, "-o", output, "--dtype", "q4_0", "--check", toys.SAMPLE)[2]
    ours, theirs = (
        auricle.load(m, precision="exact").encode(toys.SAMPLE, end=2) for m in (output, toy.path)
    )
    assert f"{error(ours, theirs):.1e}" in said and "outside" in said
    assert cli("convert", toy.path, "-o", tmp_path / "b.gguf", "--check", "missing.wav")[0] == 1
    assert not (tmp_path / "b.gguf").exists()


def test_audio_too_short_for_the_check_is_named(cli, tmp_path):
    model, audio = toys.wav2vec2().save(tmp_path / "model"), tmp_path / "click.wav"
    soundfile.write(audio, toys.sound(0.01), 16000)
    flags = ["-o", tmp_path / "a.gguf", "--dtype", "bf16", "--check", audio]
    status, _, said = cli("convert", model, *flags)
    assert status == 1 and f"{audio}: is too short" in said and (tmp_path / "a.gguf").exists()


def test_listing_and_clearing_the_cache(cli, cache, tmp_path, toy):
    other = toys.whisper(seed=1).save(tmp_path / "other")
    for model in (toy.path, other):
        features(model)
    (cache / "mine.gguf").write_text("not the cache's")

    def sources():
        return {entry["source"] for entry in json.loads(cli("cache", "list", "--json")[1])}

    assert sources() == {str(toy.path), str(other)}
    assert cli("cache", "clear", other)[0] == 0 and sources() == {str(toy.path)}
    assert cli("cache", "clear", other)[0] == 1
    assert cli("cache", "clear")[0] == 0 and sources() == set()
    assert [path.name for path in cache.glob("*.gguf")] == ["mine.gguf"]


def test_a_released_file_still_gives_its_features():
    """Never regenerate these two files: they stand for what users have stored."""
    with auricle.load(
        toys.DATA / "whisper-format-1.gguf", precision="exact", device="cpu"
    ) as encoder:
        states = encoder.encode(toys.SAMPLE, layers="all", start=1, end=1.2)
    assert error(states, np.load(toys.DATA / "whisper-format-1.npy")) < 1e-5


@pytest.mark.slow
def test_the_hub_is_asked_only_for_what_is_needed_and_only_once(tmp_path, cache):
    folder, requests, commit = write.write_shards(tmp_path / "hub", toys.whisper()), [], "c0" * 20

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, name = self.path.partition("/resolve/")[2].partition("/")
            if "/resolve/" in self.path:
                requests.append((self.command, revision, name, self.headers["Authorization"]))
            found = (folder / name).is_file()
            body = (folder / name).read_bytes() if found else b""
            self.send_response(200 if found else 404)
            headers = {
                "X-Repo-Commit": commit,
                "ETag": f'"{hashlib.sha1(body).hexdigest()}"',
                "Content-Length": len(body),
            }
            for header in (headers | ({} if found else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_TOKEN": "made-up",
        }
        environment["HF_HOME"] = str(tmp_path / "home")

        def origin(model="a/b", **more):
            done = auricle_process(
                "info", model, "--revision", "v2", "--json", environment=environment | more
            )
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout)["origin"]

        assert origin()["commit"] == commit
        fetched = {name for method, _, name, _ in requests if method == "GET"}
        assert fetched == {"config.json", "model.safetensors.index.json", "part0", "part1"}
        assert {revision for _, revision, _, _ in requests} == {"v2", commit}
        assert {token for *_, token in requests} == {"Bearer made-up"}
        requests.clear()
        assert origin() == origin(HF_HUB_OFFLINE="1", AURICLE_CACHE=str(tmp_path / "empty"))
        assert not requests

        toy = toys.wav2vec2()
        toy.save(folder / "x/audio")
        beside = {"cfg": {"model": write.fairseq_sizes(toy)}}
        write.write_torch(
            folder / "x/h.pt", write.fairseq_names(toy.tensors), under="model", beside=beside
        )
        for place, format in {"x/audio": "safetensors", "x/h.pt": "fairseq"}.items():
            requests.clear()
            found = origin(f"a/b/{place}")
            assert (found["format"], found["commit"]) == (format, commit)
            assert all(name.startswith(place) for method, _, name, _ in requests if method == "GET")
        server.shutdown()

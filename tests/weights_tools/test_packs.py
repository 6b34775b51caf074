"""Packed weights in the cache, and the cache's size. Neither may ever change a feature."""

import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import auricle
from auricle.engine.runtime import packs
from auricle.weights_tools import cache as converting
from auricle.weights_tools import cache_contents

from ..support import families, toys

CLIP = toys.sound(0.6)


@pytest.fixture(autouse=True)
def every_weight_is_packed(monkeypatch, cache, tuned_kernels):
    monkeypatch.setattr(packs, "LEAST_BYTES", 1)


def features(model, loading=None, **options):
    with auricle.load(model, device="cpu", threads=1, **loading or {}) as encoder:
        return encoder.encode(CLIP, sample_rate=16000, **options).tobytes()


def unpacked(model, loading=None, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packs, "LEAST_BYTES", 1 << 60)
        return features(model, loading, **options)


def packs_in(cache):
    return sorted(cache.glob("packed-weights/*/*.bin"))


def mapped_from(cache):
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[-1] for line in lines if f"{cache}/packed-weights" in line}


@pytest.fixture
def no_packing(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("a weight was packed again")

    return lambda: monkeypatch.setattr(packs.Packs, "_write", refuse)


@pytest.mark.parametrize("name", ["whisper", "wavlm", "parakeet-ctc", "pyannote", "campplus"])
def test_a_second_load_maps_the_first_ones_packs(name, cache, tmp_path, no_packing):
    model = families.FAMILIES[name].make().save(tmp_path / "model")
    expected = {
        precision: unpacked(model, {"precision": precision}) for precision in ("exact", "fast")
    }
    for _ in range(2):
        assert {
            precision: features(model, {"precision": precision}) for precision in expected
        } == expected
        no_packing()
    assert len(packs_in(cache)) > 8


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_only_the_layers_that_run_are_mapped_and_only_while_the_encoder_is_open(toy, cache):
    features(toy.path)
    with auricle.load(toy.path, device="cpu") as encoder:
        descriptors = len(os.listdir("/proc/self/fd"))
        encoder.encode(CLIP, sample_rate=16000, layers=1)
        assert 2 < len(mapped_from(cache)) < len(packs_in(cache))
        assert len(os.listdir("/proc/self/fd")) <= descriptors + 1
    assert not mapped_from(cache)


def flip(path, place):
    data = bytearray(path.read_bytes())
    data[place % len(data)] ^= 4
    path.write_bytes(data)


def swap(path, place):
    """Overwrites a packed weight with another of the same size, whose own checksum is valid."""
    alike = [x for x in path.parent.glob("*.bin") if x.stat().st_size == path.stat().st_size]
    path.write_bytes(alike[place % len(alike)].read_bytes())


DAMAGE = {
    "a bit": flip,
    "cut off": lambda path, place: os.truncate(path, place % path.stat().st_size),
    "zeros, as after a power cut": lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
    "another weight": swap,
    "gone": lambda path, _: path.unlink(),
}


@pytest.mark.slow
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(list(DAMAGE)), st.integers(0, 99), st.integers(0, 1 << 20))
def test_a_damaged_pack_is_made_again(toy, cache, damage, number, place):
    expected, files = features(toy.path), packs_in(cache)
    sound = (path := files[number % len(files)]).read_bytes()
    DAMAGE[damage](path, place)
    assert features(toy.path) == expected == unpacked(toy.path) and path.read_bytes() == sound


def test_other_weights_or_other_code_get_packs_of_their_own(cache, tmp_path, monkeypatch):
    for seed in (0, 1):
        model = toys.whisper(seed=seed).save(tmp_path / "model")
        assert features(model) == unpacked(model)
    monkeypatch.setattr(cache_contents, "_code_digest", lambda: "0" * 16)
    features(model)
    assert len({path.parent for path in packs_in(cache)}) == 3


def test_languages_share_the_packs_of_all_but_their_adapters(cache, tmp_path):
    model = families.mms().save(tmp_path / "mms")
    for language in ("eng", "fra", "cmn-script_simplified", None):
        loading = {"adapter": language}
        assert features(model, loading, head=True) == unpacked(model, loading, head=True)
    assert len({path.parent for path in packs_in(cache)}) == 1


@pytest.mark.parametrize("obstacle", ["a file", "a full disk", "a failing write"])
def test_packs_that_cannot_be_written_are_kept_in_memory(toy, cache, obstacle, monkeypatch):
    expected = unpacked(toy.path)
    if obstacle == "a file":
        (cache / "packed-weights").touch()
    elif obstacle == "a full disk":
        monkeypatch.setattr(packs, "DISK_TO_SPARE", 1 << 62)
    else:
        monkeypatch.setattr(packs, "partial_file", lambda folder, _: folder / "absent/file")
    assert features(toy.path) == expected and not packs_in(cache)


def test_a_stopped_process_does_not_hold_up_the_others(toy, cache, monkeypatch):
    expected, folder = features(toy.path, layers=0), packs_in(cache)[0].parent
    monkeypatch.setattr(packs, "_LONGEST_WAIT_SECONDS", 0.05)
    with (folder / "writing.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert features(toy.path) == unpacked(toy.path) != expected


def test_processes_that_start_together_agree(toy, cache):
    script = (
        "import sys, auricle; from auricle.engine.runtime import packs; packs.LEAST_BYTES = 1\n"
        "sys.stdout.buffer.write(auricle.load(sys.argv[1], device='cpu').encode(sys.argv[2]).data)"
    )
    command = [sys.executable, "-c", script, toy.path, toys.SAMPLE]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(3)]
    expected = auricle.load(toy.path, device="cpu").encode(toys.SAMPLE).tobytes()
    assert [process.communicate()[0] for process in running] == [expected] * 3
    assert not list(cache.rglob("*.part"))


def test_damage_that_left_no_trace_in_the_files_date_is_found_on_reading(toy, cache):
    expected, (entry,) = unpacked(toy.path), cache.glob("*.gguf")
    # This offset lies in the last block's weights.
    flip(entry, entry.stat().st_size - 2000)
    record = json.loads(entry.with_suffix(".json").read_text())
    record["stamp"] = converting.stamp_of(str(entry))
    entry.with_suffix(".json").write_text(json.dumps(record))
    time.sleep(0.02)  # Dates may advance in steps.
    assert unpacked(toy.path, layers=1)
    with pytest.raises(auricle.ModelError, match=r"is damaged: blocks\.1\..* load the model again"):
        unpacked(toy.path)
    assert unpacked(toy.path) == expected


def test_clearing_a_model_removes_its_packs_and_spares_a_loaded_encoder(toy, cache, cli, tmp_path):
    features(toys.whisper(seed=1).save(tmp_path / "other"))
    with auricle.load(toy.path, device="cpu", threads=1) as encoder:
        encoder.encode(CLIP, sample_rate=16000, layers=1)
        assert cli("cache", "list")[1].count("(packed weights)") == 2
        assert "removed 2" in cli("cache", "clear", toy.path)[2]
        assert encoder.encode(CLIP, sample_rate=16000).tobytes() == unpacked(toy.path)
    assert len({path.parent for path in packs_in(cache)}) == 1


def sources():
    return {Path(entry["source"]).name for entry in cache_contents.entries()}


@pytest.fixture
def models(tmp_path):
    return [toys.whisper(seed=seed).save(tmp_path / f"m{seed}") for seed in range(4)]


def age(cache, seconds):
    for path in (*cache.glob("*.json"), *cache.glob("packed-weights/*/users")):
        os.utime(path, (0, path.stat().st_mtime - seconds))


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda x: (x / "model.safetensors").unlink()])
def test_what_came_from_a_deleted_checkpoint_is_dropped(models, cache, remove):
    features(models[0]), features(models[1])
    remove(models[0])
    unpacked(models[2])
    assert sources() == {"m1", "m2", "(packed weights)"}
    assert len({path.parent for path in packs_in(cache)}) == 1


def test_the_least_recently_used_go_first(models, cache, monkeypatch):
    for model in (*models[:3], models[0]):
        features(model)
        age(cache, 10)
    size = sum(entry["bytes"] for entry in cache_contents.entries())
    monkeypatch.setenv("AURICLE_CACHE_GIB", str(1.01 * size / 2**30))
    features(models[3])
    assert sources() == {"m0", "m2", "m3", "(packed weights)"}
    assert sum(entry["bytes"] for entry in cache_contents.entries()) == size


@pytest.mark.parametrize("has_flock", [True, False])
def test_what_is_in_use_is_never_dropped(models, cache, monkeypatch, has_flock):
    features(models[0])
    age(cache, 8 * 24 * 3600)
    if not has_flock:

        def unsupported(*arguments):
            raise OSError(errno.ENOSYS, "no flock")

        monkeypatch.setattr(fcntl, "flock", unsupported)
    with auricle.load(models[1], device="cpu") as encoder:
        encoder.encode(CLIP, sample_rate=16000)
        shutil.rmtree(models[1])
        monkeypatch.setenv("AURICLE_CACHE_GIB", "0")
        features(models[2])
    assert sources() == {"m1", "m2", "(packed weights)"}
    assert len({path.parent for path in packs_in(cache)}) == 2


@pytest.mark.parametrize("limit", ["20 GB", "-1", "nan"])
def test_a_limit_that_is_no_size_is_refused(toy, limit, monkeypatch):
    monkeypatch.setenv("AURICLE_CACHE_GIB", limit)
    with pytest.raises(auricle.ModelError, match="AURICLE_CACHE_GIB must be a number of GiB"):
        auricle.load(toy.path)

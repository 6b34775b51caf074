"""A load from the cache equals a load with an empty cache, whatever has changed in between."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import constants, hf_hub_download
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import CorpusError, ModelError, locks
from auricle.weights_tools import importing
from auricle.weights_tools.cache_contents import entries

from ..support import checkpoint_files as write
from ..support import heads, toys
from ..support.hub import Hub

CLIP = toys.sound(0.1) / 9


def outcome(model, **options):
    try:
        with auricle.load(model, device="cpu", threads=1) as encoder:
            return encoder.encode(CLIP, sample_rate=16000, **options).tobytes(), encoder.labels
    except ModelError as error:
        return str(error)


def without_the_cache(model, **options):
    with tempfile.TemporaryDirectory() as empty, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AURICLE_CACHE", empty)
        return outcome(model, **options)


@pytest.fixture
def no_converting(monkeypatch):
    def refuse(*arguments):
        raise AssertionError("it was converted again")

    return lambda: monkeypatch.setattr(importing, "import_model", refuse)


def toy(seed=0):
    return heads.with_head(toys.wav2vec2(channels=4, seed=seed), "ctc")


def weights(name, seed):
    return lambda folder: write.write_torch(folder / name, toy(seed).tensors)


def text(name, content):
    return lambda folder: (folder / name).write_text(json.dumps(content))


def removal(name):
    return lambda folder: (folder / name).unlink(missing_ok=True)


CHANGES = {
    "another epoch": weights("epoch=2.ckpt", 1),
    "a last epoch": weights("last.pt", 2),
    "the usual name": weights("pytorch_model.bin", 3),
    "the preferred name": weights("model.safetensors", 4),
    "new values": weights("epoch=1.ckpt", 5),
    "the first epoch goes": removal("epoch=1.ckpt"),
    "a processor": text("processor_config.json", {"feature_extractor": {"do_normalize": True}}),
    "the preprocessor goes": removal("preprocessor_config.json"),
    "labels": text("vocab.json", {"x": {"a": 0, "b": 1, "c": 2}, "y": {"d": 0, "e": 1, "f": 2}}),
    "a language": text("tokenizer_config.json", {"target_lang": "y"}),
    "an adapter": text("adapter_config.json", {"peft_type": "LORA"}),
}


@pytest.mark.slow
@given(changes=st.lists(st.sampled_from(list(CHANGES)), min_size=1, max_size=4))
def test_whatever_happens_to_a_folder(tmp_path_factory, changes):
    folder = toy().save(tmp_path_factory.mktemp("run"))
    (folder / "model.safetensors").rename(folder / "epoch=1.ckpt")
    assert not isinstance(outcome(folder), str)
    for change in changes:
        CHANGES[change](folder)
        assert outcome(folder) == without_the_cache(folder), change


def test_an_adapters_base_is_looked_for_from_where_the_program_now_runs(tmp_path, monkeypatch):
    write.write_adapter(tmp_path / "adapter", toys.whisper(), base_model_name_or_path="base")
    for seed in (1, 2):
        toys.whisper(seed=seed).save(tmp_path / f"{seed}/base")
        monkeypatch.chdir(tmp_path / str(seed))
        assert outcome(tmp_path / "adapter") == without_the_cache(tmp_path / "adapter")


def test_a_cache_that_was_baked_into_an_image(tmp_path, cache, no_converting):
    expected = outcome(folder := toy().save(tmp_path / "model"))
    # A container image's layer keeps no change times, and only whole seconds of the other times.
    for file in folder.iterdir():
        os.utime(file, (1e9, 1e9))
    (folder / "notes.txt").touch()
    no_converting()
    assert outcome(folder) == expected


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    expected = outcome(folder := toy().save(tmp_path / "model"))
    monkeypatch.setenv("AURICLE_CACHE", str(folder / "config.json/cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch := tmp_path / "scratch"))
    assert "neither the cache nor a temporary folder" in outcome(folder)
    scratch.mkdir()
    assert outcome(folder) == expected and not list(scratch.iterdir())


@pytest.mark.slow
def test_converting_where_nothing_that_is_installed_can_be_written(cache, tmp_path):
    """Simulates a read-only install by giving numba a cache locator that finds no folder."""
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    command = [sys.executable, "-m", "auricle", "info", toys.whisper().save(tmp_path / "model")]
    assert b"whisper" in subprocess.check_output(command, env=environment)


def test_an_entry_is_never_taken_with_anothers_record(tmp_path, cache):
    folders = [toy(seed).save(tmp_path / str(seed)) for seed in (0, 1)]
    expected = list(map(outcome, folders))
    shutil.copyfile(*sorted(cache.glob("*.gguf")))
    assert list(map(outcome, folders)) == expected


@pytest.fixture
def hub(tmp_path, cache, monkeypatch):
    with Hub(tmp_path / "hub") as hub:
        sharded = write.write_shards(hub.files, toy())
        index = json.loads((sharded / "model.safetensors.index.json").read_text())
        head = {name: x for name, x in toy().tensors.items() if name.startswith("lm_head")}
        write.write_torch(sharded / "head", head)
        index["weight_map"] |= dict.fromkeys(head, "head")
        text("model.safetensors.index.json", index)(sharded)
        text("vocab.json", {"a": 0, "b": 1, "c": 2})(sharded)
        template = hub.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "downloads"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("time.sleep", lambda seconds: None)
        yield hub
        hub.shutdown()


def test_a_query_takes_the_jobs_commit_if_its_branch_no_longer_loads(hub, tmp_path, cache):
    clip = {"array": toys.sound(1), "sampling_rate": 16000}
    auricle.embed([clip], table := tmp_path / "t.npz", model="a/b", pool="mean")
    (hub.commit() / "config.json").write_text('{"model_type": "something_new"}')
    shutil.rmtree(cache), shutil.rmtree(tmp_path / "downloads")
    results = auricle.read(table)
    np.testing.assert_array_equal(results.encode(clip), results["0"])


@pytest.mark.parametrize("file", ["vocab.json", "head", "processor_config.json", "part1", "*"])
def test_a_passing_failure_of_the_hub_is_not_stored(hub, file):
    hub.failing = {file: 503}
    assert "status 503" in outcome("a/b", head=True)
    hub.failing = {}
    assert outcome("a/b", head=True) == outcome(hub.files, head=True)


@pytest.mark.parametrize("status", [503, 429, 401])
def test_a_model_that_is_wholly_on_the_disk_loads_while_the_hub_fails(hub, status, no_converting):
    for file in hub.files.iterdir():
        hf_hub_download("a/b", file.name)
    expected, hub.failing = outcome(hub.files, head=True), {"*": status}
    assert outcome("a/b", head=True) == expected
    no_converting()
    for hub.failing in ({"*": status}, {}):
        assert outcome("a/b", head=True) == expected
    hub.requests.clear()
    assert outcome("a/b", head=True) == expected and not hub.requests


@pytest.mark.parametrize("is_offline_mode", [False, True])
def test_what_could_not_be_fetched_is_asked_for_again(hub, tmp_path, monkeypatch, is_offline_mode):
    for file in hub.files.iterdir():
        if file.name != "vocab.json":
            hf_hub_download("a/b", file.name)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", is_offline_mode)
        patch.setattr(hub, "failing", {"*": 503})
        assert outcome("a/b")[1] is outcome("a/b")[1] is None
        with pytest.raises(ModelError, match="labels would be lost"):
            auricle.convert("a/b", tmp_path / "a.gguf")
    assert outcome("a/b")[1] == ("a", "b", "c")


def test_an_entry_keeps_its_commit_until_another_program_fetches_a_newer_one(hub, cache):
    first = outcome("a/b")
    write.write_shards(hub.commit(), toy(seed=1))
    (record,) = cache.glob("*.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"converter": 0}))
    assert outcome("a/b") == outcome("a/b") == first
    hf_hub_download("a/b", "config.json")
    assert outcome("a/b") == outcome(hub.files) != first


def test_an_earlier_releases_entry_serves_only_while_it_is_the_only_copy(hub, cache):
    expected = outcome("a/b")
    (record,) = cache.glob("*.json")
    record.write_text(json.dumps({"source": "a/b", "revision": None, "converter": 2, "stamps": {}}))
    shutil.rmtree(constants.HF_HUB_CACHE)
    text("processor_config.json", {"feature_extractor": {"do_normalize": True}})(hub.files)
    hub.failing = {"*": 503}
    assert outcome("a/b") == expected
    hub.failing = {}
    assert outcome("a/b") == outcome(hub.files) != expected


@pytest.mark.parametrize("is_downloaded", [True, False])
def test_the_only_copy_of_a_model_is_never_dropped(hub, tmp_path, monkeypatch, is_downloaded):
    expected = outcome("a/b")
    if not is_downloaded:
        shutil.rmtree(tmp_path / "downloads")
    monkeypatch.setenv("AURICLE_CACHE_GIB", "0")
    outcome(toy(seed=1).save(tmp_path / "another"))
    assert ("a/b" in [entry["source"] for entry in entries()]) != is_downloaded
    hub.failing = {"*": 503}
    assert outcome("a/b") == expected


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK], ids=errno.errorcode.get)
def lose_flock(request, monkeypatch):
    def flock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    return lambda: monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)


def test_without_flock_old_lock_files_hold_nothing_up(lose_flock, tmp_path, cache):
    folder, out = toy().save(tmp_path / "model"), tmp_path / "out"
    auricle.embed(toys.SAMPLE, out, model=folder)
    lose_flock()
    assert auricle.embed(toys.SAMPLE, out, model=folder).skipped == 1
    assert outcome(toy(seed=1).save(folder)) == without_the_cache(folder)


def test_without_flock_two_runs_still_exclude_each_other(lose_flock, tmp_path, encoder):
    def again(report):
        with pytest.raises(CorpusError, match="another run is writing"):
            auricle.embed(toys.SAMPLE, tmp_path, model=encoder)

    lose_flock()
    assert auricle.embed(toys.SAMPLE, tmp_path, model=encoder, progress=again).embedded == 1


def test_without_flock_a_dead_machines_lease_runs_out(lose_flock, tmp_path):
    lease = Path(tmp_path, "run.lease")
    dying = "import filelock, os, sys; (x := filelock.SoftFileLease(sys.argv[1], "
    dying += "lease_duration=0.2)).acquire(); os._exit(0)"
    subprocess.run([sys.executable, "-c", dying, lease], check=True)
    lease.write_text(lease.read_text().replace(socket.gethostname(), "elsewhere"))
    lose_flock()
    assert "elsewhere" in lease.read_text() and not locks.is_held(locks.lock_at(lease))

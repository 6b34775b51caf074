"""padding="sketch": its accuracy with trained weights, its cache, and its refusals."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile

import auricle
from auricle import ModelError
from auricle.encoding.sketch import calibration, fitting, store
from auricle.tools.workloads import read_samples, speech

from ..support import toys
from ..support.numpy_reference import error
from ..support.resources import load_from_hub

SKETCH = {"padding": "sketch", "sample_rate": 16000}


@pytest.fixture(scope="module")
def tiny():
    with load_from_hub("openai/whisper-tiny", device="cpu") as encoder:
        yield encoder


@pytest.fixture
def lenient(monkeypatch):
    """Random weights may not pass the check."""
    monkeypatch.setattr(calibration, "BUDGET", (1, 1))


def worst_layer(encoder, clip):
    pair = (encoder.encode(clip, layers="all", **SKETCH | {"padding": p}) for p in ("sketch", None))
    return max(map(error, *pair))


@pytest.mark.slow
def test_real_speech_is_within_budget_at_any_level(tiny, recordings):
    files = sorted((recordings / "speech").iterdir())[::3]
    clips = [
        read_samples(f, end=end)
        for f, end in zip(files, np.linspace(0.5, 14, len(files)), strict=True)
    ]
    for gain in (1, 10 ** (-30 / 20)):
        errors = [worst_layer(tiny, clip * gain) for clip in clips]
        assert 0 < np.median(errors) <= 6e-3 and max(errors) <= 2e-2


@pytest.mark.slow
def test_sounds_unlike_the_sample(tiny):
    assert max(worst_layer(tiny, clip) for clip in (toys.sound(3), np.zeros(16000))) <= 2e-2


@pytest.mark.slow
def test_batch_mates_change_no_bit_and_a_long_clip_takes_the_full_padding(tiny, tuned_kernels):
    clips = [speech(seconds) for seconds in (0.01, 2, 25, 4.5, 33, 1)]
    together = list(tiny.encode_many(clips, **SKETCH))
    for clip, result in zip(clips, together, strict=True):
        np.testing.assert_array_equal(result, tiny.encode(clip, **SKETCH))
    np.testing.assert_array_equal(together[2], tiny.encode(clips[2], sample_rate=16000))
    np.testing.assert_array_equal(
        np.concatenate(list(tiny.stream(clips[4], **SKETCH))), together[4]
    )


@pytest.mark.slow
def test_the_stock_lowering_gives_the_same(tiny, monkeypatch):
    expected = tiny.encode(speech(3), **SKETCH)
    monkeypatch.setenv("AURICLE_KERNELS", "stock")
    assert (
        error(load_from_hub("openai/whisper-tiny").encode(speech(3), **SKETCH), expected) < 1.5e-3
    )


@pytest.mark.slow
def test_it_is_calibrated_once_and_again_if_damaged(toy, cache, lenient, capfd, monkeypatch, cli):
    def features(**options):
        return auricle.load(toy.path, device="cpu", **options).encode(toys.sound(0.3), **SKETCH)

    expected = features(threads=1)
    assert "calibrating the sketch" in capfd.readouterr().err
    (stored,) = cache.glob("sketch-*.npz")
    with monkeypatch.context() as patch:
        patch.delattr(store, "calibrate")
        np.testing.assert_array_equal(features(), expected)
    for damaged in (b"", stored.read_bytes()[:999], stored.read_bytes().replace(b"\x3c", b"\x3d")):
        stored.write_bytes(damaged)
        np.testing.assert_array_equal(features(threads=2), expected)
    directory = bytearray(whole := stored.read_bytes())
    directory[whole.rindex(b"PK\1\2") + 10] = 99
    stored.write_bytes(directory)
    np.testing.assert_array_equal(features(), expected)
    assert stored.name in cli("cache", "list")[1]
    assert "removed 2" in cli("cache", "clear", toy.path)[2] and not stored.exists()


def test_every_clip_of_the_check_is_sketched_and_the_worst_counts(toy, cache, monkeypatch):
    found, real = [], calibration._Trial.errors

    def errors(*arguments):
        found.append(real(*arguments))
        return np.array([[0], [0], [0], [0.03]])

    monkeypatch.setattr(calibration._Trial, "errors", errors)
    with pytest.raises(ModelError, match=r"0\.0% on the median clip and 3\.0% on the worst"):
        auricle.load(toy.path).encode_many([], padding="sketch")
    assert len(found) > 1 and np.max(found, -1).min() > 0


def test_a_hopeless_model_is_refused_without_trying_more_landmarks(toy, cache, monkeypatch):
    tried = []
    monkeypatch.setattr(
        calibration._Trial, "errors", lambda *_: tried.append(1) or np.ones((4, 3)) / 2
    )
    with pytest.raises(ModelError, match=r"50\.0% on the median clip"):
        auricle.load(toy.path).encode_many([], padding="sketch")
    assert len(tried) == 1


def test_a_large_whisper_is_refused_without_calibrating(cache, monkeypatch, tmp_path):
    monkeypatch.delattr(store, "calibrate")
    with pytest.raises(ModelError, match=r"large Whisper.* this model has 32"):
        auricle.load(toys.whisper(layers=32).save(tmp_path)).encode_many([], padding="sketch")


@pytest.mark.slow
def test_of_processes_that_start_at_once_one_calibrates(toy, cache):
    script = f"""if True:
        import auricle, numpy
        from auricle.encoding.sketch import calibration
        calibration.BUDGET = (1, 1)
        encoder = auricle.load({str(toy.path)!r})
        print(encoder.encode(numpy.ones(999), padding="sketch", sample_rate=16000).sum())
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    processes = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    results, messages = zip(*(process.communicate() for process in processes), strict=True)
    assert len(set(results)) == 1 and np.isfinite(float(results[0]))
    assert sum("calibrating" in message for message in messages) == 1


def test_a_model_that_fails_the_check_is_refused_with_its_error(toy, cache, monkeypatch, tmp_path):
    def useless(covariances, landmarks):
        return np.ones(covariances.T.shape, np.float32)

    monkeypatch.setattr(calibration, "regression", useless)
    refusal = r"does not suit this model: .* by \d+\.\d% on the median .* limits are 0\.6% and 2"
    with pytest.raises(ModelError, match=refusal):
        auricle.load(toy.path).encode_many([], padding="sketch")
    monkeypatch.delattr(store, "calibrate")
    with pytest.raises(ModelError, match=refusal):
        auricle.embed(toys.SAMPLE, tmp_path / "out", model=toy.path, padding="sketch")
    assert not (tmp_path / "out").exists()


def test_a_job_and_the_flag(toy, cache, lenient, cli, tmp_path):
    soundfile.write(file := tmp_path / "a.wav", toys.sound(0.3), 16000)
    assert cli("embed", file, "-m", toy.path, "-o", tmp_path / "out", "--padding", "sketch")[0] == 0
    expected = auricle.load(toy.path).encode(file, padding="sketch")
    np.testing.assert_array_equal(np.load(tmp_path / "out/a.npy"), expected)
    record = json.loads((tmp_path / "out/.auricle/job.json").read_text())
    assert record["settings"]["padding"] == "sketch"
    # As version 0.1 recorded it.
    record["settings"]["sketch_revision"] = 1
    (tmp_path / "out/.auricle/job.json").write_text(json.dumps(record))
    assert auricle.embed(file, tmp_path / "out", model=toy.path, padding="sketch").skipped == 1


def test_where_it_does_not_apply(encoder, tmp_path):
    with pytest.raises(ValueError, match="needs trim"):
        encoder.encode(toys.SAMPLE, padding="sketch", trim=False)
    with pytest.raises(ValueError, match="padding does not apply to wav2vec2"):
        auricle.load(toys.wav2vec2().save(tmp_path)).encode(toys.SAMPLE, padding="sketch")
    np.testing.assert_array_equal(
        encoder.log_mel(toys.SAMPLE, padding="sketch"), encoder.log_mel(toys.SAMPLE)
    )


def test_fitting_recovers_positions_that_move_together():
    random = np.random.default_rng(0)
    loadings, usual = random.standard_normal((40, 3)), random.standard_normal((40, 32))
    clips = (usual + loadings @ random.standard_normal((9, 3, 32))).astype(np.float32)
    moments = fitting.BlockMoments(heads=2)
    for clip in clips[:8]:
        moments.add(clip[:, :16], clip[:, :16], clip[:, 16:], moves_mean=True)
    covariance = moments.covariance(0)
    chosen = fitting.choose_landmarks([covariance], moments.importance(0)[None], 4)
    assert chosen[0] == 39 and len(set(chosen)) == 4
    departures = clips[8] - moments.mean
    weights = fitting.regression(covariance[chosen], chosen)
    assert error(weights @ departures[chosen], departures) < 3e-3

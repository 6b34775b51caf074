"""Checks the speaker models' vectors. test_every_family.py checks their frames."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import AudioError, ModelError
from auricle.engine.passes import turns

from ..support import toys
from ..support.families import SPEAKERS
from ..support.numpy_reference import error
from ..support.targets import every_stock_target, every_target

RATE = {"sample_rate": 16000}


@pytest.fixture(scope="module", params=SPEAKERS)
def case(request, tmp_path_factory):
    family = SPEAKERS[request.param]
    toy = family.make()
    path = toy.save(tmp_path_factory.mktemp("speaker"))
    with auricle.load(path, device="cpu", precision="exact") as encoder:
        yield SimpleNamespace(path=path, encoder=encoder, run=partial(family.run, toy))


def check_vectors(case, target):
    # The first clip is longer than the 2 s segments over which CAM++ takes a mean.
    clips = [toys.sound(seconds, seed=seed) for seed, seconds in enumerate([2.3, 0.31, 0.44, 0.3])]
    with target.load(case.path) as encoder:
        for clip, vector in zip(clips, encoder.encode_many(clips, **RATE), strict=True):
            assert vector.shape == (encoder.dim,)
            assert error(vector, case.run(clip)[1]) < target.tolerance


@every_target
def test_the_vectors_of_clips_that_share_a_run(case, target):
    check_vectors(case, target)


@pytest.mark.slow
@every_stock_target
def test_in_turns_nothing_changes(case, target, monkeypatch):
    monkeypatch.setattr(turns, "MOST_AT_ONCE", 3000)
    check_vectors(case, target)


@pytest.mark.parametrize("precision", ["exact", "fast", "draft"])
def test_a_vectors_bits_do_not_depend_on_threads_or_batching(case, tuned_kernels, precision):
    clips = [toys.sound(seconds) for seconds in (0.4, 2.51, 0.13, 1.0)]
    with auricle.load(case.path, device="cpu", precision=precision, threads=1) as one:
        alone = [one.encode(clip, **RATE) for clip in clips]
    with auricle.load(case.path, device="cpu", precision=precision, threads=3) as three:
        np.testing.assert_array_equal(list(three.encode_many(clips, **RATE)), alone)


def test_a_long_clip_takes_one_pass(case):
    clip = toys.sound(31.7)
    assert error(case.encoder.encode(clip, **RATE), case.run(clip)[1]) < 1e-5


def test_too_short_and_too_long_are_errors(case):
    with pytest.raises(
        AudioError, match=r"100 samples .* too few for one vector .* takes"
    ) as caught:
        case.encoder.encode(toys.sound(1)[:100], **RATE)
    clip = toys.sound(1)[: int(str(caught.value).rpartition(" ")[2])]
    assert error(case.encoder.encode(clip, **RATE), case.run(clip)[1]) < 1e-4
    with pytest.raises(AudioError, match="too few"):
        case.encoder.encode(clip[1:], **RATE)
    with pytest.raises(AudioError, match=r"longer than 600 s.*slide"):
        case.encoder.encode(np.tile(toys.sound(1), 601), **RATE)


@given(samples=st.integers(3000, 17000), frames=st.sampled_from([None, 1, 2]))
def test_no_frame_is_lost_to_a_window_that_is_too_short(case, samples, frames):
    clip, rate = toys.sound(1.1)[:samples], case.encoder.frame_rate
    cutting = {"hop": frames / rate} if frames else {"overlap": 0, "lookahead": 0}
    encode = partial(case.encoder.encode, clip, head=False, **RATE)
    assert encode(window=0.16, **cutting).shape == encode().shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 1.5, "hop": 0.75}, "window does not apply.*slide="),
        ({"pool": "mean"}, "head=False"),
        ({"spans": [(0, 1)]}, "give each as a segment"),
        ({"head": False, "window": 0.02}, "window must be from"),
        ({"layers": 1}, "out of range"),
        ({"slide": (700, 1)}, "at most 600 s"),
    ],
)
def test_options_that_do_not_apply(case, options, message):
    with pytest.raises(ValueError, match=message):
        case.encoder.encode(toys.sound(2), **options, **RATE)


@pytest.mark.slow
@every_target
def test_frames_pooled_with_weights(case, target):
    clip = toys.sound(1.7)
    frames, vector = case.run(clip)
    weights = np.random.default_rng(0).uniform(-1, 1, (3, len(frames))).clip(0)
    with target.load(case.path) as encoder:
        assert error(encoder.pool_frames(frames), vector) < target.tolerance
        for ours, own in zip(encoder.pool_frames(frames, weights), weights, strict=True):
            assert error(ours, case.run(clip, own)[1]) < target.tolerance


def test_masks_that_are_many_empty_or_wrong(case, encoder):
    frames = case.encoder.encode(toys.sound(0.5), head=False, **RATE)
    pool = partial(case.encoder.pool_frames, frames)
    many = pool(np.ones((2, 100, len(frames)), bool))
    assert many.shape == (2, 100, 12) and error(many[1, 99], pool()) < 1e-5
    assert np.isfinite(pool(np.zeros(len(frames)))).all()
    for weights, message in (
        (np.ones(len(frames) + 1), "shape"),
        (-np.ones(len(frames)), "zero or"),
    ):
        with pytest.raises(ValueError, match=message):
            pool(weights)
    with pytest.raises(ValueError, match="head=False"):
        case.encoder.pool_frames(frames.T)
    with pytest.raises(ModelError, match="is for speaker models"):
        encoder.pool_frames(frames)


def test_the_command_needs_no_option(case, cli, tmp_path):
    soundfile.write(audio := tmp_path / "a.wav", clip := toys.sound(1), 16000, "FLOAT")
    flags = ("-m", case.path, "--precision", "exact", "--device", "cpu")
    for output in ("a.npy", "t.npz"):
        assert cli("embed", audio, "-o", tmp_path / output, *flags)[0] == 0
    for vector in (np.load(tmp_path / "a.npy"), auricle.read(tmp_path / "t.npz")["a"]):
        assert error(vector, case.run(clip)[1]) < 1e-5
    assert cli("embed", audio, "-o", tmp_path / "f.npy", "--no-head", *flags)[0] == 0
    assert error(np.load(tmp_path / "f.npy"), case.run(clip)[0]) < 1e-5

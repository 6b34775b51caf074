"""The Whisper encoder against NumPy, and against values recorded from transformers."""

import json

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file

import auricle
from auricle.encoding.encoder import loaded_model
from auricle.modules import compile
from auricle.weights_tools.cache import open_model
from auricle.weights_tools.sources.source import Source

from ..support import numpy_reference as ref
from ..support import toys
from ..support.numpy_reference import error
from ..support.resources import checkpoint_from_hub, load_from_hub
from ..support.targets import every_real_target, every_target

RECORDED = json.loads((toys.DATA / "recorded.json").read_text())


def random_mel(batch, time, mels=80):
    return np.random.default_rng(time).uniform(-1, 1, (batch, mels, time)).astype(np.float32)


@every_target
def test_any_batch_and_length(target, toy):
    with target.load(toy.path) as encoder:
        for batch, time in [(1, 1), (2, 2), (3, 7), (5, 41), (2, 199), (3, 200)]:
            mel = random_mel(batch, time)
            expected = ref.whisper(toy.tensors, toy.config, mel)
            assert error(encoder.encode_mel(mel, layers="all"), expected) < target.tolerance
            assert error(encoder.encode_mel(mel), expected[-1]) < target.tolerance


@every_target
@pytest.mark.parametrize("shape", [{"dim": 128}, {"dim": 21, "heads": 3}, {"dim": 264, "heads": 1}])
def test_clips_of_different_lengths_share_a_run(target, shape, tmp_path):
    toy = toys.whisper(**shape, mels=128, layers=1, hidden=50)
    clips = [
        toys.sound(seconds, seed=seed) for seed, seconds in enumerate([0.3, 0.02, 0.5, 0.1, 2])
    ]
    with target.load(toy.save(tmp_path)) as encoder:
        results = encoder.encode_many(clips, sample_rate=16000, padding=0.04)
        for clip, result in zip(clips, results, strict=True):
            expected = toy.states(clip, min(len(clip) + 640, 32000))[-1, : len(clip) // 320]
            assert error(result, expected) < target.tolerance


@every_real_target
def test_trained_weights_against_transformers(target):
    if target.lowering.startswith("as-") or (target.device, target.precision) == ("rpc", "draft"):
        pytest.skip("a whole window is slow there, and the next test covers it")
    load_from_hub("openai/whisper-tiny").close()
    with target.load("openai/whisper-tiny") as encoder:
        states = encoder.encode(toys.SAMPLE, layers="all")
        mel = encoder.log_mel(toys.SAMPLE)
    assert states.shape == (5, 550, 384)
    np.testing.assert_allclose(mel[::8, RECORDED["frames"]], RECORDED["log_mel"], atol=2e-5)
    picked = states[:, RECORDED["frames"], :: RECORDED["channel_step"]]
    for ours, theirs in zip(picked, RECORDED["openai/whisper-tiny"], strict=True):
        assert error(ours, np.array(theirs)) < max(1e-4, 1.5 * target.tolerance)


@pytest.mark.slow
@every_target
def test_trained_weights_with_short_padding(target):
    load_from_hub("openai/whisper-tiny").close()
    tiny = toys.Toy(
        {"encoder_layers": 4, "encoder_attention_heads": 6, "num_mel_bins": 80},
        load_file(checkpoint_from_hub("openai/whisper-tiny")),
    )
    speech = soundfile.read(toys.SAMPLE, 48000)[0]
    with target.load("openai/whisper-tiny") as encoder:
        states = encoder.encode(speech, sample_rate=16000, layers="all", padding=1)
    budget = {"exact": 1e-4, "fast": 1.5e-3, "draft": 3e-2}[target.precision]
    for ours, expected in zip(states, tiny.states(speech, 64000), strict=True):
        assert error(ours, expected[:150]) < budget


def test_the_model_is_an_ordinary_module(toy):
    file = open_model(Source.parse(toy.path))
    mel = random_mel(3, 31)
    function = compile(file.model, file.tensors, device="cpu", precision="exact")
    (result,) = function(mel.swapaxes(1, 2))
    assert error(result, ref.whisper(toy.tensors, toy.config, mel)[-1]) < 1e-5


@given(samples=st.integers(1, 32000), padding=st.sampled_from([None, 0, 0.013, 0.5, 99]))
def test_log_mel(encoder, samples, padding):
    clip = toys.sound(2)[:samples]
    whole_frames = -(-samples // 320) * 320
    length = 32000 if padding is None else min(32000, whole_frames + round(padding * 16000))
    mel = encoder.log_mel(clip, sample_rate=16000, padding=padding)
    np.testing.assert_allclose(mel, ref.log_mel(clip, length), atol=1e-6)


@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_bits_do_not_depend_on_threads_neighbours_or_layers(toy, precision, tuned_kernels):
    clips = [toys.sound(seconds, seed=seed) for seed, seconds in enumerate([0.7, 0.1, 0.45, 3])]
    with auricle.load(toy.path, device="cpu", precision=precision, threads=1) as encoder:
        for padding in (None, 0):
            options = {"sample_rate": 16000, "padding": padding}
            alone = [encoder.encode(clip, layers="all", **options) for clip in clips]
            for threads in (2, 3, 7):
                with auricle.load(
                    toy.path, device="cpu", precision=precision, threads=threads
                ) as e:
                    assert loaded_model(e).runner.threads == threads
                    for layer in range(3):
                        together = e.encode_many(clips, layers=layer, **options)
                        for one, other in zip(alone, together, strict=True):
                            np.testing.assert_array_equal(one[layer], other)
            untrimmed = encoder.encode(clips[0], trim=False, **options)
            np.testing.assert_array_equal(untrimmed[:35], alone[0][-1])


@pytest.mark.parametrize("shape", [(80, 10), (1, 81, 10), (1, 80, 201), (1, 80, 0), (0, 80, 10)])
def test_a_wrong_mel_shape_gives_the_figures(encoder, shape):
    with pytest.raises(
        ValueError, match=r"expected \(batch, 80, t\) with t from 1 to 200"
    ) as raised:
        encoder.encode_mel(np.zeros(shape))
    assert str(shape) in str(raised.value)

"""The accuracy budget: from the audio file to the features, at every layer."""

import os

import numpy as np
import pytest
import soundfile

import auricle
from auricle.tools.workloads import speech

from ..support import toys
from ..support.numpy_reference import error

pytestmark = pytest.mark.reference

MODELS = "openai/whisper-tiny openai/whisper-base facebook/wav2vec2-base-960h"
# The median clip's error and the worst clip's.
WHISPER_BUDGETS = {"exact": (1e-4, 1e-4), "fast": (1.5e-3, 5e-3)}
WAV2VEC2_BUDGETS = {"exact": (3e-4, 3e-4), "fast": (3e-3, 1e-2)}


every_model = pytest.mark.parametrize(
    "model", os.environ.get("AURICLE_TEST_MODELS", MODELS).split()
)


@every_model
def test_budget_on_real_speech(oracle, model, recordings, tmp_path):
    files = sorted((recordings / "speech").iterdir())
    assert len(files) >= 10
    check_budget(oracle, model, files, tmp_path)


@every_model
def test_budget_on_synthetic_speech(oracle, model, tmp_path):
    check_budget(oracle, model, [toys.SAMPLE], tmp_path)


def check_budget(oracle, model, files, tmp_path):
    budgets = WHISPER_BUDGETS if "whisper" in model else WAV2VEC2_BUDGETS
    encoders = {precision: auricle.load(model, precision=precision) for precision in budgets}
    errors = {precision: [] for precision in budgets}
    for file in files:
        oracle("save_states", model, file, tmp_path / "expected.npy")
        expected = np.load(tmp_path / "expected.npy")
        for precision, encoder in encoders.items():
            states = encoder.encode(file, layers="all")
            errors[precision].append([error(*pair) for pair in zip(states, expected, strict=True)])
    for precision, (median_budget, worst_budget) in budgets.items():
        median, worst = np.median(errors[precision], 0).max(), np.max(errors[precision])
        print(f"\n{model} {precision}, {len(files)} clips: median {median:.1e}, worst {worst:.1e}")
        assert median <= median_budget and worst <= worst_budget


@pytest.mark.parametrize(
    ("kind", "large", "options"),
    [
        ("HubertModel", False, {"feat_proj_layer_norm": False}),
        ("HubertForCTC", True, {}),
        ("WavLMForXVector", False, {}),
        ("WavLMModel", True, {}),
        ("Wav2Vec2ForPreTraining", True, {}),
    ],
)
def test_perturbed_weights(oracle, kind, large, options, tmp_path):
    # Long enough for WavLM's distances to pass its last bucket.
    audio = tmp_path / "audio.wav"
    soundfile.write(audio, speech(17 if "WavLM" in kind else 5), 16000)
    oracle(
        "save_perturbed", kind, large, options, tmp_path / "model", audio, tmp_path / "expected.npy"
    )
    for precision, (_, budget) in WAV2VEC2_BUDGETS.items():
        with auricle.load(tmp_path / "model", precision=precision) as encoder:
            states = encoder.encode(audio, layers="all"), np.load(tmp_path / "expected.npy")
        worst = max(error(*pair) for pair in zip(*states, strict=True))
        print(f"\n{kind}, large={large}, {precision}: worst layer {worst:.1e}")
        assert worst <= budget

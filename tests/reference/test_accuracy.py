"""The accuracy budget: from the audio file to the features, at every layer."""

import os

import numpy as np
import pytest
import soundfile

import auricle
from auricle.aliases import PRECISIONS
from auricle.tools.workloads import read_samples, speech, telephone_sounds

from ..support import toys
from ..support.numpy_reference import error

pytestmark = pytest.mark.reference

MODELS = "openai/whisper-tiny openai/whisper-base facebook/wav2vec2-base-960h facebook/w2v-bert-2.0"
# The median clip's error and the worst clip's.
WHISPER_BUDGETS = {"exact": (1e-4, 1e-4), "fast": (1.5e-3, 5e-3)}
WAV2VEC2_BUDGETS = {"exact": (3e-4, 3e-4), "fast": (3e-3, 1e-2)}


every_model = pytest.mark.parametrize(
    "model", os.environ.get("AURICLE_TEST_MODELS", MODELS).split()
)


@every_model
def test_budget_on_real_speech(oracle, model, measured_files, tmp_path):
    check_budget(oracle, model, measured_files, tmp_path)


@every_model
def test_budget_on_synthetic_speech(oracle, model, tmp_path):
    budgets = budgets_of(model)
    if model.endswith("whisper-base"):
        # This one clip lies above its median over real speech, and has the worst clip's budget.
        budgets = budgets | {"fast": (budgets["fast"][1],) * 2}
    check_budget(oracle, model, [toys.SAMPLE], tmp_path, budgets)


@every_model
def test_budget_on_tones_hum_and_silence(oracle, model, tmp_path):
    files = []
    for index, sound in enumerate(telephone_sounds()):
        soundfile.write(file := tmp_path / f"{index}.wav", sound, 16000, "FLOAT")
        files.append(file)
    worst_only = {
        name: (worst, worst) for name, (_, worst) in budgets_of(model).items() if name != "draft"
    }
    check_budget(oracle, model, files, tmp_path, worst_only)


@every_model
def test_budget_of_the_sketch(model, recordings):
    """What it adds to the full padding's features, on clips of 0.5 to 14 s."""
    if "whisper" not in model or "large" in model:
        pytest.skip("it takes no sketch")
    files, encoder = sorted((recordings / "speech").iterdir()), auricle.load(model)
    ends = np.random.default_rng(0).permutation(np.linspace(0.5, 14, len(files)))
    clips = [read_samples(file, end=end) for file, end in zip(files, ends, strict=True)]
    for decibels in (0, -30):
        scaled = [clip * 10 ** (decibels / 20) for clip in clips]
        results = [
            encoder.encode_many(scaled, sample_rate=16000, layers="all", padding=padding)
            for padding in ("sketch", None)
        ]
        errors = [list(map(error, *pair)) for pair in zip(*results, strict=True)]
        median, worst = np.median(errors, 0).max(), np.max(errors)
        print(f"\n{model} sketch at {decibels} dB: median {median:.1e}, worst {worst:.1e}")
        assert median <= 6e-3 and worst <= 2e-2


@every_model
def test_rounding_beside_pytorchs(oracle, model, recordings, tmp_path):
    if "whisper" in model and "large" not in model:
        pytest.skip("its draft has a budget of its own")
    file = recordings / "speech/en_fleurs_004.ogg"
    oracle("save_rounded", model, file, tmp_path / "states.npy")
    expected, *rounded = np.load(tmp_path / "states.npy")
    results = dict(zip(("PyTorch f16", "PyTorch bf16"), rounded, strict=True))
    for precision in PRECISIONS:
        with auricle.load(model, precision=precision) as encoder:
            results[precision] = encoder.encode(file, layers="all")
    worst = {name: max(map(error, states, expected)) for name, states in results.items()}
    for name, states in results.items():
        frames = list(map(error, states[-1], expected[-1]))
        figures = f"median frame {np.median(frames):.1e}, worst frame {max(frames):.1e}"
        print(f"\n{model} {name}: worst layer {worst[name]:.1e}; at the last, {figures}")
    assert worst["draft"] <= worst["PyTorch bf16"] and worst["exact"] <= 3e-4


def budgets_of(model):
    if "whisper" not in model:
        return WAV2VEC2_BUDGETS
    if "large" in model:
        return {"exact": (3e-4, 3e-4), "fast": (1.5e-3, 1e-2)}
    return WHISPER_BUDGETS | {"draft": (3e-2 if "tiny" in model else 2.5e-2, np.inf)}


def check_budget(oracle, model, files, tmp_path, budgets=None):
    budgets = budgets or budgets_of(model)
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
        ("Data2VecAudioForCTC", False, {}),
        ("UniSpeechSatForPreTraining", False, {}),
        ("UniSpeechSatModel", True, {"num_hidden_layers": 1}),
    ],
)
def test_perturbed_weights(oracle, kind, large, options, tmp_path, tuned_kernels):
    # Long enough for WavLM's distances to pass its last bucket.
    clip = np.concatenate([speech(5), *telephone_sounds()[: 5 if "WavLM" in kind else 1]])
    # With a hush in the clip, `fast` would take all three blocks in float32.
    floor = np.random.default_rng(0).normal(0, 0.01, len(clip))
    soundfile.write(audio := tmp_path / "audio.wav", clip + floor, 16000, "FLOAT")
    oracle(
        "save_perturbed", kind, large, options, tmp_path / "model", audio, tmp_path / "expected.npy"
    )
    for precision, (_, budget) in WAV2VEC2_BUDGETS.items():
        with auricle.load(tmp_path / "model", precision=precision) as encoder:
            states = encoder.encode(audio, layers="all"), np.load(tmp_path / "expected.npy")
        worst = max(error(*pair) for pair in zip(*states, strict=True))
        print(f"\n{kind}, large={large}, {precision}: worst layer {worst:.1e}")
        assert worst <= budget and (worst > 1e-5) == (precision == "fast")

"""The accuracy budget: from the audio file to the features, at every layer, on real speech."""

import os

import numpy as np
import pytest

import auricle

from .. import toys
from ..numpy_reference import error

pytestmark = pytest.mark.reference

MODELS = os.environ.get("AURICLE_TEST_MODELS", "openai/whisper-tiny openai/whisper-base").split()
# The median clip's error and the worst clip's.
BUDGETS = {"whisper": {"exact": (1e-4, 1e-4), "fast": (1.5e-3, 5e-3)}}


@pytest.mark.parametrize("model", MODELS)
def test_budget(oracle, model, tmp_path):
    speech = os.path.join(os.environ.get("AURICLE_TEST_AUDIO", "-"), "speech")
    files = [e.path for e in os.scandir(speech)] if os.path.isdir(speech) else [toys.SAMPLE]
    budgets = BUDGETS["whisper"]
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

"""Runs the code of docs/recipes.md against transformers, driven as each project drives it."""

import re

import numpy as np
import pytest

import auricle
from auricle.tools.workloads import speech

from ..support import toys
from ..support.numpy_reference import error

pytestmark = pytest.mark.reference

RECIPES = {}
for block in re.findall(
    r"```python\n(.*?)```", (toys.DATA.parents[1] / "docs/recipes.md").read_text(), re.S
):
    exec(block, {}, RECIPES)

# On a frame's edge and off it, within one window and past it.
LENGTHS = {
    "so_vits_svc": [48000, 50100, 500000],
    "seed_vc": [48000, 480000, 480100, 900160],
    "musetalk": [50100, 500100],
    "whisper_vits_svc": [240000, 260100, 260200, 240100],
    "whisper_at": [160100],
    "mean_of_real_frames": [50100],
    "mean_of_all_frames": [50100],
    "causal": [6500],
}


@pytest.fixture(scope="module")
def tiny():
    return auricle.load("openai/whisper-tiny", device="cpu", precision="exact")


def test_every_recipe_has_lengths():
    assert RECIPES.keys() == LENGTHS.keys()


@pytest.mark.parametrize("name", LENGTHS)
def test_recipe(oracle, tiny, name, tmp_path):
    for length in LENGTHS[name]:
        audio = speech(length / 16000)
        np.save(tmp_path / "audio.npy", audio)
        oracle("save_recipe", name, tmp_path / "audio.npy", tmp_path / "expected.npy")
        ours = np.array(RECIPES[name](tiny, audio))
        assert error(ours, np.load(tmp_path / "expected.npy")) < 1e-4

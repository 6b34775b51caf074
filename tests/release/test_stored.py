"""What users stored with any release still opens. Never regenerate the files that these read."""

import shutil
from importlib import import_module

import numpy as np
import pytest

import auricle
from auricle import modules as nn

from ..support.numpy_reference import error
from ..support.targets import Function
from ..support.toys import random_weights
from . import stored
from .interface import PACKAGES

pytestmark = pytest.mark.parametrize("release", stored.RELEASES, ids=lambda release: release.name)


@pytest.fixture
def root(tmp_path):
    stored.lay_out_inputs(tmp_path)
    return tmp_path


def test_pickles(release, root):
    objects = stored.unpickle(release / "objects.pickle", root)
    audio = root / stored.AUDIO
    expected = auricle.load(root / stored.MODEL, device="cpu", precision="exact").encode(audio)
    np.testing.assert_array_equal(objects["encoder"].encode(audio), expected)
    (vector,) = objects["batch encoder"]({"path": [audio]})["features"]
    assert error(vector, expected.mean(0)) < 1e-3

    fresh = nn.TransformerLayer(8, 2, 16, attention=nn.Attention(8, 2, rotary=nn.Rotary()))
    weights = random_weights({name: p.shape for name, p in fresh.parameters().items()})
    x = np.random.default_rng(0).normal(size=(2, 5, 8))
    results = [
        nn.compile(module, weights, device="cpu")(x) for module in (objects["module"], fresh)
    ]
    np.testing.assert_array_equal(*results)

    def held_by(holder):
        module = Function(lambda x: x + holder.tensor)
        module.holder, values = holder, np.linspace(-1, 1, 8).reshape(2, 2, 2)
        return nn.compile(module, {"holder.parameter": values}, device="cpu")([0])

    fresh = stored.computed_from(nn.Parameter(2, 2, 2))
    np.testing.assert_array_equal(held_by(objects["tensor"]), held_by(fresh))
    public = [getattr(import_module(p), n) for p in PACKAGES for n in import_module(p).__all__]
    assert len(objects["functions"]) > 50 and {*objects["functions"]} <= {*public}

    assert (objects["device"].name, objects["device"].total_memory) == ("cpu", 2)
    assert objects["quantized"].weight.tolist() == [0, 15]
    assert objects["report"].total == 1


@pytest.mark.parametrize("output", stored.JOBS)
def test_a_half_finished_job_resumes(release, root, output):
    shutil.copytree(release / "jobs", root / "jobs")
    for text in (root / "jobs").rglob("*.json*"):
        text.write_bytes(stored.with_root(text.read_bytes(), root))
    report = stored.run_job(root, f"jobs/{output}", **stored.JOBS[output])
    assert (report.skipped, report.embedded, report.failures) == (2, 2, [])

    def features(path):
        if path.is_dir():
            return np.stack([np.load(file) for file in sorted(path.glob("*.npy"))])
        return np.load(path)["features"].astype(np.float32)

    stored.run_job(root, output, **stored.JOBS[output])
    resumed, afresh = features(root / "jobs" / output), features(root / output)
    assert len(resumed) == 4 and error(resumed, afresh) < 1e-3


@pytest.mark.parametrize("output", stored.JOBS)
def test_a_half_finished_job_is_read(release, root, output):
    stored.run_job(root, output, **stored.JOBS[output])
    old, new = auricle.read(release / "jobs" / output), auricle.read(root / output)
    assert list(old) == list(new)[:2] and old.settings["precision"] == "exact"
    for name, features in old.items():
        assert old.shapes[name] == features.shape == new.shapes[name]
        assert error(features.astype(np.float32), new[name].astype(np.float32)) < 1e-3

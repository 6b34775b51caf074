"""Speaker models load from their makers' files, with their makers' front ends, or are refused."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import auricle
from auricle import ModelError
from auricle.weights_tools.formats.checkpoint import TAG
from auricle.weights_tools.formats.inert_yaml import read_yaml

from ..support import speakers, toys
from ..support.families import SPEAKERS
from ..support.hub import Hub
from ..support.numpy_reference import error

CLIP = toys.sound(0.6)
CLASSIFIER = {"projection.weight": np.ones((5, 12), np.float32)}


def vector_of(model):
    with auricle.load(model, device="cpu", precision="exact") as encoder:
        return encoder.encode(CLIP, sample_rate=16000)


@pytest.mark.slow
@pytest.mark.parametrize("name", SPEAKERS)
def test_by_file_as_gguf_and_from_the_hub(name, tmp_path):
    toy, hub = SPEAKERS[name].make(), Hub(tmp_path)
    expected, folder = SPEAKERS[name].run(toy, CLIP)[1], toy.save(hub.files)
    assert error(vector_of(folder / toy.name), expected) < 1e-5
    assert (
        error(vector_of(auricle.convert(folder, tmp_path / "a.gguf", dtype="f32")), expected) < 1e-5
    )
    environment = {"HF_ENDPOINT": hub.address, "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [sys.executable, "-m", "auricle", "convert", "maker/model", "--dtype", "f32"]
    command += ["-o", tmp_path / "b.gguf"]
    subprocess.run(command, env=os.environ | environment | {"HF_HUB_OFFLINE": "0"}, check=True)
    hub.shutdown()
    assert error(vector_of(tmp_path / "b.gguf"), expected) < 1e-5


def test_wespeakers_campplus_gets_its_own_front_end(tmp_path):
    toy = speakers.campplus()
    theirs = replace(toy, name="a.pt", files=speakers.wespeaker_config("CAMPPlus"))
    folder = replace(toy, name="a.pt").save(tmp_path)
    assert error(vector_of(folder), speakers.run_campplus(toy, CLIP)[1]) < 1e-5
    # The cache must notice the file that has been added.
    assert error(vector_of(theirs.save(tmp_path)), speakers.run_campplus(theirs, CLIP)[1]) < 1e-5
    assert error(speakers.run_campplus(theirs, CLIP)[1], speakers.run_campplus(toy, CLIP)[1]) > 1e-3


def test_3d_speakers_file_takes_no_other_models_config(tmp_path):
    toy = speakers.campplus()
    speakers.wespeaker().save(toy.save(tmp_path))
    assert error(vector_of(tmp_path / toy.name), speakers.run_campplus(toy, CLIP)[1]) < 1e-5


def campplus_as(name, files=()):
    return replace(speakers.campplus(), name=name, files=dict(files))


def with_config(**settings):
    return replace(speakers.wespeaker(), files=speakers.wespeaker_config(**settings))


def edited(old, new):
    assert old in speakers.HYPERPARAMS
    return speakers.ecapa(speakers.HYPERPARAMS.replace(old, new, 1))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: replace(speakers.wespeaker(), files={}), "needs WeSpeaker's config.yaml"),
        (lambda: replace(speakers.ecapa(), files={}), "needs SpeechBrain's hyperparams.yaml"),
        (
            lambda: replace(toy := speakers.campplus(), tensors=toy.tensors | CLASSIFIER),
            "needs WeSpeaker's config.yaml",
        ),
        (
            lambda: replace(speakers.ecapa(), tensors=CLASSIFIER),
            "speechbrain model that Auricle does not",
        ),
        (lambda: campplus_as("avg_model.pt"), "needs WeSpeaker's config.yaml"),
        (lambda: campplus_as("a.pt", speakers.wespeaker_config()), "not what this file holds"),
        (
            lambda: campplus_as("a.pt", {"config.yaml": "model: CAMPPlus\nmodel_args: {}"}),
            "no dataset_args",
        ),
        (lambda: speakers.pyannote(dither=1.0), "dither = 1.0"),
        (lambda: speakers.pyannote(fbank_centering_span=3.0), "fbank_centering_span"),
        (lambda: speakers.pyannote(window_type="blackman"), "window must be one of"),
        (lambda: speakers.pyannote(num_mel_bins=80), "projection.first.weight has shape"),
        (lambda: with_config(model="SimAM_ResNet34_ASP"), "SimAM"),
        (lambda: with_config(model_args={"pooling_func": "TAP"}), "pooling_func = 'TAP'"),
        (lambda: with_config(frontend="s3prl"), "frontend = 's3prl'"),
        (lambda: with_config(cmvn_args={"norm_var": True}), "norm_var = True"),
        (lambda: with_config(fbank_args=[1]), "which is not a mapping"),
        (lambda: edited("    std_norm: False\n", ""), "std_norm = True"),
        (lambda: edited("n_mels: !ref", "deltas: True\n    n_mels: !ref"), "deltas = True"),
        (lambda: edited("lin_n", "activation: !name:torch.nn.LeakyReLU\n    lin_n"), "LeakyReLU"),
        (lambda: edited("lin_n", "groups: [1, 2, 2, 1]\n    lin_n"), "groups"),
        (lambda: edited("features.Fbank", "features.MFCC"), "compute_features = .*MFCC"),
        (lambda: edited("n_mels: 24", "n_mels: !ref <a> * 2"), "mels must be a positive integer"),
        (lambda: edited("n_mels: 24", "n_mels: [24"), "hyperparams.yaml: is not valid YAML"),
    ],
)
def test_what_would_change_the_numbers_is_refused(make, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        auricle.load(make().save(tmp_path))


def test_yaml_stays_data(tmp_path):
    text = f"""
    a: !!python/object/apply:os.mkdir [{tmp_path}/made]
    b: &b !new:os.system {{x: 1.5, y: !ref <c>}}
    c: [true, null]
    d: {{<<: *b, x: 2}}
    """
    read = read_yaml(text.encode())
    assert read["d"] == {TAG: "!new:os.system", "x": 2, "y": [True, None]}
    assert not (tmp_path / "made").exists()
    doubling = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
    for endless in (f"a0: &a0 1\n{doubling}", "a: !ref <a>", "a: &a [*a]"):
        with pytest.raises(ValueError):
            read_yaml(endless.encode())


@pytest.mark.parametrize("value", ["!!bool maybe", '!!int ""', '!!float ""', "!!int x"])
def test_a_value_that_does_not_suit_its_yaml_tag_is_a_value_error(value):
    with pytest.raises(ValueError):
        read_yaml(f"a: {value}".encode())

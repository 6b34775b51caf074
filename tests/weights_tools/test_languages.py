"""MMS's language adapters."""

import json
import pickle
import shutil

import numpy as np
import pytest
import soundfile
from safetensors.numpy import save_file

import auricle
from auricle import CorpusError, ModelError

from ..support import checkpoint_files, families, toys
from ..support import numpy_reference as ref
from ..support.families import LANGUAGES
from ..support.numpy_reference import error

CLIP, EXACT = toys.sound(0.6), {"device": "cpu", "precision": "exact"}


@pytest.fixture
def mms(tmp_path, cache):
    return families.mms().save(tmp_path / "mms")


def logits(language):
    toy = families.mms()
    toy.tensors |= families.language(language)
    return ref.Weights(toy.tensors, "lm_head.").linear(families.waveform_states(toy, CLIP)[-1])


def assert_speaks(encoder, language):
    assert error(encoder.encode(CLIP, sample_rate=16000, head=True), logits(language)) < 1e-5
    assert encoder.labels == tuple(LANGUAGES[language])


def test_every_language_shares_one_converted_model(mms, cache):
    assert_speaks(auricle.load(mms, **EXACT), "eng")
    for language in LANGUAGES:
        assert_speaks(auricle.load(mms, adapter=language, **EXACT), language)
    assert len(list(cache.rglob("*.gguf"))) == 1


def test_an_adapter_saved_by_pytorch(mms):
    (mms / "adapter.fra.safetensors").unlink()
    checkpoint_files.write_torch(mms / "adapter.fra.bin", families.language("fra"))
    assert_speaks(auricle.load(mms, adapter="fra", **EXACT), "fra")


def test_a_converted_file_is_enough(mms, cli, tmp_path):
    file = tmp_path / "fra.gguf"
    assert cli("convert", mms, "--adapter", "fra", "-o", file, "--dtype", "f32")[0] == 0
    shutil.rmtree(mms)
    for adapter in (None, "fra"):
        assert_speaks(auricle.load(file, adapter=adapter, **EXACT), "fra")
    assert json.loads(cli("info", file, "--json")[1])["origin"]["adapter"] == "fra"
    with pytest.raises(ModelError, match=r"has no adapter\.eng"):
        auricle.load(file, adapter="eng")


def test_a_pickle_keeps_its_language_and_notices_a_change(mms):
    stored = pickle.dumps(auricle.load(mms, adapter="fra", **EXACT))
    assert_speaks(pickle.loads(stored), "fra")
    changed = {name: x + 1 for name, x in families.language("fra").items()}
    save_file(changed, mms / "changed")
    (mms / "changed").replace(mms / "adapter.fra.safetensors")
    with pytest.raises(ModelError, match="other weights"):
        pickle.loads(stored)


def test_a_job_keeps_to_its_language(mms, cli, tmp_path):
    soundfile.write(audio := tmp_path / "a.wav", CLIP, 16000, "FLOAT")
    flags = ["-m", mms, "-o", tmp_path / "out", "--precision", "exact", "--head"]
    assert cli("embed", audio, *flags, "--adapter", "fra")[0] == 0
    assert error(auricle.read(tmp_path / "out")["a"], logits("fra")) < 1e-5
    for other in (None, "eng"):
        with pytest.raises(CorpusError, match=f"adapter='fra', not {other!r}"):
            auricle.embed(audio, tmp_path / "out", model=mms, adapter=other, head=True, **EXACT)
    batch = auricle.BatchEncoder(mms, adapter="fra", head=True, **EXACT)({"path": [str(audio)]})
    assert error(batch["features"][0], logits("fra")) < 1e-5


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: {n: v for n, v in x.items() if "layers.1" not in n}, r"adapters\.1"),
        (lambda x: {n: v for n, v in x.items() if "lm_head" not in n}, "no lm_head"),
        (lambda x: {n: v * np.nan for n, v in x.items()}, "NaN"),
        (lambda x: {n: v[:3] if "linear_1" in n else v for n, v in x.items()}, "shape"),
    ],
)
def test_a_bad_adapter_is_named(mms, change, message):
    save_file(change(families.language("fra")), mms / "adapter.fra.safetensors")
    with pytest.raises(ModelError, match=rf"adapter\.fra\.safetensors: .*{message}"):
        auricle.load(mms, adapter="fra")


def test_a_language_that_is_not_there(mms, toy):
    with pytest.raises(ModelError, match=r"no adapter\.fr\.safetensors.*eng, fra"):
        auricle.load(mms, adapter="fr")
    with pytest.raises(ModelError, match="has no language adapters"):
        auricle.load(toy.path, adapter="fra")
    with pytest.raises(ValueError, match="a language's code"):
        auricle.load(mms, adapter="../fra")


def test_one_languages_vocabulary_labels_no_other(mms):
    (mms / "vocab.json").write_text(json.dumps(json.loads((mms / "vocab.json").read_text())["eng"]))
    assert auricle.load(mms, **EXACT).labels == tuple(LANGUAGES["eng"])
    assert auricle.load(mms, adapter="fra", **EXACT).labels is None


def test_added_tokens_fill_only_the_classes_that_a_language_leaves(mms):
    vocabulary = json.loads((mms / "vocab.json").read_text())
    labels = auricle.load(mms, adapter="fra").labels
    del vocabulary["fra"][labels[-1]]
    (mms / "vocab.json").write_text(json.dumps(vocabulary))
    (mms / "added_tokens.json").write_text(json.dumps({"ñ": len(labels) - 1, "ß": 1}))
    assert list(auricle.load(mms, adapter="fra").labels) == [*labels[:-1], "ñ"]

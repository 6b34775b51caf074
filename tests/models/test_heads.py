"""Compares task heads with NumPy. tests/reference compares them with transformers."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import auricle
from auricle import AudioError, AuricleWarning, CorpusError, ModelError
from auricle.weights_tools import importing
from auricle.weights_tools.name_maps.heads import FoundHead

from ..support import heads, toys
from ..support import numpy_reference as ref
from ..support.heads import LABELS, with_head
from ..support.numpy_reference import error
from ..support.targets import every_target

RATE = {"sample_rate": 16000}
HEAD = {"head": True, **RATE}
SOUND = toys.sound(2.5)


def load(path):
    return auricle.load(path, device="cpu", precision="exact")


def by_hand(toy, kind, encoder, clip, **options):
    """Applies the head in NumPy to the encoder's frames, which other tests check."""
    states = encoder.encode(clip, layers="all", final_norm=False, **RATE, **options)
    return heads.apply(toy, kind, states, encoder.encode(clip, **RATE, **options))


@pytest.fixture(scope="module")
def headed(tmp_path_factory):
    def make(kind, weighted=False, made={}):  # noqa: B006
        if (kind, weighted) not in made:
            toy = with_head(toys.wav2vec2("wavlm", large=True), kind, weighted)
            made[kind, weighted] = toy, load(toy.save(tmp_path_factory.mktemp("head")))
        return made[kind, weighted]

    return make


@every_target
@pytest.mark.parametrize(
    ("kind", "weighted"),
    [("ctc", False), ("clips", True), ("tanh", False), ("x-vector", True), ("projection", False)],
)
def test_each_head_on_clips_that_share_a_run(target, kind, weighted, tmp_path):
    plain = toys.wav2vec2()
    toy, clips = with_head(plain, kind, weighted), [toys.sound(0.7), toys.sound(0.2, seed=1)]
    with target.load(toy.save(tmp_path)) as encoder:
        for clip, result in zip(clips, encoder.encode_many(clips, **HEAD), strict=True):
            states = ref.wav2vec2(plain.tensors, plain.config, clip)
            assert error(result, heads.apply(toy, kind, states, states[-1])) < 3 * target.tolerance


@pytest.mark.parametrize("kind", heads.KINDS)
def test_the_file_alone_is_enough_and_batching_changes_no_bit(kind, tmp_path, tuned_kernels):
    toy = with_head(toys.wav2vec2("hubert", large=True), kind, kind in ("frames", "x-vector"))
    toy.save(tmp_path / "source")
    (toy.path / "vocab.json").write_text(json.dumps({"calm": 0, "=1+1": 1, "extra": 3}))
    (toy.path / "added_tokens.json").write_text(json.dumps({"怒り": 2}))
    exact = load(auricle.convert(toy.path, tmp_path / "a.gguf", dtype="f32"))
    assert error(exact.encode(SOUND, **HEAD), by_hand(toy, kind, exact, SOUND)) < 1e-5
    assert exact.labels == (None if kind in ("x-vector", "projection") else tuple(LABELS))
    fast, clips = auricle.load(tmp_path / "a.gguf", device="cpu"), [SOUND, SOUND[:5000]]
    for clip, together in zip(clips, fast.encode_many(clips, **HEAD), strict=True):
        np.testing.assert_array_equal(together, fast.encode(clip, **HEAD))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["frames", "clips", "tanh", "x-vector"])
@given(
    length=st.integers(2400, len(SOUND)),
    windows=st.sampled_from([{}, {"overlap": 0.1}, {"lookahead": 0.1}, {"hop": 0.06}]),
)
def test_on_long_audio_a_head_takes_all_the_frames(headed, kind, length, windows):
    toy, encoder = headed(kind, kind != "tanh")
    options = {"window": 0.5, **windows}
    expected = by_hand(toy, kind, encoder, SOUND[:length], **options)
    assert error(encoder.encode(SOUND[:length], **HEAD, **options), expected) < 2e-5


@pytest.mark.parametrize("weighted", [False, True])
def test_whispers_classifier_pools_the_padding_too(weighted, tmp_path):
    toy = with_head(plain := toys.whisper(), "clips", weighted)
    encoder, states = load(toy.save(tmp_path)), plain.states(SOUND[:9000])
    assert (
        error(encoder.encode(SOUND[:9000], **HEAD), heads.apply(toy, "clips", states, states[-1]))
        < 1e-5
    )
    for options in ({"padding": "sketch"}, {"spans": [(0, 1)]}):
        with pytest.raises(ValueError, match="this head"):
            encoder.encode(SOUND, **HEAD, **options)


def test_a_projection_takes_any_layers_and_frames_can_be_pooled_or_streamed(headed):
    toy, encoder = headed("projection")
    states = encoder.encode(SOUND, layers=[0, 1], **RATE)
    expected = heads.apply(toy, "projection", None, states)
    assert error(encoder.encode(SOUND, layers=[0, 1], **HEAD), expected) < 1e-5
    assert error(encoder.encode(SOUND, layers=1, pool="mean", **HEAD), expected[1].mean(0)) < 1e-5
    assert error(np.concatenate(list(encoder.stream(SOUND, layers=1, **HEAD))), expected[1]) < 1e-5


@pytest.mark.parametrize("kind", ["clips", "tanh"])
def test_a_classifier_on_spans(headed, kind):
    toy, encoder = headed(kind)
    frames = encoder.encode(SOUND, **RATE)
    expected = [heads.apply(toy, kind, None, frames[part]) for part in (slice(50, 75), slice(10))]
    assert (
        error(encoder.encode(SOUND, spans=[(1, 1.5), (0, 0.2)], **HEAD), np.stack(expected)) < 1e-5
    )


def test_options_that_a_head_leaves_no_room_for(headed):
    _, encoder = headed("x-vector", True)
    for options in ({"layers": 1}, {"final_norm": False}, {"pool": "mean"}, {"spans": [(0, 1)]}):
        with pytest.raises(ValueError, match="this head"):
            encoder.encode(SOUND, **HEAD, **options)
    with pytest.raises(ValueError, match="no frames to stream"):
        encoder.stream(SOUND, **HEAD)
    with pytest.raises(AudioError, match="6 frames are too few for the head, which takes 7"):
        encoder.encode(SOUND[:2000], **HEAD)


def changed(kind, tensors=(), without=(), **config):
    toy = with_head(toys.wav2vec2(), kind)
    toy.config |= config
    toy.tensors = {n: t for n, t in (toy.tensors | dict(tensors)).items() if n not in without}
    return toy


def wrapped(toy):
    inner = {f"backbone.{name}": tensor for name, tensor in toy.tensors.items()}
    toy.tensors = inner | {"classifier.weight": np.ones((2, 32), "f4")}
    return toy


@pytest.mark.parametrize(
    ("toy", "held"),
    [
        (toys.wav2vec2(), "holds nothing"),
        (toys.whisper(), "holds decoder, which Auricle cannot run"),
        (changed("frames", architectures=["MyClassifier"]), r"holds classifier \(of MyClassifier"),
        (changed("clips", architectures=["MyMaxPool"]), "classifier, projector"),
        (wrapped(changed("ctc")), "a wrapper's classifier, lm_head"),
        (changed("tanh", architectures=None), r"classifier\.dense, classifier\.out_proj"),
        (changed("tanh", pooling_mode="max"), "pooling_mode = 'max'"),
        (changed("ctc", {"lstm.weight": np.ones(2, "f4")}), "lm_head, lstm"),
        (changed("ctc", {"lm_head.weight": np.ones((3, 9), "f4")}), r"has shape \(3, 9\)"),
        (changed("ctc", {"lm_head.bias": np.full(3, np.nan, "f4")}), "NaN"),
        (changed("clips", without=["projector.bias"]), "lacks 'projector.bias'"),
        (changed("clips", use_weighted_layer_sum=True), "lacks 'layer_weights'"),
        (changed("x-vector", tdnn_kernel=[3]), "do not fit tdnn_kernel"),
    ],
)
def test_without_a_head_that_we_know_the_encoder_still_serves(toy, held, tmp_path):
    encoder = load(auricle.convert(toy.save(tmp_path / "source"), tmp_path / "a.gguf"))
    assert encoder.labels is None and encoder.encode(SOUND, **RATE).shape[1] == 32
    with pytest.raises(ModelError, match=f"head=True needs a task head.*{held}"):
        encoder.encode(SOUND, **HEAD)


def test_a_head_in_a_weights_file_of_its_own(tmp_path):
    toy = with_head(toys.wav2vec2(), "clips")
    expected = load(toy.save(tmp_path / "whole")).encode(SOUND, **HEAD)
    (toy.save(tmp_path / "parts") / "model.safetensors").unlink()
    shards = {name: "body" if name.startswith("body") else "head" for name in toy.tensors}
    for shard in ("body", "head"):
        save_file({n: t for n, t in toy.tensors.items() if shards[n] == shard}, toy.path / shard)
    (toy.path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    np.testing.assert_array_equal(load(toy.path).encode(SOUND, **HEAD), expected)
    (toy.path / "head").unlink()
    with pytest.raises(ModelError, match=r"head=True needs a task head.*lacks"):
        load(auricle.convert(toy.path, tmp_path / "a.gguf")).encode(SOUND, **HEAD)


@pytest.mark.parametrize(
    ("settings", "is_normed"),
    [
        ({"transformers_version": "4.44.0"}, True),
        ({"transformers_version": "5.2.0.dev0"}, True),
        ({"transformers_version": "5.15.1"}, True),
        ({"transformers_version": "5.16.0"}, False),
        ({"transformers_version": "5.27.1", "tie_last_hidden_states": True}, True),
        ({"transformers_version": None, "tie_last_hidden_states": False}, False),
        ({"transformers_version": "5.16.0.dev0"}, None),
        ({"transformers_version": None}, None),
    ],
    ids=str,
)
def test_a_weighted_sum_is_that_of_the_version_that_saved_it(tmp_path, settings, is_normed):
    toy = with_head(toys.wav2vec2(large=True), "clips", weighted=True)
    toy.tensors["loss.class_weights"] = np.ones(3, "f4")
    toy.config |= settings
    encoder = load(toy.save(tmp_path))
    states = encoder.encode(SOUND, layers="all", final_norm=None if is_normed else False, **RATE)
    if is_normed is None:
        with pytest.raises(ModelError, match=r"tie_last_hidden_states.*before 5\.16"):
            encoder.encode(SOUND, **HEAD)
    else:
        assert error(encoder.encode(SOUND, **HEAD), heads.apply(toy, "clips", states, 0)) < 1e-5


def test_a_table_of_logits_and_info(headed, tmp_path, cli):
    toy, encoder = headed("clips")
    soundfile.write(tmp_path / "a.wav", SOUND, 16000)
    (tmp_path / "m.csv").write_text("path,start,end,label\na.wav,0,1,x\na.wav,1,2,y\n")
    for name, flags in {"alone": [], "heard": ["--in-context"]}.items():
        output = tmp_path / f"{name}.jsonl"
        assert (
            cli("embed", tmp_path / "m.csv", "-o", output, "-m", toy.path, "--head", *flags)[0] == 0
        )
        rows = list(map(json.loads, output.read_text().splitlines()))
        assert [row["top_label"] for row in rows] == [
            LABELS[np.argmax(r["features"])] for r in rows
        ]
        assert [row["label"] for row in rows] == ["x", "y"]
    with pytest.raises(ValueError, match="a table needs one vector"):
        auricle.embed(tmp_path / "a.wav", tmp_path / "t.npz", model=headed("ctc")[1], head=True)
    batch = auricle.BatchEncoder(toy.path, head=True)({"path": [tmp_path / "a.wav"] * 2})
    assert batch["features"].shape == (2, 3)
    assert error(batch["features"][0], encoder.encode(tmp_path / "a.wav", head=True)) < 1e-2

    shown = cli("info", toy.path)[1]
    assert "clip classifier" in shown and ", ".join(LABELS) in shown
    assert json.loads(cli("info", toy.path, "--json")[1])["labels"] == LABELS


def test_what_was_stored_before_heads_still_serves(tmp_path, cache, monkeypatch):
    toy = with_head(toys.wav2vec2(), "ctc")

    def job(**options):
        return auricle.embed(toys.SAMPLE, tmp_path / "out", model=toy.path, end=1, **options)

    with monkeypatch.context() as patch:
        patch.setattr(importing, "find_head", lambda *_: FoundHead())
        patch.setattr(importing, "UNUSED_KEY", "other")
        patch.setattr("auricle.weights_tools.name_maps.wav2vec2.Wav2Vec2Names.revision", 1)
        old = auricle.convert(toy.save(tmp_path / "source"), tmp_path / "old.gguf")
        assert job().embedded == 1
        pickled = pickle.dumps(load(toy.path))
    with pytest.raises(ModelError, match="did not keep heads"):
        load(old).encode(SOUND, **HEAD)
    assert job().skipped == 1 and pickle.loads(pickled).encode(SOUND, **HEAD).shape == (124, 3)
    with pytest.raises(CorpusError, match="head=False, not True"):
        job(head=True)

    pickled = pickle.dumps(load(toy.path))
    toy.tensors["lm_head.bias"] += 1
    toy.save(toy.path)
    with pytest.raises(ModelError, match="has other weights"):
        pickle.loads(pickled)


@pytest.mark.parametrize("kinds", [("ctc", "clips"), ("x-vector", "clips"), ("ctc", "frames")])
def test_a_lora_adapters_head_replaces_the_base_models_head(tmp_path, kinds):
    base, wanted = (with_head(toys.wav2vec2(), kind) for kind in kinds)
    base.save(tmp_path / "base")
    own = {f"base_model.model.{n}": t for n, t in wanted.tensors.items() if "body" not in n}
    (folder := Path(tmp_path / "adapter")).mkdir()
    save_file(own, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "base_model_name_or_path": str(base.path)}
    task = "AudioFrame" if "frames" in kinds else "Sequence"
    config["auto_mapping"] = {"base_model_class": f"Wav2Vec2For{task}Classification"}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    with pytest.warns(AuricleWarning, match="adapts nothing in the encoder"):
        adapted = load(folder)
    expected = load(wanted.save(tmp_path / "wanted")).encode(SOUND, **HEAD)
    np.testing.assert_array_equal(adapted.encode(SOUND, **HEAD), expected)
    assert adapted.labels is None


@pytest.mark.parametrize("large", [False, True])
def test_normalize_overrides_the_checkpoint(large, tmp_path, encoder):
    toy, clip = toys.wav2vec2(large=large), SOUND[:9000] + 0.1
    loaded = load(toy.save(tmp_path))
    for normalize, fed in {True: (clip - clip.mean()) / clip.std(), False: clip}.items():
        expected = ref.wav2vec2(toy.tensors, toy.config, fed)[-1]
        assert error(loaded.encode(clip, normalize=normalize, **RATE), expected) < 1e-5
    with pytest.raises(ValueError, match="normalize does not apply"):
        encoder.encode(clip, normalize=False, **RATE)

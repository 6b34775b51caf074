"""LoRA adapters from PEFT: every tensor for the encoder or its head is either used or refused."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import auricle
from auricle import AuricleWarning, ModelError

from ..support import checkpoint_files as write
from ..support import families, heads, toys
from ..support.numpy_reference import error

CLIP = toys.sound(0.3) / 9
LAYER = "model.encoder.layers.1.fc1"
QUERY = "body.encoder.layers.0.attention.q_proj"


def features(model, **options):
    with auricle.load(model, device="cpu", precision="exact", threads=1) as encoder:
        return encoder.encode(CLIP, sample_rate=16000, **options)


def adapter(folder, base, tensors, **config):
    folder.mkdir(exist_ok=True)
    if tensors:
        saved = {f"base_model.model.{name}": x for name, x in tensors.items()}
        save_file(saved, folder / "adapter_model.safetensors")
    plain = {"peft_type": "LORA", "lora_alpha": 6, "base_model_name_or_path": str(base.path)}
    (folder / "adapter_config.json").write_text(json.dumps(plain | config))
    return folder


def factors_for(weight):
    """Returns factors of rank 2, and the weight with them merged."""
    shapes = {"down": (2, *weight.shape[1:]), "up": (len(weight), 2, *[1] * (weight.ndim - 2))}
    down, up = toys.random_weights(shapes, seed=3).values()
    return down, up, weight + 3 * np.tensordot(up.reshape(-1, 2), down, 1)


def with_tensors(toy, tensors, folder):
    return toys.Toy(toy.config, toy.tensors | tensors, preprocessor=toy.preprocessor).save(folder)


@pytest.mark.parametrize("layer", [LAYER, "model.encoder.conv2"])
def test_dora(toy, tmp_path, layer):
    down, up, moved = factors_for(toy.tensors[f"{layer}.weight"])
    lengths = np.linspace(0.5, 2, len(moved), dtype="f4")
    rows = moved.reshape(len(moved), -1)
    merged = (rows * (lengths / np.linalg.norm(rows, axis=1))[:, None]).reshape(moved.shape)
    parts = {"lora_A.weight": down, "lora_B.weight": up, "lora_magnitude_vector": lengths}
    tensors = {f"{layer}.{part}": x for part, x in parts.items()}
    expected = features(with_tensors(toy, {f"{layer}.weight": merged}, tmp_path / "merged"))
    assert error(features(adapter(tmp_path / "a", toy, tensors, use_dora=True)), expected) < 1e-5
    with pytest.raises(ModelError, match=r"lora_magnitude_vector .* not plain LoRA"):
        features(adapter(tmp_path / "b", toy, tensors))


def whole_state(toy, name="default"):
    """Mimics `PeftModel.state_dict()`, with LoRA on one layer and another layer fully trained."""
    state, (down, up, merged) = dict(toy.tensors), factors_for(toy.tensors[f"{LAYER}.weight"])
    state |= {f"{LAYER}.lora_A.{name}.weight": down, f"{LAYER}.lora_B.{name}.weight": up}
    changed, conv = {f"{LAYER}.weight": merged}, "model.encoder.conv1"
    for part in ("weight", "bias"):
        state[f"{LAYER}.base_layer.{part}"] = state.pop(f"{LAYER}.{part}")
        state[f"{conv}.original_module.{part}"] = original = state.pop(f"{conv}.{part}")
        state[f"{conv}.modules_to_save.{name}.{part}"] = changed[f"{conv}.{part}"] = original * 2
    return {f"base_model.model.{name}": x for name, x in state.items()}, changed


@pytest.mark.parametrize("has_config", [True, False])
@pytest.mark.parametrize("file", ["pytorch_model.bin", "adapter_model.bin", "last.ckpt"])
def test_a_whole_state_dict(toy, tmp_path, file, has_config):
    (state, changed), folder = whole_state(toy), adapter(tmp_path / "a", toy, None)
    prefix = "net." if file == "last.ckpt" else ""
    write.write_torch(folder / file, {prefix + name: x for name, x in state.items()})
    if has_config:
        (folder / "config.json").write_text(json.dumps(toy.config))
    expected = features(with_tensors(toy, changed, tmp_path / "merged"))
    for source in (folder, folder / file):
        assert error(features(source), expected) < 1e-5


def test_a_whole_state_dict_in_doubt_is_refused(toy, tmp_path):
    state = whole_state(toy)[0]
    folder = toys.Toy(toy.config, state).save(tmp_path)
    with pytest.raises(ModelError, match=r"adapter_config\.json.*merge_and_unload"):
        features(folder)
    toys.Toy(toy.config, state | whole_state(toy, "other")[0]).save(adapter(folder, toy, None))
    with pytest.raises(ModelError, match=r"several LoRA adapters \(default, other\)"):
        features(folder)


@pytest.fixture(
    scope="module", params=["whisper", "qwen2-audio", "wavlm", "mms", "w2v-bert, halved"]
)
def base(request, tmp_path_factory):
    toy = families.FAMILIES[request.param].make()
    toy.save(tmp_path_factory.mktemp("base"))
    return toy


@pytest.mark.slow
@given(choice=st.data(), wrapper=st.sampled_from(["", "backbone."]))
def test_any_tensor_of_the_encoder_that_an_adapter_brings_is_used(
    base, tmp_path_factory, choice, wrapper
):
    others = ("decoder", "language_model", "lm_head", "multi_modal", "masked_spec")
    own = [name for name in base.tensors if not any(word in name for word in others)]
    name, folder = choice.draw(st.sampled_from(own)), tmp_path_factory.mktemp("adapter")
    changed = {name: base.tensors[name] * 1.5}
    adapter(folder / "a", base, {wrapper + name: changed[name]})
    expected = features(with_tensors(base, changed, folder / "merged"))
    np.testing.assert_array_equal(features(folder / "a"), expected)


def test_a_length_adapter_that_the_base_lacks(tmp_path):
    base, tuned = families.wav2vec2_bert(), families.wav2vec2_bert(adapter=True)
    base.save(tmp_path / "base")
    own = {f"wav2vec2_bert.{n}": x for n, x in tuned.tensors.items() if n.startswith("adapter.")}
    with pytest.raises(ModelError, match=r"brings wav2vec2_bert\.adapter\..*add_adapter"):
        features(folder := adapter(tmp_path / "a", base, own))
    (folder / "config.json").write_text(json.dumps(tuned.config))
    np.testing.assert_array_equal(features(folder), features(tuned.save(tmp_path / "tuned")))


@pytest.mark.parametrize("name", ["model.encoder.layers.9.fc1.weight", "encoder.pooler.weight"])
def test_a_tensor_that_the_encoder_has_no_place_for_is_refused(toy, tmp_path, name):
    with pytest.raises(ModelError, match=f"brings {name}"):
        features(adapter(tmp_path, toy, {name: np.ones((2, 2), "f4")}))


def test_a_heads_tensor_is_not_taken_for_the_encoders_of_that_name(toy, tmp_path):
    adapter(tmp_path, toy, {"classifier.layer_norm.weight": np.full(32, 9, "f4")})
    with pytest.warns(AuricleWarning, match="adapts nothing in the encoder"):
        np.testing.assert_array_equal(features(tmp_path), features(toy.path))
    with pytest.raises(ModelError, match=r"holds classifier\.layer_norm"):
        features(tmp_path, head=True)


@pytest.mark.filterwarnings("ignore:.*adapts nothing in the encoder")
def test_factors_on_one_layer_of_a_head_beside_another_that_is_trained_whole(tmp_path):
    base = heads.with_head(toys.wav2vec2(), "clips")
    base.save(tmp_path / "base")
    down, up, merged = factors_for(base.tensors["projector.weight"])
    whole = toys.random_weights({"classifier.weight": (5, 9), "classifier.bias": (5,)})
    factors = {"projector.lora_A.weight": down, "projector.lora_B.weight": up}
    expected = features(
        with_tensors(base, whole | {"projector.weight": merged}, tmp_path / "b"), head=True
    )
    assert (
        error(features(adapter(tmp_path / "a", base, whole | factors), head=True), expected) < 1e-5
    )


def test_an_adapters_own_preprocessor_comes_before_its_bases(tmp_path):
    (base := toys.wav2vec2()).save(tmp_path / "base")
    name = "encoder.layer_norm.bias"
    folder = adapter(tmp_path / "a", base, {name: base.tensors[name]})
    np.testing.assert_array_equal(features(folder), features(base.path))
    (folder / "preprocessor_config.json").write_text('{"do_normalize": true}')
    np.testing.assert_array_equal(features(folder), features(base.path, normalize=True))


@pytest.mark.parametrize(
    ("module", "layer", "copy"),
    [
        ("lm_head", "", "modules_to_save"),
        ("body.feature_projection", "projection.", "modules_to_save"),
        ("body.feature_projection", "projection.", "modules_to_save.default"),
    ],
)
def test_all_biases_beside_a_module_that_is_trained_whole(tmp_path, module, layer, copy):
    """With bias="all", PEFT saves such a module's bias under three names."""
    (base := heads.with_head(toys.wav2vec2(), "ctc")).save(tmp_path / "base")
    weight, bias = (f"{module}.{layer}{part}" for part in ("weight", "bias"))
    trained = {name: base.tensors[name] + 1 for name in (weight, bias)}
    spare = {
        f"{module}.original_module.{layer}bias": base.tensors[bias],
        f"{module}.{copy}.{layer}bias": trained[bias],
    }
    down, up, _ = factors_for(base.tensors[f"{QUERY}.weight"])
    factors = {f"{QUERY}.lora_A.weight": down, f"{QUERY}.lora_B.weight": up}
    expected = features(adapter(tmp_path / "a", base, trained | factors), head=True)
    folder = adapter(tmp_path / "b", base, trained | factors | spare, bias="all")
    np.testing.assert_array_equal(features(folder, head=True), expected)


def test_the_adapter_file_that_is_named_is_the_one_that_is_read(toy, tmp_path):
    name = f"{LAYER}.weight"
    best = adapter(tmp_path / "best", toy, {name: toy.tensors[name] * 2})
    last = adapter(tmp_path / "last", toy, {name: toy.tensors[name] * 3})
    expected = features(best)
    named = (best / "adapter_model.safetensors").rename(last / "adapter_model.best.safetensors")
    np.testing.assert_array_equal(features(named), expected)


def test_an_adapters_file_finds_the_base_that_its_folder_finds(tmp_path):
    (toy := toys.whisper()).save(tmp_path / "models/base")
    (tmp_path / "run").mkdir()
    folder = tmp_path / "run/checkpoint-5"
    write.write_adapter(folder, toy, base_model_name_or_path="./models/base")
    np.testing.assert_array_equal(features(folder / "adapter_model.safetensors"), features(folder))


def test_an_anchored_alpha_pattern_ignores_a_training_loops_wrapper(toy, tmp_path):
    state, changed = whole_state(toy)
    folder = adapter(tmp_path / "a", toy, None, lora_alpha=1, alpha_pattern={f"^{LAYER}": 6})
    write.write_torch(folder / "last.ckpt", {f"net.{name}": x for name, x in state.items()})
    expected = features(with_tensors(toy, changed, tmp_path / "merged"))
    assert error(features(folder), expected) < 1e-5


def test_a_ctc_head_ignores_use_weighted_layer_sum_under_an_adapter_too(tmp_path):
    base = heads.with_head(toys.wav2vec2(), "ctc")
    base.config["use_weighted_layer_sum"] = True
    base.save(tmp_path / "base")
    folder = adapter(tmp_path / "a", base, {f"{QUERY}.bias": base.tensors[f"{QUERY}.bias"]})
    np.testing.assert_array_equal(features(folder, head=True), features(base.path, head=True))

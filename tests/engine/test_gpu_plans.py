"""Tests the plans that CUDA and Metal would get, on a CPU that simulates each device."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auricle import DeviceError
from auricle import engine as ops
from auricle.encoding.encoder import loaded_model
from auricle.engine.binding import ggml
from auricle.engine.compiled import CompiledModule
from auricle.engine.ggml_ops import attention
from auricle.engine.passes import turns
from auricle.engine.runtime import session
from auricle.engine.runtime.slots import Slots
from auricle.tools.workloads import read_samples, telephone_sounds

from ..support import families, toys
from ..support import numpy_reference as ref
from ..support.numpy_reference import error
from ..support.resources import load_from_hub
from ..support.targets import Function, Target, every_stock_target

EVERY_LAYER = {"layers": "all", "sample_rate": 16000}
CLIPS = [toys.sound(seconds, seed=seed) for seed, seconds in enumerate((0.9, 0.86, 0.8, 0.3, 0.88))]


def simulated(device, precision="fast"):
    return Target("cpu", precision, f"as-{device}", 3e-3)


def computed(holder):
    """Collects the ggml nodes of a runner's or a compiled module's plans, by op name."""
    found = {}
    for plan in holder._session._plans.values():
        for index in range(ggml.ggml_graph_n_nodes(plan.graph)):
            value = ggml.ggml_graph_node(plan.graph, index)
            found.setdefault(ggml.ggml_op_desc(value).decode(), []).append(value.contents)
    return found


@pytest.mark.parametrize("device", ["cuda", "metal"])
@pytest.mark.parametrize(
    ("model", "median", "worst"),
    [("openai/whisper-tiny", 1.5e-3, 5e-3), ("facebook/wav2vec2-base-960h", 3e-3, 1e-2)],
)
@pytest.mark.slow
def test_a_devices_rounding_with_trained_weights(device, model, median, worst, recordings):
    files = sorted((recordings / "speech").iterdir())[::5]
    clips = [read_samples(file, end=2) for file in files] + [telephone_sounds()[-1][:32000]]
    options = EVERY_LAYER | ({"padding": 4} if "whisper" in model else {})
    with load_from_hub(model, device="cpu", precision="exact") as exact:
        expected = list(exact.encode_many(clips, **options))
    with simulated(device).load(model) as encoder:
        pairs = zip(encoder.encode_many(clips, **options), expected, strict=True)
        errors = [list(map(error, *pair)) for pair in pairs]
    assert 1e-4 < np.median(errors, 0).max() <= median and np.max(errors) <= worst


@pytest.mark.parametrize(
    ("device", "precision", "is_fused"),
    [
        ("cuda", "fast", False),
        ("cuda", "draft", True),
        ("metal", "fast", True),
        ("metal", "draft", True),
        ("metal", "exact", False),
    ],
)
def test_which_attention_a_device_takes(device, precision, is_fused):
    load_from_hub("openai/whisper-tiny").close()
    with simulated(device, precision).load("openai/whisper-tiny") as encoder:
        encoder.encode(CLIPS[0], sample_rate=16000, padding=0, layers=1)
        assert ("FLASH_ATTN_EXT" in computed(loaded_model(encoder).runner)) == is_fused


@pytest.mark.parametrize("name", families.FAMILIES)
def test_cuda_gets_no_softmax_that_races_and_no_narrow_gather(name, tmp_path):
    with simulated("cuda").load(families.FAMILIES[name].make().save(tmp_path)) as encoder:
        # Enough frames that a row of scores is wider than a warp.
        seconds = max(1.9, 40 / encoder.frame_rate)
        list(encoder.encode_many(map(toys.sound, (seconds, seconds - 0.1)), sample_rate=16000))
        found = computed(loaded_model(encoder).runner)
        assert "EXP" in found or name in families.SPEAKERS
        assert all(x.ne[0] <= 32 for x in found.get("SOFT_MAX", []))
        assert min(x.ne[0] for x in found["GET_ROWS"]) >= 16


@pytest.mark.slow
@pytest.mark.parametrize("name", families.FAMILIES)
def test_an_rpc_server_gets_no_matmul_that_a_cpu_would_sum_in_f16(name, tmp_path):
    remote = Target("rpc", "fast", "best", 3e-3)
    with remote.load(families.FAMILIES[name].make().save(tmp_path)) as encoder:
        encoder.encode(CLIPS[0], sample_rate=16000)
        matmuls = computed(loaded_model(encoder).runner)["MUL_MAT"]
        assert {x.src[0].contents.type for x in matmuls} == {ggml.GGML_TYPE_F32}


@pytest.mark.parametrize("width", [33, 131, 132, 260, 128, 384])
def test_metal_gets_no_norm_at_a_width_where_it_is_wrong(width):
    x = np.random.default_rng(0).standard_normal((3, width)).astype(np.float32) + 2
    both = Function(lambda x: (ops.layer_norm(x), ops.rms_norm(x)))
    with CompiledModule(both, {}, simulated("metal").execution) as function:
        centred = x - x.mean(1, keepdims=True)
        for result, rows in zip(function(x), (centred, x), strict=True):
            assert error(result, rows / np.sqrt(np.square(rows).mean(1, keepdims=True))) < 1e-5
        assert bool(computed(function).keys() & {"NORM", "RMS_NORM"}) == (width in (128, 384))


def test_a_tensor_that_a_gpu_cannot_count_is_refused_before_it_is_made():
    huge = Function(lambda x, weight: ops.conv1d(ops.repeat(x, (1, 1 << 20, 128)), weight))
    with (
        CompiledModule(huge, {}, simulated("cuda").execution) as function,
        pytest.raises(DeviceError, match=r"conv1d .* no tensor of 2,281,666,560 values"),
    ):
        function(np.ones(1), np.ones((1, 128, 17)))


@pytest.mark.slow
@every_stock_target
@pytest.mark.parametrize("most_scores", [3000, 20000])
@pytest.mark.parametrize("name", ["wavlm", "w2v-bert"])
def test_in_pieces_and_in_turns_nothing_changes(target, name, most_scores, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "MOST_SCORES", most_scores)
    monkeypatch.setattr(turns, "MOST_AT_ONCE", 2 * most_scores)
    toy = (family := families.FAMILIES[name]).make()
    with target.load(toy.save(tmp_path)) as encoder:
        for clip, result in zip(CLIPS, encoder.encode_many(CLIPS, **EVERY_LAYER), strict=True):
            assert error(result, family.states(toy, clip)) < target.tolerance
        steps = [
            s.node
            for plan in loaded_model(encoder).runner._session._plans.values()
            for s in plan.steps
        ]
    assert any(node.packing and node.packing.first_slot for node in steps)


@every_stock_target
@pytest.mark.parametrize("causal", [False, True])
def test_masks_follow_the_pieces(target, causal, monkeypatch):
    monkeypatch.setattr(attention, "MOST_SCORES", 2000)
    ahead = np.triu(np.full((35, 41), -np.inf if causal else 0), 41 - 35 + 1)
    target.check(
        lambda q, k, mask: ops.attention(q, k, k, heads=4, mask=mask, causal=causal),
        lambda q, k, mask: ref.attention(q, k, k, 4, mask=mask + ahead),
        *[(3, 35, 32), (3, 41, 16), (3, 1, 35, 41)],
    )


def test_turns_bound_a_batchs_memory(tmp_path, monkeypatch):
    path, sizes = toys.wav2vec2().save(tmp_path), []
    for most in (turns.MOST_AT_ONCE, 100_000):
        monkeypatch.setattr(turns, "MOST_AT_ONCE", most)
        with simulated("cuda").load(path) as encoder:
            list(encoder.encode_many([toys.sound(0.5)] * 16, sample_rate=16000))
            (plan,) = loaded_model(encoder).runner._session._plans.values()
            sizes.append(plan.needed_bytes)
    assert sizes[1] < sizes[0] / 3


@every_stock_target
def test_a_plan_that_gave_its_memory_back_runs_again(target, toy, monkeypatch):
    monkeypatch.setattr(session, "PLAN_CACHE_BYTES", 0)
    with target.load(toy.path) as encoder:
        results = [encoder.encode(x, padding=0, **EVERY_LAYER) for x in CLIPS[2:4] * 2]
        plans = loaded_model(encoder).runner._session._plans.values()
        assert [plan.size > 0 for plan in plans] == [False, True]
    for first, again in zip(results[:2], results[2:], strict=True):
        np.testing.assert_array_equal(first, again)


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=200), st.integers(1, 16))
def test_batches_stay_within_their_rows(lengths, windows):
    slots, waiting = Slots(3000, 3000 * windows), sorted(lengths, reverse=True)
    while waiting:
        count = slots.next_count(waiting)
        packing = slots.packing(waiting[:count])
        assert count <= packing.slots and waiting[0] <= packing.capacity
        assert packing.rows <= slots.batch_rows
        del waiting[:count]


@pytest.mark.slow
def test_mixed_clips_are_grouped_by_length_and_come_back_in_order(tmp_path, monkeypatch):
    toy, rows, real = toys.wav2vec2(), Counter(), Slots.packing

    def packing(slots, lengths):
        rows.update(audio=sum(lengths), all=real(slots, lengths).rows)
        return real(slots, lengths)

    lengths = np.random.default_rng(0).integers(32000, 240000, 30)
    clips = [sound[:length] for sound in [toys.sound(15)] for length in lengths]
    monkeypatch.setattr(Slots, "packing", packing)
    with simulated("metal", "draft").load(toy.save(tmp_path)) as encoder:
        results = encoder.encode_many(clips, sample_rate=16000, layers=0)
        assert list(map(len, results)) == list((lengths - 25) // 320)
    assert rows["audio"] > 0.75 * rows["all"] > 0

"""Clips of different lengths share a run. No op may mix them, or lose their boundaries."""

import re
from contextlib import closing
from functools import partial, reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from auricle import engine as ops
from auricle import modules as nn
from auricle.engine.compiled import CompiledModule
from auricle.engine.graph.node import Node, in_order
from auricle.engine.graph.op_table import OPS
from auricle.engine.graph.packing import Packing
from auricle.engine.graph.tensor import Tensor, node_of
from auricle.engine.interface import (
    Clip,
    ClipRunner,
    Execution,
    check_ignores_sizes,
    positions_for,
    stretched,
    time_norm,
    with_relative_bias,
    with_relative_keys,
    with_relative_positions,
)

from ..support.numpy_reference import error
from ..support.targets import Target, every_target
from ..support.toys import random_weights

WIDTH = 32
ALONE = Execution("cpu", "exact", 1, "plain")
CPU_TARGETS = [Target("cpu", "exact", lowering, 1e-5) for lowering in ("best", "stock")]


class Kit(nn.Module):
    """A module with every layer that a case needs. A case is a function of a Kit and an input."""

    def __init__(self, case):
        self.case = case
        self.linear, self.head_linear = nn.Linear(WIDTH, WIDTH), nn.Linear(8, 8)
        self.norm, self.head_norm = nn.LayerNorm(WIDTH), nn.RMSNorm(8)
        self.same = nn.Conv1d(WIDTH, WIDTH, 3, padding=(2, 0), groups=4)
        self.halving = nn.Conv1d(WIDTH, WIDTH, 3, stride=2, padding=1)
        self.longer = nn.Conv1d(WIDTH, WIDTH, 2, dilation=2, padding=3)
        self.depthwise = nn.Conv1d(WIDTH, WIDTH, 7, padding=(6, 0), groups=WIDTH)
        self.sparse = nn.Conv1d(WIDTH, WIDTH, 3, stride=2, dilation=2, padding=3, groups=WIDTH)
        self.square = nn.Conv2d(16, 16, 3, padding=1)
        self.wide = nn.Conv2d(8, 8, (3, 2), stride=(2, 1), padding=(1, 1), dilation=(1, 2))
        self.by_channel = nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.mirrored = nn.Conv1d(
            WIDTH, WIDTH, 3, padding="same", dilation=2, padding_mode="reflect"
        )
        self.conformer = nn.ConformerLayer(WIDTH, 4, 24, kernel_size=5, behind=6, ahead=2)
        self.attention = nn.Attention(WIDTH, 4)
        self.causal = nn.Attention(WIDTH, 4, key_heads=2, causal=True)
        self.rotary = nn.Attention(WIDTH, 4, rotary=nn.Rotary())
        self.vector, self.matrix = nn.Parameter(WIDTH), nn.Parameter(WIDTH, WIDTH)
        self.content_bias, self.position_bias = nn.Parameter(4, 8), nn.Parameter(4, 8)
        self.positions, self.biases = nn.Parameter(200, WIDTH), nn.Parameter(4, 9)

    def __call__(self, x):
        return [self.case(self, x)]


def heads(x):
    return x.reshape(*x.shape[:2], 4, 8)


def joined(x):
    return x.reshape(*x.shape[:2], -1)


# Every case keeps the width, so that any case can follow any other.
CASES = {
    "identity": lambda m, x: x,
    "gelu": lambda m, x: ops.gelu(x),
    "gelu tanh, fused": lambda m, x: x + ops.gelu(m.linear(x), "tanh"),
    "sigmoid": lambda m, x: ops.sigmoid(m.linear(x)),
    "silu": lambda m, x: ops.silu(m.same(x)),
    "relu": lambda m, x: x + ops.relu(m.same(x)),
    "tanh": lambda m, x: ops.tanh(m.linear(x)),
    "numbers": lambda m, x: 1 - x / 3,
    "a vector on the left": lambda m, x: m.vector * x[..., :1] + x,
    "a constant": lambda m, x: x + ops.constant(np.arange(WIDTH) / 9),
    "a ratio of roots": lambda m, x: x / ops.sqrt(ops.mean(x * x, -1, keepdims=True)),
    "a sum over heads": lambda m, x: ops.repeat(ops.sum(heads(x), 2), x.shape) / 2,
    "glu": lambda m, x: ops.repeat(ops.glu(m.linear(x)), x.shape),
    "softmax": lambda m, x: ops.softmax(x),
    "norm": lambda m, x: m.linear(m.norm(x)),
    "time norm": lambda m, x: time_norm(x, m.vector, m.vector),
    "a norm that zeros would break": lambda m, x: m.attention(ops.rms_norm(x, eps=0)),
    "gated unit": lambda m, x: ops.repeat(
        (y := m.linear(x))[..., :16] * ops.sigmoid(y[..., 16:]), x.shape
    ),
    "a matmul of a slice": lambda m, x: ops.concatenate(
        [m.head_linear(x[..., 8:16]), x[..., 8:]], -1
    ),
    "stepped channels": lambda m, x: ops.concatenate([x[..., 1::2], x[..., ::2]], 2),
    "a vector joined on": lambda m, x: ops.concatenate(
        [x[..., :24], ops.repeat(m.vector[:8], (*x.shape[:2], 8))], -1
    ),
    "by head": lambda m, x: joined(ops.gelu(m.head_linear(m.head_norm(heads(x)))) + heads(x)),
    "heads transposed": lambda m, x: joined(heads(x).transpose(0, 1, 3, 2)),
    "one head": lambda m, x: ops.repeat(heads(x)[:, :, 2], x.shape),
    "matmul": lambda m, x: x @ m.matrix,
    "matmul within rows": lambda m, x: joined(heads(x)[..., :4] @ heads(x)) / 2,
    "causal convolution": lambda m, x: x + m.same(x),
    "strided convolution": lambda m, x: m.halving(x),
    "lengthening convolution": lambda m, x: m.longer(x),
    "depthwise convolution": lambda m, x: x + ops.silu(m.depthwise(x)),
    "strided depthwise convolution": lambda m, x: m.sparse(x),
    "two branches": lambda m, x: m.halving(x) + x[:, ::2],
    "differences in time": lambda m, x: m.longer(x)[:, 1:] - m.longer(x)[:, :-1],
    "heads sliced in time": lambda m, x: joined(heads(m.longer(x))[:, 2:-1:2]),
    "positions": lambda m, x: x + positions_for(x, m.positions),
    "attention": lambda m, x: m.attention(x),
    "causal attention": lambda m, x: m.causal(x),
    "rotary attention": lambda m, x: m.rotary(x),
    "partial rotary": lambda m, x: ops.rotary(x, heads=2, interleaved=True, width=6, offset=3),
    "fewer keys": lambda m, x: ops.attention(x, x[:, ::3], x[:, ::3], heads=2),
    "relative bias": lambda m, x: with_relative_bias(
        ops.attention(x, x, x, heads=4), m.biases, x[..., :4]
    ),
    "relative keys": lambda m, x: with_relative_keys(
        ops.attention(x, x[:, :-1], x[:, :-1], heads=4), m.matrix[:9, :8], 5
    ),
    "relative positions": lambda m, x: with_relative_positions(
        ops.attention(x, x, x, heads=4), m.matrix, m.content_bias, m.position_bias
    ),
    "conformer": lambda m, x: m.conformer(x),
    "logs and powers": lambda m, x: ops.log(abs(x) + ops.exp(-(x**2))) + ops.maximum(x, -0.5),
    "maxima": lambda m, x: ops.maximum(x, m.vector) - ops.max(x, -1, keepdims=True) / 2,
    "a floor under log(0)": lambda m, x: ops.maximum(ops.log(x - x), m.vector) + x,
    "3 x 3 convolution": lambda m, x: ops.relu(
        x + joined(m.square(x.reshape(*x.shape[:2], 2, 16)))
    ),
    "strided 2-D convolution": lambda m, x: joined(m.wide(heads(x))),
    "depthwise 2-D convolution": lambda m, x: joined(m.by_channel(heads(x))),
    "average pooling": lambda m, x: ops.avg_pool(
        x, 3, 2, 1, ceil_mode=True, count_include_pad=False
    ),
    "max pooling": lambda m, x: joined(ops.max_pool(heads(x), 3, 1, 1)),
    "less its mean and peak": lambda m, x: (
        2 * x
        - ops.mean(x, 1, keepdims=True)
        - ops.max(heads(x), (1, 2), keepdims=True).reshape(x.shape[0], -1, 8)[..., :1]
    ),
    "gated by its mean": lambda m, x: x * ops.sigmoid(m.linear(ops.mean(x, 1, keepdims=True))) + x,
    "by its statistics": lambda m, x: x / ops.statistics(x, eps=1)[..., WIDTH:],
    "by attentive statistics": lambda m, x: x + ops.statistics(x, scores=m.linear(x))[..., :WIDTH],
    "by weighted statistics": lambda m, x: (
        x + ops.statistics(x, ops.sigmoid(x[..., :1]))[..., :WIDTH]
    ),
    "each segment's mean": lambda m, x: x + stretched(ops.avg_pool(x, 4, ceil_mode=True), 4, x),
    "reflected padding": lambda m, x: m.mirrored(m.longer(x)),
}

REFUSED = {
    "rows joined": lambda m, x: x.reshape(x.shape[0], -1, 2 * WIDTH),
    "flattened": lambda m, x: x.reshape(-1, WIDTH),
    "time moved": lambda m, x: x.transpose(0, 2, 1),
    "one clip": lambda m, x: x[0],
    "one frame": lambda m, x: x[:, 0],
    "the last frames": lambda m, x: x[:, -3:],
    "the first frames": lambda m, x: x[:, :1000],
    "joined in time": lambda m, x: ops.concatenate([x, x], 1),
    "tiled in time": lambda m, x: ops.repeat(x, (x.shape[0], 2 * x.shape[1], WIDTH)),
    "a new axis": lambda m, x: ops.repeat(x, (1, *x.shape)),
    "broadcast to four axes": lambda m, x: x * m.vector.reshape(1, 1, 1, -1),
    "a table by row": lambda m, x: x + m.positions[: x.shape[1]],
    "a table joined on": lambda m, x: ops.concatenate([x, ops.constant(np.ones(x.shape))], 2),
    "a sum over time": lambda m, x: ops.constant(np.ones((2, x.shape[1]))) @ x,
    "a mean over time": lambda m, x: ops.mean(x, 1),
    "a mean over the batch": lambda m, x: ops.mean(x, 0, keepdims=True),
    "a sum of everything": lambda m, x: ops.sum(x),
    "a kernel from the clips": lambda m, x: ops.conv1d(
        ops.constant(np.ones((1, 40, x.shape[1]))), x
    ),
    "a mask": lambda m, x: m.attention(x, ops.constant(np.zeros(x.shape[1]))),
    "fixed keys": lambda m, x: ops.attention(x, *[ops.constant(np.ones(x.shape))] * 2, heads=1),
}


def weights_of(module):
    return random_weights({name: p.shape for name, p in module.parameters().items()})


def check(target, case, lengths, dropped):
    """Checks that clips run together give the same frames as each clip run alone.

    `dropped` is how many output frames to leave out at the start and at the end of each clip.
    """
    module, random = Kit(case), np.random.default_rng(0)
    values = [random.standard_normal((length, WIDTH), np.float32) for length in lengths]
    with CompiledModule(module, weights_of(module), ALONE) as function:
        expected = [function(clip[None])[0][0] for clip in values]
    stride = node_of(module(packed_input())[0]).packing.stride
    first, last = dropped
    clips = [
        Clip(clip, range(first * stride, (len(whole) - last) * stride))
        for clip, whole in zip(values, expected, strict=True)
    ]
    with closing(ClipRunner(module, weights_of(module), target.execution, 96)) as runner:
        # What an earlier run left in the plan must not matter.
        runner.submit(
            module, [Clip(np.full((n + 1, WIDTH), np.nan, "f4")) for n in lengths]
        ).result()
        results = runner.submit(module, clips).result()
    for (result,), whole in zip(results, expected, strict=True):
        kept = whole[first : max(len(whole) - last, 0)]
        assert result.shape == kept.shape
        assert not kept.size or error(result, kept) < target.tolerance


def packed_input(slots=1, clips_per_slot=8):
    packing = Packing(slots, 64, clips_per_slot)
    return Tensor(Node("input", (slots, 64, WIDTH), packing=packing))


def test_the_cases_hold_every_op():
    outputs = [node_of(Kit(case)(packed_input())[0]) for case in CASES.values()]
    assert OPS.keys() - {node.op for node in in_order(outputs)} == {
        "round",
        "place",
        "predict_rows",
    }


@pytest.mark.slow
@every_target
@pytest.mark.parametrize("name", CASES)
def test_an_op_keeps_or_transforms_the_bounds(target, name):
    for dropped in [(0, 0), (0, 3), (2, 1)]:
        check(target, CASES[name], [10, 23, 5], dropped)


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str)
@given(
    names=st.lists(st.sampled_from(list(CASES)), min_size=2, max_size=4),
    lengths=st.lists(st.integers(9, 30), min_size=1, max_size=3),
    dropped=st.tuples(st.integers(0, 2), st.integers(0, 2)),
)
def test_any_op_follows_any_other(target, names, lengths, dropped):
    def case(m, x):
        return reduce(lambda x, name: CASES[name](m, x), names, x)

    check(Target(target.device, "exact", target.lowering, 1e-4), case, lengths, dropped)


@pytest.mark.parametrize("layout", [(1, 8), (3, 1)], ids=["end to end", "in slots"])
@pytest.mark.parametrize("name", REFUSED)
def test_an_op_that_would_mix_clips_is_refused_as_it_is_traced(name, layout):
    with pytest.raises(ValueError, match=r"^\w+: .*clips whose lengths vary"):
        Kit(REFUSED[name])(packed_input(*layout))


def of_even_length(x):
    return x[:, :-1] if x.shape[1] % 2 else x


USES_THE_LENGTH = {
    "odd lengths": lambda x: of_even_length(ops.avg_pool(x, 3, 2)),
    "a low threshold": lambda x: x[:, ::2] if x.shape[1] > 500 else x,
    "a high threshold": lambda x: x[:, ::2] if x.shape[1] > 480_000 else x,
    "the second half": lambda x: x[:, x.shape[1] // 2 :],
    "a step": lambda x: x[:, :: max(x.shape[1] // 100, 1)],
    "scaled positions": lambda x: ops.rotary(x, scale=100 / x.shape[1]),
}


@pytest.mark.parametrize("name", USES_THE_LENGTH)
def test_a_module_that_uses_the_length_is_refused(name):
    with pytest.raises(ValueError, match=r"depends on x\.shape"):
        check_ignores_sizes(USES_THE_LENGTH[name], WIDTH)


def test_a_module_that_ignores_the_length_is_not_refused():
    for case in CASES.values():
        check_ignores_sizes(partial(case, Kit(case)), WIDTH)


def test_operands_of_one_shape_may_still_differ_in_their_clips_lengths():
    x = packed_input(3, 1)
    assert x[:, ::2].shape == x[:, 1::2].shape
    with pytest.raises(ValueError, match="different numbers of frames"):
        x[:, ::2] + x[:, 1::2]
    with pytest.raises(ValueError, match="different numbers of frames"):
        ops.attention(x[:, 1:], x, x, heads=1, causal=True)


@pytest.mark.parametrize("target", CPU_TARGETS, ids=str)
@pytest.mark.parametrize(
    ("case", "length", "message"),
    [
        (lambda m, x: m.longer(x[:, 3:]), 3, "3 time steps is too short: .* at least 4"),
        (CASES["positions"], 201, "201 frames exceed the table's 200"),
        (lambda m, x: m.vector * 2, 9, "outputs must come from the clips"),
    ],
)
def test_a_clip_that_does_not_fit_is_an_error(target, case, length, message):
    module = Kit(case)
    runner = ClipRunner(module, weights_of(module), target.execution, 400)
    with pytest.raises(ValueError, match=message):
        runner.submit(module, [Clip(np.ones((n, WIDTH), "f4")) for n in (20, length)]).result()


@pytest.mark.parametrize("lowering", ["best", "hopper"])
@pytest.mark.parametrize(
    "name",
    [
        *("attention", "causal attention", "rotary attention", "time norm", "conformer"),
        *(name for name in CASES if re.search("2-D|3 x 3|pooling|mean|statistics", name)),
    ],
)
def test_on_tuned_kernels_other_clips_change_none_of_a_clips_bits(tuned_kernels, name, lowering):
    module, random = Kit(CASES[name]), np.random.default_rng(0)
    target = Target("cpu" if lowering == "best" else "emulated", "fast", lowering, 0)
    runner = ClipRunner(module, weights_of(module), target.execution, 96)
    clip, mate = (Clip(random.standard_normal((n, WIDTH), np.float32)) for n in (23, 10))
    mate.values[3, 3] = np.inf
    (alone,) = runner.submit(module, [clip]).result()
    np.testing.assert_array_equal(runner.submit(module, [mate, clip, mate]).result()[1], alone)


@every_target
def test_causal_attention_over_many_spans_of_keys(target):
    check(target, CASES["causal attention"], [530, 129], (200, 1))


@every_target
def test_a_conformer_over_many_spans_of_keys(target):
    check(target, CASES["conformer"], [530, 129], (200, 1))

"""Shape checks, fusion, plans and ownership."""

import gc
import weakref
from collections import Counter

import numpy as np
import pytest

import auricle
from auricle import engine as ops
from auricle import modules as nn
from auricle.engine.compiled import CompiledModule
from auricle.engine.devices.cpu_count import usable_cores
from auricle.engine.ggml_ops import activations
from auricle.engine.ggml_ops.lowering import GgmlLowering
from auricle.engine.graph.op_table import OPS, Op
from auricle.engine.graph.tensor import elementwise
from auricle.engine.interface import Execution
from auricle.engine.kernels import library
from auricle.engine.runtime import session

from ..support.targets import Function, calls_per_step
from ..support.toys import random_weights


def compiled(module, **options):
    weights = random_weights({name: p.shape for name, p in module.parameters().items()})
    return nn.compile(module, weights, device="cpu", **options)


def only_plan(function):
    (plan,) = function._session._plans.values()
    return plan


@pytest.mark.parametrize("clips", range(1, 17, 3))
def test_tables_of_indices_do_not_push_activations_off_their_cache_lines(tuned_kernels, clips):
    function = compiled(nn.TransformerLayer(64, 4, 64))
    function(np.zeros((clips, 5, 64)))
    calls = only_plan(function)._lowering.calls.values()
    outputs = [x for call in calls for name, (x, _) in call.pointers.items() if "output" in name]
    assert outputs and {x.contents.data % 64 for x in outputs} == {0}


@pytest.mark.parametrize(
    ("module", "shape", "message"),
    [
        (nn.Linear(4, 2), (3, 5), r"linear: .*\(\.\.\., 4\), got \(3, 5\)"),
        (nn.LayerNorm(4), (3, 5), r"LayerNorm: expected \(\.\.\., 4\), got \(3, 5\)"),
        (nn.Conv1d(4, 2, 3), (1, 9, 5), r"expected \(batch, time, 4\), got \(1, 9, 5\)"),
        (nn.Conv1d(4, 2, 3, dilation=2), (1, 4, 4), "at least 5 time steps, got 4"),
        (Function(lambda x: ops.conv1d(x, x[0])), (1, 9, 5), "a weight with 3 axes"),
        (nn.Transpose((0, 0)), (3, 5), "name each axis"),
        (nn.Repeat((4, 5)), (3, 5), "does not tile"),
        (nn.Attention(4, 2), (3, 4), r"expected \(batch, time, width\)"),
        (nn.Gelu(), (3, 0), "positive sizes"),
        (nn.Gelu(), (1, 1, 1, 1, 1), "1 to 4"),
        (nn.Repeat((2**20, 2**20)), (1,), "more than"),
        (Function(lambda x: x @ x), (3, 5), "matmul"),
        (Function(lambda x: x + x.transpose()), (3, 5), "do not broadcast"),
        (Function(lambda x: x.reshape(4, -1)), (3, 5), "15 values"),
        (Function(lambda x: x[2:2]), (3, 5), "empty"),
        (Function(lambda x: x[::-1]), (3, 5), "backwards"),
        (Function(lambda x: x + nn.Parameter(5)), (3, 5), "no attribute of the module"),
    ],
)
def test_a_bad_shape_is_an_error_not_an_abort(module, shape, message):
    with pytest.raises(ValueError, match=message):
        compiled(module)(np.zeros(shape))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": None}, "Linear: missing bias"),
        ({"extra": np.ones(1)}, "Linear: unexpected extra"),
        ({"weight": np.ones((4, 2))}, r"weight has shape \(4, 2\), expected \(2, 4\)"),
    ],
)
def test_loading_is_strict(change, message):
    weights = {"weight": np.ones((2, 4)), "bias": np.ones(2), **change}
    with pytest.raises(auricle.ModelError, match=message):
        nn.compile(nn.Linear(4, 2), {n: w for n, w in weights.items() if w is not None})


def test_parameters_are_named_by_attribute_path():
    module = nn.Module()
    module.stack = [nn.Linear(2, 3, bias=False), {"gain": nn.Parameter((3,))}]
    module.tied, module.loop = module.stack[0], module
    shapes = {name: parameter.shape for name, parameter in module.parameters().items()}
    assert shapes == {"stack.0.weight": (3, 2), "stack.1.gain": (3,)}


def test_a_state_dict_may_repeat_a_shared_parameter():
    module = nn.Sequential(*[nn.Linear(1, 1, bias=False)] * 2)
    for weights in ({"0.weight": [[3]], "1.weight": [[3]]}, {"1.weight": [[3]]}):
        with nn.compile(module, weights, device="cpu", precision="exact") as function:
            assert function([2]).tolist() == [18]
    with pytest.raises(auricle.ModelError, match=r"0\.weight is a shared parameter"):
        nn.compile(module, {"0.weight": [[3]], "1.weight": [[4]]})


class LikePyTorch(np.ndarray):
    """An array with the methods of a PyTorch tensor that loading a state dict calls."""

    def detach(self):
        return self

    cpu = detach

    def float(self):
        return self.real.astype(np.float32)

    def is_floating_point(self):
        return self.dtype.kind == "f"


@pytest.mark.parametrize(("dtype", "message"), [(bool, "for a mask"), (complex, "real numbers")])
def test_pytorchs_booleans_and_complex_numbers_are_refused_as_numpys_are(dtype, message):
    with pytest.raises(TypeError, match=message):
        nn.compile(nn.RMSNorm(2), {"weight": np.ones(2, dtype).view(LikePyTorch)})


def test_a_block_is_four_matmuls_and_an_attention(tuned_kernels):
    function = compiled(nn.TransformerLayer(32, 2, 64))
    function(np.ones((1, 5, 32)))
    plan = only_plan(function)
    assert Counter(step.node.op for step in plan.steps) == {"linear": 4, "attention": 1}
    assert sum(calls_per_step(plan)) == 6


@pytest.mark.parametrize(("name", "steps"), [("gelu", 1), ("silu", 1), ("sigmoid", 3)])
def test_an_activation_fuses_if_there_is_a_kernel_for_it(tuned_kernels, name, steps, monkeypatch):
    monkeypatch.setattr(library.Kernels, "has_activation", lambda _, name: name != "sigmoid")

    class Layer(nn.Linear):
        def __call__(self, x):
            return x + getattr(ops, name)(super().__call__(x))

    function = compiled(Layer(8, 8))
    function(np.ones((3, 8)))
    assert calls_per_step(only_plan(function)) == [1] * steps


def test_plans_are_reused_and_results_are_the_callers():
    function = compiled(Function(lambda x: (x * 2, x + 1)))
    first = function(np.ones(3))
    plan = only_plan(function)
    second = function(np.zeros(3))
    assert only_plan(function) is plan
    np.testing.assert_array_equal([first, second], [[[2] * 3, [2] * 3], [[0] * 3, [1] * 3]])


def test_each_shape_keeps_its_own_number_of_results():
    function = compiled(Function(lambda x: x if x.shape == (1,) else (x, x * 2)))
    assert [type(function(np.ones(size))) for size in (2, 1, 2)] == [tuple, np.ndarray, tuple]


def test_the_plan_cache_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr(session, "PLAN_CACHE_BYTES", 3 << 20)
    function = compiled(nn.Linear(64, 64))
    for rows in [*range(1000, 1020), 1000]:
        result = function(np.ones((rows, 64)))
        np.testing.assert_allclose(result[-1], result[0], rtol=1e-6)
        assert function._session.plan_bytes <= 3 << 20
    # Each plan's input and output alone take half a MiB.
    assert 1 < sum(plan.size > 0 for plan in function._session._plans.values()) <= 6


def test_weights_are_copied_by_compile():
    weights = {"weight": np.eye(2, dtype=np.float32)}
    function = nn.compile(nn.Linear(2, 2, bias=False), weights, device="cpu", precision="exact")
    weights["weight"][:] = 0
    np.testing.assert_array_equal(function([3.0, 4.0]), [3, 4])


def test_close_and_the_finaliser_both_free():
    with compiled(nn.Linear(2, 2)) as function:
        function(np.ones(2))
        held = function._session._plans, function._session._weights._allocations
        assert all(held)
    assert not any(held)
    with pytest.raises(ValueError, match="closed"):
        function(np.ones(2))

    function = compiled(nn.Linear(2, 2))
    function(np.ones(2))
    held = function._session._plans, function._session._weights._allocations
    alive, keeper = weakref.ref(function._session), function._session._keeper
    function._session.submit(int).result()  # the worker has let go of the last call
    del function
    gc.collect()
    assert alive() is None
    keeper.join()
    assert not any(held)


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("scale", [0, 1e-25, 1e25])
def test_matmuls_hold_at_any_scale(precision, scale):
    weight = np.ones((3, 700), np.float32)  # with equal inputs, the largest sum there can be
    layer = nn.Linear(700, 3, bias=False)
    function = nn.compile(layer, {"weight": weight}, device="cpu", precision=precision)
    np.testing.assert_allclose(function(np.full((2, 700), scale)), 700 * scale, rtol=1e-3)


def test_a_nan_stays_in_its_row_and_shows():
    x = np.ones((3, 40))
    x[1, 7] = np.nan
    result = compiled(nn.FeedForward(40, 8))(x)
    assert np.isnan(result[1]).all() and np.isfinite(result[[0, 2]]).all()


def test_public_names():
    assert all(hasattr(package, n) for package in (auricle, ops, nn) for n in package.__all__)
    assert not {"Backend", "Plan", "Session", "Node"} & {*ops.__all__, *nn.__all__}


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000"}, 1),
        ("0::/gone", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("3:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_default_threads_respect_the_control_group(
    tmp_path, monkeypatch, membership, files, expected
):
    monkeypatch.setattr("os.sched_getaffinity", lambda pid: range(8), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {**files, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == expected


def test_without_tuned_kernels_ggmls_ops_run_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(library, "_FOLDER", tmp_path)
    monkeypatch.delenv("AURICLE_KERNELS", raising=False)
    with pytest.warns(auricle.AuricleWarning, match="not built"):
        assert auricle.devices()[0].lowering.startswith("stock (the tuned kernels were not built")
    assert compiled(nn.Gelu())([10.0]) == 10


def test_an_instruction_set_can_be_forced(monkeypatch, tuned_kernels):
    for isa in library.runnable_instruction_sets():
        monkeypatch.setenv("AURICLE_KERNELS", isa.name)
        assert auricle.devices()[0].lowering == f"tuned ({isa.name})"
        assert library.choose_instruction_set().isa == isa
        assert library.load_kernels(isa)["fast"].name == f"lib{isa.name}_int16"
    monkeypatch.setenv("AURICLE_KERNELS", "stock")
    assert auricle.devices()[0].lowering.startswith("stock")
    assert not compiled(nn.Gelu())._session.lowerer.is_tuned
    monkeypatch.setenv("AURICLE_KERNELS", "altivec")
    with pytest.raises(auricle.DeviceError, match="altivec cannot run here"):
        auricle.devices()


def test_every_op_can_be_lowered_to_ggmls_ops():
    for name, op in OPS.items():
        home, method = (activations, name) if op.is_activation else (GgmlLowering, f"lower_{name}")
        assert hasattr(home, method) != (name in ("round", "place"))


@pytest.mark.parametrize("lowering", ["best", "stock"])
def test_an_activation_without_a_lowering_is_an_error(monkeypatch, lowering):
    monkeypatch.setitem(OPS, "mish", Op(is_activation=True))
    module = Function(lambda x: elementwise("mish", ops.layer_norm(x)))
    with pytest.raises(AttributeError, match="mish"):
        CompiledModule(module, {}, Execution("cpu", lowering=lowering))(np.ones((2, 4)))


def test_equal_masks_and_tables_are_built_once():
    class Stack(nn.Module):
        def __init__(self, depth):
            layer = {"causal": True, "rotary": nn.Rotary()}
            self.blocks = [nn.Attention(16, 2, **layer) for _ in range(depth)]

        def __call__(self, x, mask):
            for block in self.blocks:
                x = block(x, mask + ops.constant(np.arange(5)))
            return x

    def built(depth):
        function = compiled(Stack(depth))
        function(np.ones((1, 5, 16)), np.zeros(5))
        plan = only_plan(function)
        leaves = [node.attrs["function"].__name__ for node, _ in plan._lowering.computed_by_python]
        return Counter(leaves + [step.node.op for step in plan.steps if step.node.op == "repeat"])

    assert built(12) == built(1)
    assert [built(1)[name] for name in ("_mask", "_factors", "frombuffer", "repeat")] == [
        1,
        2,
        1,
        1,
    ]


def test_sizes_may_be_numpy_integers():
    def apply(x, size):
        x = ops.conv1d(x, ops.constant(np.ones((4, 2, 2))), groups=size, stride=size, padding=size)
        x = ops.slice_axis(ops.rotary(x, heads=size, width=size), size, step=size)
        return ops.attention(x, x, x, heads=size)

    x = np.random.default_rng(0).normal(size=(1, 9, 4))
    results = [
        compiled(Function(lambda x, n=n: apply(x, n)))(x) for n in (2, np.int8(2), np.array(2))
    ]
    np.testing.assert_array_equal(results[1:], results[:1] * 2)

"""Choosing a device, and what happens when one falls short."""

import multiprocessing
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import ggml
import numpy as np
import pytest

import auricle
from auricle import DeviceError
from auricle import modules as nn
from auricle.engine.devices import backend
from auricle.engine.devices import registry as devices
from auricle.engine.devices.backend import Backend
from auricle.engine.runtime.plan import Plan

from ..support import toys
from ..support.numpy_reference import error
from ..support.targets import Target, rpc_device

RATE = {"sample_rate": 16000}


@pytest.mark.parametrize("name", ["cuda", "cuda:1", "metal", "vulkan"])
def test_an_absent_device_says_how_to_get_it(toy, name):
    if any(device.name.startswith(name[:4]) for device in auricle.devices()):
        pytest.skip("it is present")
    flag = name.split(":")[0].upper()
    with pytest.raises(
        DeviceError, match=f"present: cpu.*-DGGML_{flag}=ON.* pip install .*ggml-python=="
    ):
        auricle.load(toy.path, device=name)


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        ({"vulkan:0": ("llvmpipe (LLVM 15)", "GPU")}, "cpu"),
        ({"vulkan:0": ("Intel UHD", "IGPU"), "vulkan:1": ("Radeon", "GPU")}, "vulkan:1"),
        ({"vulkan:0": ("SwiftShader", "GPU"), "vulkan:1": ("Intel UHD", "IGPU")}, "vulkan:1"),
    ],
)
def test_auto_takes_a_real_gpu(monkeypatch, gpus, expected):
    monkeypatch.setattr(devices, "_description", lambda gpu: gpu[0])
    monkeypatch.setattr(
        ggml,
        "ggml_backend_dev_type",
        lambda gpu: getattr(ggml, f"GGML_BACKEND_DEVICE_TYPE_{gpu[1]}"),
    )
    assert devices._best({"cpu": ("Xeon", "CPU"), **gpus}) == expected


def test_a_server_that_is_not_ggmls_is_an_error_not_an_abort(toy):
    rpc_device()
    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        device = f"rpc:127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(DeviceError, match="no ggml RPC server"):
            auricle.load(toy.path, device=device)
    for name, message in [
        (device, "no ggml RPC server"),
        ("rpc:x", "HOST:PORT"),
        ("rpc:x:99999", "HOST:PORT"),
    ]:
        with pytest.raises(DeviceError, match=message):
            auricle.load(toy.path, device=name)


def lacking(monkeypatch, op):
    monkeypatch.setattr(Backend, "supports", lambda self, value: ggml.ggml_op_desc(value) != op)


def test_a_gap_takes_another_lowering_or_names_the_module(monkeypatch, toy):
    stock, clip = Target("cpu", "exact", "stock", 1e-5), toys.sound(1)
    lacking(monkeypatch, b"FLASH_ATTN_EXT")
    assert error(stock.load(toy.path).encode(clip, **RATE), toy.states(clip)[-1, :50]) < 1e-5
    lacking(monkeypatch, b"NORM")
    with pytest.raises(DeviceError, match=r"in blocks\.0\.attention\.query: it lacks NORM"):
        stock.load(toy.path).encode(clip, **RATE)


def test_windows_are_batched_and_the_batch_shrinks_to_fit(monkeypatch, toy, encoder):
    real, tried, sound = Plan._allocate, [], toys.sound(64)

    def allocate(plan, allocator):
        tried.append(plan.inputs[0].shape[0])
        if tried[-1] > 5:
            raise plan._backend.out_of_memory("this test")
        return real(plan, allocator)

    expected = encoder.encode(sound, **RATE)
    monkeypatch.setattr(Plan, "_allocate", allocate)
    with auricle.load(toy.path, device=rpc_device(), precision="exact") as remote:
        assert error(remote.encode(sound, **RATE), expected) < 1e-5
        assert tried[0] == 16
        tried.clear()
        remote.encode(sound, **RATE)
        assert max(tried, default=0) <= 5


def test_a_plan_is_sized_before_it_is_allocated(monkeypatch):
    monkeypatch.setitem(backend._MEMORY_NEEDED, "cpu", 1.5)
    monkeypatch.setattr(backend, "free_memory", lambda handle: 5 << 20)
    assert nn.compile(nn.Repeat((3, 1 << 18)), {}, device="cpu")([1]).all()
    with pytest.raises(DeviceError, match="too little free for a plan of 4 MiB"):
        nn.compile(nn.Repeat((4, 1 << 18)), {}, device="cpu")([1])


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address-space limit")
def test_a_device_that_really_runs_out_of_memory():
    with nn.compile(
        nn.Repeat((1 << 14, 1 << 14)), {}, device=rpc_device(spare_mib=200)
    ) as function:
        for _ in range(2):
            with pytest.raises(DeviceError, match="too little free"):
                function(np.ones(4))


def test_encoders_can_share_a_server_across_threads(toy, encoder):
    remotes = [auricle.load(toy.path, device=rpc_device(), precision="exact") for _ in range(3)]
    clip = toys.sound(3)
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda remote: remote.encode(clip, **RATE), remotes * 5):
            assert error(result, encoder.encode(clip, **RATE)) < 1e-5


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("device", ["rpc", *(device.name for device in auricle.devices()[1:])])
def test_use_after_fork_is_a_clear_error(toy, device):
    device = rpc_device() if device == "rpc" else device
    remote, clip = auricle.load(toy.path, device=device), toys.sound(1)
    before = remote.encode(clip, **RATE)

    def in_child():
        for use in (
            lambda: remote.encode(clip, **RATE),
            lambda: auricle.load(toy.path, device=device),
        ):
            with pytest.raises(DeviceError, match="after fork"):
                use()
        remote.close()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    np.testing.assert_array_equal(remote.encode(clip, **RATE), before)

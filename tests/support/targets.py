"""Every way to run an op on this machine. One table of tests runs on all of them."""

import atexit
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest

import auricle
from auricle.encoding.encoder import Encoder
from auricle.encoding.loaded_model import LoadedModel
from auricle.engine import Module
from auricle.engine.binding import ggml
from auricle.engine.compiled import CompiledModule
from auricle.engine.devices import remote
from auricle.engine.devices.backend import Backend
from auricle.engine.devices.context import is_view
from auricle.engine.interface import Execution
from auricle.engine.runtime import lowerers
from auricle.weights_tools.sources.source import Source

from . import emulated_gpu, posing
from .numpy_reference import error
from .resources import unavailable
from .toys import random_weights

SERVE = """
import ctypes, resource, sys
from auricle.engine.binding import ggml
if int(sys.argv[2]):
    pages = int(open("/proc/self/statm").read().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (4096 * pages + (int(sys.argv[2]) << 20),) * 2)
cpu = ggml.ggml_backend_dev_by_type(ggml.GGML_BACKEND_DEVICE_TYPE_CPU)
ggml.ggml_backend_rpc_start_server(sys.argv[1].encode(), None, 1, 1, (ctypes.c_void_p * 1)(cpu))
"""


@cache
def rpc_device(spare_mib=0):
    """A server on loopback, whose memory this process cannot touch."""
    if not remote.is_built():
        unavailable("ggml was built without RPC")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()
    endpoint = "{}:{}".format(*address)
    command = [sys.executable, "-c", SERVE, endpoint, str(spare_mib)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    atexit.register(server.kill)
    for _ in range(600):
        with suppress(ConnectionError), socket.create_connection(address):
            break
        time.sleep(0.05)
    device = f"rpc:{endpoint}"
    # While a backend is open, the next one need not greet the server again.
    _kept_open.append(Backend(Execution(device)))
    return device


_kept_open = []


def lowering_named(name):
    """Lets a name ask for an emulated or a posed GPU, whose memory is the CPU's."""
    if chip := emulated_gpu.CHIPS.get(name):
        return lambda backend: lowerers.cuda_lowerer(emulated_gpu.EmulatedGpu(chip))
    if kind := posing.POSES.get(name):
        return partial(posing.lowerer, kind=kind)
    return name


@dataclass(frozen=True)
class Target:
    device: str
    precision: str
    lowering: str
    tolerance: float

    def __str__(self):
        return f"{self.device}-{self.lowering}-{self.precision}"

    @property
    def execution(self):
        if self.device == "emulated":
            if not emulated_gpu.can_run():
                unavailable("emulating a GPU needs Linux and g++")
            return Execution("cpu", self.precision, 2, lowering_named(self.lowering))
        device = rpc_device() if self.device == "rpc" else self.device
        # ggml's threads spin as they wait, which would starve the tests that run alongside.
        threads = 2 if self.lowering in ("best", "plain") else 1
        return Execution(device, self.precision, threads, lowering_named(self.lowering))

    def load(self, model):
        return Encoder(LoadedModel.opened(Source.parse(model), self.execution))

    def check(self, module, reference, *shapes):
        """Compares a module or function with `reference(*inputs, weights)` on random values."""
        module = module if isinstance(module, Module) else Function(module)
        weights = random_weights({name: p.shape for name, p in module.parameters().items()})
        random = np.random.default_rng(1)
        inputs = [random.standard_normal(shape).astype(np.float32) for shape in shapes]
        with CompiledModule(module, weights, self.execution) as function:
            result = function(*inputs)
        wide = {name: values.astype(np.float64) for name, values in weights.items()}
        expected = reference(*(x.astype(np.float64) for x in inputs), *([wide] if wide else []))
        assert result.dtype == np.float32 and result.flags.c_contiguous
        assert error(result, expected) < self.tolerance


class Function(Module):
    def __init__(self, function):
        self.function = function

    def __call__(self, *inputs):
        return self.function(*inputs)


def _targets():
    yield Target("cpu", "fast", "best", 1e-3)
    yield Target("cpu", "draft", "best", 4e-2)
    for lowering in ("best", "stock", "plain"):
        yield Target("cpu", "exact", lowering, 1e-5)
    yield Target("emulated", "fast", "hopper", 3e-3)
    yield Target("emulated", "exact", "ampere", 1e-5)
    yield Target("cpu", "fast", "as-cuda", 3e-3)
    yield Target("cpu", "exact", "as-cuda", 1e-5)
    yield Target("cpu", "fast", "as-metal", 3e-3)
    for device in ["rpc", *(device.name for device in auricle.devices()[1:])]:
        for lowering in ("best", "cuda", "portable") if device.startswith("cuda") else ("best",):
            yield Target(device, "fast", lowering, 3e-3)
            yield Target(device, "exact", lowering, 1e-5)
        yield Target(device, "draft", "best", 4e-2)


def _each_of(targets):
    marked = [
        pytest.param(t, marks=[pytest.mark.slow] * (t.device in ("emulated", "rpc")))
        for t in targets
    ]
    return pytest.mark.parametrize("target", marked, ids=str)


every_target = _each_of(_targets())
# For work that would take minutes in emulation.
every_real_target = _each_of(t for t in _targets() if t.device != "emulated")
every_stock_target = _each_of(
    t
    for t in _targets()
    if t.lowering.startswith("as-") or (t.lowering == "best" and t.device != "cpu")
)


def calls_per_step(plan):
    """Counts the kernel calls and ggml ops of each step. A view computes nothing."""
    return [
        sum(not is_view(ggml.ggml_graph_node(plan.graph, index)) for index in step.graph_nodes)
        for step in plan.steps
    ]

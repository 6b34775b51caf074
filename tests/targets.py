"""Every way to run an op on this machine. One table of tests runs on all of them."""

from dataclasses import dataclass

import numpy as np
import pytest

import auricle
from auricle.encoder import Encoder
from auricle.engine import Module
from auricle.engine.backend import Settings
from auricle.engine.compiled import CompiledModule
from auricle.weights_tools.source import Source

from .numpy_reference import error
from .toys import random_weights


@dataclass(frozen=True)
class Target:
    settings: Settings
    tolerance: float

    def __str__(self):
        return f"{self.settings.device}-{self.settings.lowering}-{self.settings.precision}"

    def load(self, model):
        return Encoder(Source.parse(model), self.settings)

    def check(self, module, reference, *shapes):
        """Compares a module or function with `reference(*inputs, weights)` on random values."""
        module = module if isinstance(module, Module) else Function(module)
        weights = random_weights({name: p.shape for name, p in module.parameters().items()})
        random = np.random.default_rng(1)
        inputs = [random.standard_normal(shape).astype(np.float32) for shape in shapes]
        with CompiledModule(module, weights, self.settings) as function:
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
    yield Target(Settings("cpu", "fast", 2), 1e-3)
    for lowering in ("best", "stock", "plain"):
        yield Target(Settings("cpu", "exact", 2, lowering), 1e-5)
    for device in auricle.devices()[1:]:
        yield Target(Settings(device.name, "fast"), 3e-3)


every_target = pytest.mark.parametrize("target", list(_targets()), ids=str)

"""Runs both sides of docs/from_transformers.md."""

import re

import numpy as np
import pytest

import auricle

from ..support import toys
from ..support.numpy_reference import error

pytestmark = pytest.mark.reference

PAGE = (toys.DATA.parents[1] / "docs/from_transformers.md").read_text()


def test_each_pair_gives_the_same(oracle, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    oracle("save_results", blocks[::2], toys.SAMPLE, tmp_path / "expected.npz")
    names = {"auricle": auricle, "path": toys.SAMPLE}
    with np.load(tmp_path / "expected.npz") as results:
        assert len(results) >= 6
        for block, expected in zip(blocks[1::2], results.values(), strict=True):
            exec(block, names)
            assert error(names.pop("result"), expected) < 3e-4, block

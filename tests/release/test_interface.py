"""A program written against any release keeps working. Additions pass; a removal fails."""

import copy
import json

import pytest

from ..support import toys
from .interface import breaks, describe
from .stored import RELEASES


@pytest.fixture(scope="module")
def present(toy, tmp_path_factory):
    return describe(toy.path, toys.SAMPLE, tmp_path_factory.mktemp("interface"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda release: release.name)
def test_nothing_released_has_changed(release, present):
    assert list(breaks(json.loads((release / "interface.json").read_text()), present)) == []


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda d: d.pop("auricle.engine.rotary"), "rotary is gone"),
        (lambda d: d["auricle.Encoder"].pop("dim"), "dim is gone"),
        (lambda d: d["auricle.ModelError"].pop("base AuricleError"), "AuricleError is gone"),
        (lambda d: d["options"].pop("trim"), "trim is gone"),
        (lambda d: d["$ auricle plot"].pop("--colour"), "--colour is gone"),
        (lambda d: d["$ auricle embed"]["--precision"]["choices"].pop(), "the choices of"),
        (lambda d: d["auricle.load"]["device"].update(default="'cpu'"), "the default of device"),
        (lambda d: d["auricle.convert"]["output"].update(place=2), "the place of output"),
        (lambda d: d["auricle.load"].update(token={"default": "(required)"}), "token is new"),
    ],
)
def test_a_break_is_noticed_but_its_undoing_is_no_break(present, change, complaint):
    changed = copy.deepcopy(present)
    change(changed)
    (found,) = breaks(present, changed)
    assert complaint in found
    if "gone" in complaint or "choices" in complaint:
        assert list(breaks(changed, present)) == []

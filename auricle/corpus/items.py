"""One input of a corpus job, and the name that its output takes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from ..errors import CorpusError
from ..files import absolute

STATE_FOLDER = ".auricle"


class Item(NamedTuple):
    """`path` is absolute. `id` names the output, with / between folders."""

    id: str
    path: str
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Naming:
    keep_extension: bool = False
    keep_path: bool = False

    def item(
        self, path: str, root: str, start: float | None = None, end: float | None = None
    ) -> Item:
        """Named by its path within `root`, the absolute folder that it was found from."""
        path, inside = absolute(path), os.path.join(root, "")
        is_inside = path.startswith(inside) and not self.keep_path
        name = path[len(inside if is_inside else PurePath(path).anchor) :].replace(os.sep, "/")
        name = name if self.keep_extension else os.path.splitext(name)[0]
        if start is not None or end is not None:
            name += f"_{_seconds(start or 0)}-{'end' if end is None else _seconds(end)}"
        return Item(name, path, start, end)


def distinct(items: Iterable[Item]) -> list[Item]:
    """Drops exact repeats, and refuses two inputs with one output."""
    by_id: dict[str, Item] = {}
    ignores_case = sys.platform in ("darwin", "win32")
    for item in items:
        other = by_id.setdefault(item.id.casefold() if ignores_case else item.id, item)
        if other != item:
            raise CorpusError(
                f"{other.path} and {item.path} would both be named {item.id!r}; "
                + _remedy(other, item)
            )
    return list(by_id.values())


def check_id_is_a_path(item: Item) -> None:
    parts = item.id.replace("\\", "/").split("/")
    has_drive = bool(os.path.splitdrive(item.id)[0])
    if has_drive or "\0" in item.id or {"", ".", "..", STATE_FOLDER} & {*parts}:
        raise CorpusError(f"the id {item.id!r} of {item.path} is no path inside the output folder")


def _remedy(one: Item, other: Item) -> str:
    stems = [os.path.splitext(item.path)[0] for item in (one, other)]
    if one.path == other.path or len({os.path.basename(stem).casefold() for stem in stems}) > 1:
        return "give each row its own id"
    if stems[0] == stems[1]:
        return "--keep-extension tells them apart"
    return "--keep-path tells them apart, unless a manifest gives that id"


def _seconds(value: float) -> str:
    return f"{value:.5f}".rstrip("0").rstrip(".")

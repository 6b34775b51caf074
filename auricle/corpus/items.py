"""One input of a corpus job, and the name that its output takes."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, NamedTuple

from ..audio import SAMPLE_RATE
from ..audio.shelf import SAMPLES_KEPT
from ..errors import CorpusError
from ..files import absolute

STATE_FOLDER = ".auricle"


# The most that a cell of a Parquet file can hold.
MAX_MEMBER_BYTES = 2 << 30


class Member(NamedTuple):
    """A clip inside a shard. `place` is its offset in a tar, with `size`, or its row."""

    name: str
    place: int
    size: int = 0
    column: int = 0


class Item(NamedTuple):
    """`path` is absolute. `id` names the output, with / between folders.

    One with a `problem` is known to fail. `cells` are its list's other columns.
    """

    id: str
    path: str
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    member: Member | None = None
    problem: str | None = None
    cells: Mapping[str, Any] = MappingProxyType({})

    @property
    def source(self) -> str:
        return f"{self.path}: {self.member.name}" if self.member else self.path

    @property
    def is_segment(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def audio_and_id(self) -> tuple[Any, ...]:
        return self[:6]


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
        if other.audio_and_id != item.audio_and_id:
            raise CorpusError(
                f"{other.source} and {item.source} would both be named {item.id!r}; "
                + _remedy(other, item)
            )
    return list(by_id.values())


def by_recording(items: Iterable[Item]) -> list[list[Item]]:
    """The items of each file, in the order that reads it once."""
    recordings: dict[str, list[Item]] = {}
    for item in items:
        recordings.setdefault(item.path, []).append(item)
    return [_in_reading_order(rows) if len(rows) > 1 else rows for rows in recordings.values()]


def _in_reading_order(rows: list[Item]) -> list[Item]:
    """Too little is kept of a long segment for others that overlap it, so the long ones come
    after the rest, a channel at a time."""
    longest = SAMPLES_KEPT / SAMPLE_RATE / len({item.channel for item in rows}) / 2

    def place(item: Item) -> tuple[int, bool, str, float]:
        is_long = (item.end or math.inf) - (item.start or 0) > longest
        member = item.member.place if item.member else 0
        return member, is_long, str(item.channel) * is_long, item.start or 0

    return sorted(rows, key=place)


def leads_outside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    has_drive = bool(os.path.splitdrive(name)[0])
    return has_drive or "\0" in name or bool({"", ".", "..", STATE_FOLDER} & {*parts})


def check_id_is_a_path(item: Item) -> None:
    if leads_outside(item.id) and not item.problem:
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

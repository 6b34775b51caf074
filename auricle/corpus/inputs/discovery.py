"""Turns folders, globs, lists, shards and files into a job's items."""

from __future__ import annotations

import os
import re
import warnings
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...errors import AuricleWarning, CorpusError
from ...files import absolute
from ..items import Item, Naming, distinct, leads_outside
from .kinds import holds_its_audio, is_annotation, is_list, is_shard, rows_of
from .listing import Listing, Reading, Row
from .searching import (
    COMMON_SUFFIXES,
    audio_among,
    is_glob,
    matches,
    names_an_extension,
    walk,
)

_OTHER_ARCHIVES = re.compile(r"\.(zip|7z|rar|(tar\.)?(bz2|xz|zst|lz4)|tbz2?|txz|arrow|ark|gz)$")


class _Found(NamedTuple):
    """A file, and the folder that it was found from. A list may have no such folder."""

    path: str
    top: str | None
    is_list: bool = False
    keeps_extension: bool = False


@dataclass(frozen=True)
class Share:
    """One of the parts that a job is split into."""

    index: int = 0
    count: int = 1
    by_recording: bool = False

    def has(self, item: Item) -> bool:
        # By the file's name, since machines may mount its folder in different places.
        key = os.path.basename(item.path) if self.by_recording and not item.member else item.id
        return zlib.crc32(os.fsencode(key)) % self.count == self.index


class Corpus(NamedTuple):
    """`rows` are the items as a table lists them: a list's repeats keep their places."""

    rows: list[Item]
    items: list[Item]
    mine: list[Item]


def discover(
    inputs: Iterable[str], naming: Naming, reading: Reading, share: Share, output: str
) -> Corpus:
    """Only a table needs all of the job's items. Otherwise other parts' shards are left unread."""
    files = {given: [file for file in _files(given) if file.path != output] for given in inputs}
    if not any(file.is_list for found in files.values() for file in found):
        for name in ("root", "columns"):
            if getattr(reading, name):
                raise ValueError(f"{name} is for manifests, and no input is one")
    shards = sorted({f.path for found in files.values() for f in found if is_shard(f.path)})
    # With enough shards to go round, each is read by one part.
    is_dealt = len(shards) >= share.count > 1
    owners = {path: n % share.count for n, path in enumerate(shards)} if is_dealt else {}

    rows, seen, is_partial = list[Item](), set[object](), False
    for given, found in files.items():
        count = 0
        for file in found:
            if owners.get(file.path, share.index) != share.index and _is_left_unread(file, reading):
                count, is_partial = count + 1, True
                continue
            items = _items(file, naming, reading)
            count += len(items)
            if (key := absolute(file.path) if file.is_list else items[0].audio_and_id) not in seen:
                seen.add(key)
                rows += items
        if not count and found and len(files) > 1:
            warnings.warn(f"{given}: has no rows", AuricleWarning, stacklevel=2)
        elif not count:
            raise CorpusError(f"{given}: has no audio files")
    items = distinct(rows)
    if not is_partial:
        _check_some_exist(items)

    def is_mine(item: Item) -> bool:
        is_owned = item.member and item.path in owners
        return owners[item.path] == share.index if is_owned else share.has(item)

    return Corpus(rows, items, list(filter(is_mine, items)))


def is_single_file(given: str) -> bool:
    """Whether this could name one audio file, present or not."""
    return not (os.path.isdir(given) or is_list(given))


def _is_left_unread(file: _Found, reading: Reading) -> bool:
    return not reading.keeps_cells and holds_its_audio(Listing(file.path, reading))


def _check_some_exist(items: Sequence[Item]) -> None:
    """Some missing files are failures to report. Nothing but missing files is a mistake."""
    if not items:
        raise CorpusError("there are no inputs")
    if not any(os.path.lexists(item.path) for item in items):
        others = ", nor is any other input there" if len(items) > 1 else ""
        advice = "for a list, --root says where its paths start"
        if any(separator in items[0].path for separator in "|\t,"):
            advice += ", and --columns path=1 takes a line's first field"
        raise CorpusError(f"{items[0].path}: there is no such file or folder{others}; {advice}")


def _files(given: str) -> list[_Found]:
    path = absolute(given)
    if os.path.isdir(given):
        return _searched(path, list(walk(path)))
    if is_glob(given):
        top, paths = matches(given)
        # A pattern that names an extension is taken at its word.
        if names_an_extension(given):
            return [_named(path, top) for path in paths]
        return _searched(top, paths)
    return [_named(path if is_shard(given) or not is_list(given) else given, None)]


def _named(path: str, top: str | None) -> _Found:
    if is_list(path):
        return _Found(path, top, is_list=True)
    if archive := _OTHER_ARCHIVES.search(path.lower()):
        raise CorpusError(
            f"{path}: a {archive[0]} archive is not read; unpack it, or give tar or Parquet shards"
        )
    return _Found(path, top or os.path.dirname(path))


def _searched(top: str, paths: Sequence[str]) -> list[_Found]:
    """The audio files or, if there are none, Kaldi's lists, the shards or the annotations."""
    scp = os.path.join(top, "wav.scp")
    if audio := list(audio_among(paths)):
        if {scp, os.path.join(top, "segments")} <= {*paths}:
            message = f"{top}: its audio files are read whole; for its segments, give its wav.scp"
            warnings.warn(message, AuricleWarning, stacklevel=2)
        stems = Counter(os.path.splitext(path)[0] for path in audio)
        split = ((path, *os.path.splitext(path)) for path in audio)
        return [
            _Found(path, top, False, stems[stem] > 1 and suffix.lower() not in COMMON_SUFFIXES)
            for path, stem, suffix in split
        ]
    lists = [scp] if scp in paths else [*filter(is_shard, paths)] or filter(is_annotation, paths)
    return [_Found(path, top, True) for path in lists if not os.path.basename(path).startswith(".")]


def _items(file: _Found, naming: Naming, reading: Reading) -> list[Item]:
    if file.is_list:
        return items_of(Listing(file.path, reading, file.top), naming)
    own = replace(naming, keep_extension=True) if file.keeps_extension else naming
    item = own.item(file.path, file.top or "")
    is_bare = file.keeps_extension and not os.path.splitext(file.path)[1]
    return [item._replace(id=f"{item.id}.audio") if is_bare else item]


def items_of(listing: Listing, naming: Naming) -> list[Item]:
    rows = list(rows_of(listing))
    if rows and rows[0].member:
        return list(_members(rows, naming))
    items = [_item(row, naming) for row in rows]
    # Only where two sides of one stretch would share a name do names tell the channel.
    sides = {(item.id, item.channel) for row, item in zip(rows, items, strict=True) if not row.id}
    if len(sides) == len({name for name, _ in sides}):
        return items
    return [
        item if row.id or row.channel is None else item._replace(id=f"{item.id}_ch{row.channel}")
        for row, item in zip(rows, items, strict=True)
    ]


def _item(row: Row, naming: Naming) -> Item:
    name = row.id or naming.item(row.path, row.folder, row.start, row.end).id
    return Item(name, row.path, row.start, row.end, row.channel, row.member, row.problem, row.cells)


def _members(rows: Sequence[Row], naming: Naming) -> Iterator[Item]:
    """A member is named within its shard's name. A name that cannot be used fails it alone."""
    shard = naming.item(rows[0].path, rows[0].folder).id
    shard = shard if naming.keep_extension else re.sub(r"\.tar$", "", shard, flags=re.I)
    taken: set[str] = set()
    for row in rows:
        assert row.member
        whole = f"{shard}/{row.member.name}"
        name = row.id or (whole if naming.keep_extension else os.path.splitext(whole)[0])
        name, problem = whole if name in taken and not row.id else name, row.problem
        if leads_outside(row.id or row.member.name) or leads_outside(name):
            problem = "its name would lead outside the output"
        elif name in taken:
            problem = "an earlier member has its name"
        name = f"{name} (at {row.member.place})" if name in taken else name
        taken.add(name)
        yield _item(row._replace(id=name, problem=problem), naming)

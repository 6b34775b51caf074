"""WebDataset's shards, and any other tar of audio files. Nothing in one is ever unpacked."""

from __future__ import annotations

import gzip
import json
import posixpath
import tarfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import IO, Any, cast

from ...files import absolute, cause_of
from ..items import MAX_MEMBER_BYTES, Member
from .listing import Listing, Row
from .searching import AUDIO_SUFFIXES

_TEXT_SUFFIXES = (".txt", ".text", ".cls", ".transcript", ".lab")
_MAX_LABEL_BYTES = 16 << 20
_DAMAGE = (OSError, EOFError, zlib.error, tarfile.TarError, ValueError, MemoryError, OverflowError)


def tar_rows(listing: Listing) -> Iterator[Row]:
    """Members whose names agree up to the first dot are one sample, and share its labels."""
    rows, labels = [], defaultdict[str, dict[str, Any]](dict)
    shard = Row(absolute(listing.file), listing.top)
    for tar, entry in _entries(shard.path):
        if isinstance(entry, Member):
            rows.append(shard._replace(member=entry, problem="the shard is cut off or damaged"))
            continue
        name = posixpath.normpath(entry.name)
        folder, base = posixpath.split(name)
        key, suffix = (
            posixpath.join(folder, base.split(".")[0]),
            posixpath.splitext(base)[1].lower(),
        )
        if entry.isdir() or base.startswith("._"):
            continue
        if suffix in AUDIO_SUFFIXES:
            member = Member(name, entry.offset_data, entry.size)
            rows.append(shard._replace(member=member, cells=labels[key], problem=_problem(entry)))
        elif listing.reading.keeps_cells and suffix in (".json", *_TEXT_SUFFIXES):
            try:
                labels[key] |= _labels(tar, entry, base.partition(".")[2])
            except (*_DAMAGE, RecursionError) as error:
                listing.warn(f"the labels in {name} cannot be read: {cause_of(error)}")
    yield from rows


def _problem(entry: tarfile.TarInfo) -> str | None:
    if not entry.isreg() or entry.issparse():
        return "is a link, or otherwise no plain file"
    if entry.size > MAX_MEMBER_BYTES:
        return f"is over the limit of {MAX_MEMBER_BYTES >> 30} GiB for a shard's member"
    return None


def _labels(tar: tarfile.TarFile, entry: tarfile.TarInfo, extension: str) -> dict[str, Any]:
    if _problem(entry) or entry.size > _MAX_LABEL_BYTES:
        raise ValueError(f"it is no plain file of at most {_MAX_LABEL_BYTES >> 20} MiB")
    data = cast(IO[bytes], tar.extractfile(entry)).read()
    if not extension.lower().endswith("json"):
        return {extension: data.decode("utf-8-sig").removesuffix("\n")}
    value = json.loads(data, parse_constant=lambda constant: None)
    return value if isinstance(value, dict) else {extension: value}


def _entries(path: str) -> Iterator[tuple[Any, tarfile.TarInfo | Member]]:
    """Each header, and a `Member` for each place where headers may have been lost."""
    lost: list[int] = []
    state = {"is_lost": False, "has_ended": False}

    class Watched(tarfile.TarInfo):
        """tarfile passes over what is no header without a word."""

        @classmethod
        def fromtarfile(cls, tar: tarfile.TarFile) -> Any:
            try:
                entry = super().fromtarfile(tar)
            except tarfile.HeaderError as error:
                kind = type(error).__name__
                state["has_ended"] |= kind == "EOFHeaderError"
                if kind == "InvalidHeaderError" and not state["is_lost"]:
                    state["is_lost"] = True
                    lost.append(tar.offset)
                raise
            state.update(is_lost=False, has_ended=False)
            return entry

    offset = 0
    with ExitStack() as stack:
        try:
            file = stack.enter_context(_opened(path))
            # Past zeros and damage alike, so that one bad header costs one member.
            tar = stack.enter_context(
                tarfile.open(mode="r:", fileobj=file, ignore_zeros=True, tarinfo=Watched)
            )
            while entry := tar.next():
                offset = tar.offset
                yield tar, entry
        except _DAMAGE:
            state["has_ended"] = False
    if not state["has_ended"] and not state["is_lost"]:
        lost.append(offset)
    yield from ((None, Member(f"(byte {place})", place)) for place in lost)


def _opened(path: str) -> IO[bytes]:
    with open(path, "rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], (gzip.open if is_gzipped else open)(path, "rb"))


class TarReader:
    """A gzipped shard is inflated once, if its members are asked for in order."""

    def __init__(self, path: str) -> None:
        self._file = _opened(path)

    def chunks(self, member: Member) -> Iterator[bytes]:
        left = member.size
        with suppress(EOFError, zlib.error, gzip.BadGzipFile):
            self._file.seek(member.place)
            while left and (chunk := self._file.read(min(left, 1 << 20))):
                left -= len(chunk)
                yield chunk
        if left:
            raise OSError("the shard is cut off or damaged there")

    def close(self) -> None:
        self._file.close()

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
    rows, labels = [], defaultdict[str, dict[str, Any]](dict)
    shard = Row(absolute(listing.file), listing.top)
    for tar, entry in _entries(shard.path):
        if isinstance(entry, Member):
            rows.append(shard._replace(member=entry, problem="the shard is cut off or damaged"))
            continue
        name = posixpath.normpath(entry.name)
        suffix = posixpath.splitext(name)[1].lower()
        if entry.isdir() or posixpath.basename(name).startswith("._"):
            continue
        if suffix in AUDIO_SUFFIXES:
            member = Member(name, entry.offset_data, entry.size)
            rows.append(shard._replace(member=member, problem=_problem(entry)))
        elif listing.reading.keeps_cells and suffix in (".json", *_TEXT_SUFFIXES):
            try:
                labels[_sample_of(name)][name] = _label(tar, entry, suffix)
            except (*_DAMAGE, RecursionError) as error:
                listing.warn(f"the labels in {name} cannot be read: {cause_of(error)}")
    stems = {posixpath.splitext(row.member.name)[0] for row in rows if row.member}
    paired = {
        sample
        for sample, files in labels.items()
        if {posixpath.splitext(name)[0] for name in files} & stems - {sample}
    }
    for row in rows:
        assert row.member
        sample = _sample_of(row.member.name)
        own = posixpath.splitext(row.member.name)[0] if sample in paired else sample
        yield row._replace(cells=_cells(own, labels.get(sample, {}), is_exact=sample in paired))


def _sample_of(name: str) -> str:
    """As WebDataset has it: the name up to its first dot."""
    folder, base = posixpath.split(name)
    return posixpath.join(folder, base.split(".")[0])


def _cells(stem: str, labels: dict[str, Any], is_exact: bool) -> dict[str, Any]:
    """Where clips such as talk.001.wav have label files of their own, each takes only those."""
    names = [stem + suffix for suffix in (".json", *_TEXT_SUFFIXES)] if is_exact else labels
    cells: dict[str, Any] = {}
    for name in filter(labels.__contains__, names):
        value = labels[name]
        cells |= value if isinstance(value, dict) else {name[len(stem) + 1 :]: value}
    return cells


def _problem(entry: tarfile.TarInfo) -> str | None:
    if not entry.isreg() or entry.issparse():
        return "is a link, or otherwise no plain file"
    if entry.size > MAX_MEMBER_BYTES:
        return f"is over the limit of {MAX_MEMBER_BYTES >> 30} GiB for a shard's member"
    return None


def _label(tar: tarfile.TarFile, entry: tarfile.TarInfo, suffix: str) -> Any:
    if _problem(entry) or entry.size > _MAX_LABEL_BYTES:
        raise ValueError(f"it is no plain file of at most {_MAX_LABEL_BYTES >> 20} MiB")
    data = cast(IO[bytes], tar.extractfile(entry)).read()
    if suffix == ".json":
        return json.loads(data, parse_constant=lambda constant: None)
    return data.decode("utf-8-sig").removesuffix("\n")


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

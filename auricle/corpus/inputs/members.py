"""Opens the members of shards, one after another."""

from __future__ import annotations

from collections.abc import Iterator

from ..items import Item, Member
from .parquet_shards import ParquetReader
from .tar_shards import TarReader


class Members:
    """It keeps the last shard open."""

    def __init__(self) -> None:
        self._open: tuple[str, TarReader | ParquetReader] | None = None

    def audio_of(self, item: Item) -> str | MemberFile:
        return (
            MemberFile(item.source, self._chunks(item.path, item.member))
            if item.member
            else item.path
        )

    def close(self) -> None:
        if self._open:
            (_, reader), self._open = self._open, None
            reader.close()

    def _chunks(self, path: str, member: Member) -> Iterator[bytes]:
        if not self._open or self._open[0] != path:
            self.close()
            kind = ParquetReader if path.lower().endswith(".parquet") else TarReader
            self._open = path, kind(path)
        yield from self._open[1].chunks(member)


class MemberFile:
    """As much of a file as it takes to be copied. Nothing is read, or fails, until then."""

    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        self.name, self._chunks = name, chunks

    def read(self, size: int) -> bytes:
        return next(self._chunks, b"") if size else b""

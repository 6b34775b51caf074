"""Every kind of list and shard. The first whose name and content fit reads the file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import NamedTuple

from . import annotations as marks
from . import lhotse, parquet_shards, tar_shards, toolkits
from .listing import Listing, Row
from .manifests import manifest_rows
from .records import JSON_SUFFIXES, LIST_SUFFIXES, TABLE_SUFFIXES


class Kind(NamedTuple):
    """`endings` are of a file's lower-case path, less any .gz."""

    endings: tuple[str, ...]
    read: Callable[[Listing], Iterable[Row]]
    fits: Callable[[Listing], bool] = lambda listing: True
    takes_columns: bool = False


_TAR, _PARQUET = (".tar", ".tgz"), (".parquet",)
_MANIFESTS = (*TABLE_SUFFIXES, *JSON_SUFFIXES, *LIST_SUFFIXES, *_PARQUET)

KINDS = (
    Kind(_TAR, tar_shards.tar_rows),
    Kind(_PARQUET, parquet_shards.parquet_rows, parquet_shards.holds_audio, takes_columns=True),
    Kind((".scp", "/segments"), toolkits.kaldi_rows),
    Kind((".rttm",), marks.rttm_rows),
    Kind((".textgrid",), marks.textgrid_rows),
    Kind(JSON_SUFFIXES, lhotse.lhotse_rows, lhotse.is_lhotses),
    Kind(TABLE_SUFFIXES, toolkits.fairseq_rows, toolkits.is_fairseqs),
    Kind(_MANIFESTS, toolkits.speechbrain_rows, toolkits.is_speechbrains, takes_columns=True),
    Kind(_MANIFESTS, toolkits.common_voice_rows, toolkits.is_common_voices, takes_columns=True),
    Kind(_MANIFESTS, manifest_rows, takes_columns=True),
)


def is_list(path: str) -> bool:
    return any(_ends_with(path, kind.endings) for kind in KINDS)


def is_shard(path: str) -> bool:
    return _ends_with(path, _TAR + _PARQUET)


def is_annotation(path: str) -> bool:
    return _ends_with(path, (".rttm", ".textgrid"))


def holds_its_audio(listing: Listing) -> bool:
    """A Parquet file may only list its audio."""
    return listing.name.endswith(_TAR) or parquet_shards.holds_audio(listing)


def rows_of(listing: Listing) -> Iterable[Row]:
    kind = next(k for k in KINDS if _ends_with(str(listing.file), k.endings) and k.fits(listing))
    if listing.reading.columns and not kind.takes_columns:
        raise listing.error("its kind of list has fixed fields, so --columns does not apply")
    return kind.read(listing)


def _ends_with(path: str, endings: tuple[str, ...]) -> bool:
    return f"/{os.path.basename(path).lower()}".removesuffix(".gz").endswith(endings)

"""Reads a manifest into records with named cells, whatever its syntax."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from ...errors import CorpusError
from .delimited import layout_of, table_records
from .listing import Cells, Listing, Record
from .parquet_shards import parquet_records

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
LIST_SUFFIXES = (".txt", ".lst", ".list")


def records_of(listing: Listing) -> Iterator[Record]:
    if listing.name.endswith(".parquet"):
        return parquet_records(listing)
    if listing.name.endswith(JSON_SUFFIXES):
        return _json_records(listing)
    if layout := layout_of(listing):
        return table_records(listing, layout)
    chosen = listing.reading.columns.get("path")
    if listing.name.endswith(LIST_SUFFIXES) and not chosen:
        return _list_records(listing)
    raise listing.error(
        f"has no header with a column named {chosen or 'path (or file, or audio)'}; name the "
        "audio's column with --columns path=NAME, or with no header by its number, as in path=1"
    )


def first_record(listing: Listing) -> Cells:
    return next(records_of(listing), (0, dict[str, Any]()))[1]


def _list_records(listing: Listing) -> Iterator[Record]:
    for number, line in listing.lines():
        if not line.startswith("# "):
            # Windows' "Copy as path" adds quotes.
            yield number, {"path": line[1:-1] if re.fullmatch('".+"', line) else line}


def _json_records(listing: Listing) -> Iterator[Record]:
    first = _parsed(next(listing.lines(), (0, "{}"))[1])
    is_line = isinstance(first, dict) and not _holds_records(first)
    if not is_line and _holds_records(whole := _parsed(listing.text)):
        # A document has no lines to speak of, so its records are counted instead.
        by_id = isinstance(whole, dict)
        yield from enumerate(({"id": n, **x} for n, x in whole.items()) if by_id else whole, 1)
        return
    for number, line in listing.lines():
        if not isinstance(record := _parsed(line), dict):
            raise CorpusError(
                f"{listing.file}, line {number}: expected one JSON object on each line, "
                "or one array of them"
            )
        yield number, record


def _holds_records(value: Any) -> bool:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return bool(inner) and all(isinstance(record, dict) for record in inner)


def _parsed(text: str) -> Any:
    try:
        # Python writes a missing number as NaN.
        return json.loads(text, parse_constant=lambda constant: None)
    except (ValueError, RecursionError):
        return None

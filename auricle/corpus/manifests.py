"""Reads lists of audio files as people and spreadsheets save them."""

from __future__ import annotations

import csv
import filecmp
import io
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from ..encoding.options import checked_segment, clock_seconds
from ..errors import AuricleWarning, CorpusError
from ..files import absolute, cause_of

TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
LIST_SUFFIXES = (".txt", ".lst", ".list")
MANIFEST_SUFFIXES = (*TABLE_SUFFIXES, *JSON_SUFFIXES, *LIST_SUFFIXES)

MAX_MANIFEST_BYTES = 2 << 30
_TITLE_LINES = 20
_PATH_COLUMNS = (
    "path file filename file_name filepath file_path audio audio_path audio_filepath wav"
)
_ALIASES = {"start_time": "start", "start_s": "start", "end_time": "end", "end_s": "end"}
_ALIASES |= {"starttime": "start", "endtime": "end"}
_LOOKS_LIKE_A_TIME = re.compile(
    r"(start|begin|onset|offset|end|stop)(_.+|time.*|ms)?|from|to|t[01]"
)
_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Row:
    """`path` is absolute. `cells` are all the row's, by lower-case column name."""

    path: str
    id: str | None
    start: float | None
    end: float | None
    cells: dict[str, Any]


def read_manifest(manifest: Path) -> Iterator[Row]:
    text, suffix = _text_of(manifest), manifest.suffix.lower()
    records: Iterable[tuple[int, dict[str, Any]]]
    decimal_marks = "."
    if suffix in JSON_SUFFIXES:
        records = _json_records(manifest, text)
    elif header := _find_header(text):
        records = _table_records(manifest, text, *header)
        decimal_marks = _decimal_marks(_table_records(manifest, text, *header), header[1])
    elif suffix in LIST_SUFFIXES:
        records = _list_records(text)
    else:
        raise CorpusError(f"{manifest}: has no header with a column named path (or file, or audio)")

    folder = os.path.dirname(absolute(manifest))
    linked_folder = os.path.dirname(os.path.realpath(manifest)) if manifest.is_symlink() else None
    warned: set[str] = set()
    for line, cells in records:
        for name in cells.keys() - warned - {"start", "end", "offset"}:
            warned.add(name)
            if _LOOKS_LIKE_A_TIME.fullmatch(name):
                advice = "segments need start and end, in seconds"
                message = f"{manifest}: ignoring the column {name}; {advice}"
                warnings.warn(message, AuricleWarning, stacklevel=2)
        try:
            row = _row(cells, folder, decimal_marks)
            if linked_folder:
                row = _the_one_there(row, _row(cells, linked_folder, decimal_marks))
            yield row
        except (ValueError, TypeError, OverflowError) as error:
            raise CorpusError(f"{manifest}, line {line}: {error}") from None


def _the_one_there(beside_link: Row, beside_target: Row) -> Row:
    """A linked manifest's paths may start from either place: git-annex needs the link's."""
    if not os.path.exists(beside_target.path):
        return beside_link
    if not os.path.exists(beside_link.path):
        return beside_target
    if not filecmp.cmp(beside_link.path, beside_target.path):
        raise ValueError(
            f"the manifest is a link, so its path could be {beside_link.path} or "
            f"{beside_target.path}; give the manifest's real path, or a copy"
        )
    return beside_link


def column_name(heading: str) -> str:
    name = re.sub(
        r"[\s-]+", "_", re.sub(r"\s*[(\[](s|sec|seconds)[)\]]", "", heading.strip().lower())
    )
    return _ALIASES.get(name, name)


def _text_of(manifest: Path) -> str:
    try:
        if manifest.stat().st_size > MAX_MANIFEST_BYTES:
            raise CorpusError(f"{manifest}: is over the limit of {MAX_MANIFEST_BYTES >> 30} GiB")
        data = manifest.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise CorpusError(f"{manifest}: {cause_of(error)}") from None
    except UnicodeError as error:
        raise CorpusError(f"{manifest}: is not Unicode text; save it as UTF-8 ({error})") from None


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    numbered = enumerate(io.StringIO(text, newline=None), 1)
    return ((number, line.strip()) for number, line in numbered if line.strip())


def _list_records(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _lines(text):
        if not line.startswith("# "):
            # Windows' "Copy as path" adds quotes.
            yield number, {"path": line[1:-1] if re.fullmatch('".+"', line) else line}


def _json_records(manifest: Path, text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in _lines(text):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise CorpusError(f"{manifest}, line {number}: expected one JSON object on each line")
        yield number, {column_name(key): value for key, value in record.items()}


def _find_header(text: str) -> tuple[int, str] | None:
    """The number of lines above the header, and the delimiter."""
    candidates = []
    for above, line in enumerate(islice(io.StringIO(text[: 1 << 20], newline=None), _TITLE_LINES)):
        # With one column there is no delimiter, and a comma is part of a path: the tab wins ties.
        for delimiter in "\t;,|":
            names = [column_name(cell.strip(" '\"")) for cell in line.rstrip("\n").split(delimiter)]
            if set(names) & set(_PATH_COLUMNS.split()):
                candidates.append((sum(map(bool, names)), len(names), above, delimiter))
    # A title may be just "Audio", so a line of several headings is preferred.
    headers = [c for c in candidates if c[0] > 1] or candidates
    first_line = [header for header in headers if header[2] == headers[0][2]]
    return max(first_line, key=lambda header: header[1])[2:] if headers else None


def _table_records(
    manifest: Path, text: str, above: int, delimiter: str
) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = islice(io.StringIO(text, newline=None), above, None)
    # Tab-separated files often quote nothing, and then a quote is only text.
    is_bare = delimiter == "\t" and any(
        cell.count('"') % 2 for cell in re.findall(r'"[^\t\r\n]*', text)
    )
    quoting: Any = csv.QUOTE_NONE if is_bare and _is_rectangular(text, above) else csv.QUOTE_MINIMAL
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=delimiter != "\t"
    )
    try:
        names = [column_name(heading) for heading in next(reader)]
        if repeated := [
            n for n in ("id", "start", "end", *_PATH_COLUMNS.split()) if names.count(n) > 1
        ]:
            raise csv.Error(f"the column {repeated[0]} appears twice")
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells[len(names) :]):
                raise csv.Error(
                    f"{len(cells)} cells under {len(names)} headings; is a quote missing?"
                )
            if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("a quote that was never closed has swallowed several rows")
            if any(cells) and [column_name(cell) for cell in cells] != names:
                yield above + reader.line_num, dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise CorpusError(f"{manifest}, line {above + reader.line_num}: {error}") from None


def _is_rectangular(text: str, above: int) -> bool:
    lines = islice(io.StringIO(text, newline=None), above, None)
    return len({line.count("\t") for line in lines if line.strip()}) == 1


def _decimal_marks(records: Iterable[tuple[int, dict[str, Any]]], delimiter: str) -> str:
    """The marks that a time such as 1,500 may be trusted to use, going by the unambiguous times."""
    seen: set[str] = set()
    for _, cells in records:
        for time in (cells.get(name, "") for name in ("start", "end", "offset", "duration")):
            if not _MAYBE_THOUSANDS.fullmatch(time):
                seen.update(re.findall("[.,]", time)[-1:])
    if len(seen) == 1:
        return seen.pop()
    return "" if seen else "," if delimiter == ";" else "."


def _row(cells: dict[str, Any], folder: str, decimal_marks: str) -> Row:
    columns = ["path"] if "path" in cells else [n for n in _PATH_COLUMNS.split() if n in cells]
    if len(columns) > 1:
        raise ValueError(f"either of {' and '.join(columns)} could be the audio; name one path")
    path, name = cells[columns[0]] if columns else None, cells.get("id")
    if not path or not isinstance(path, str) or "\0" in path:
        raise ValueError("there is no path")
    if not isinstance(name, str | int | None):
        raise ValueError("an id must be text or an integer")
    os.fsencode(f"{path}{name}")

    start, end, offset = (
        _seconds(cells, name, decimal_marks) for name in ("start", "end", "offset")
    )
    start = offset if start is None else start
    # A duration with no start only describes the file.
    if end is None and start is not None:
        duration = _seconds(cells, "duration", decimal_marks)
        end = None if duration is None else start + duration
    path = os.path.join(folder, os.path.expanduser(path))
    if "\\" in path and not os.path.exists(path):
        path = path.replace("\\", "/")
    given_id = None if name in (None, "") else str(name)
    return Row(absolute(path), given_id, *checked_segment(start, end), cells)


def _seconds(cells: dict[str, Any], column: str, decimal_marks: str) -> Any:
    value = cells.get(column)
    if not isinstance(value, str):
        return value
    if not (text := value.strip()):
        return None
    if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in decimal_marks:
        raise ValueError(
            f"{column} {text!r} is ambiguous; write it with another number of decimals, or none"
        )
    if (seconds := clock_seconds(text)) is not None:
        return seconds
    if not re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text):
        raise ValueError(f"{column} {text!r:.40} is neither seconds nor hours:minutes:seconds")
    return float(text.replace(",", "."))

"""Makes a job's table from its journal, once every input is settled."""

from __future__ import annotations

import hashlib
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ..errors import AuricleWarning, CorpusError
from .destination import Destination
from .inputs.discovery import Corpus
from .items import Item
from .journal import Done, input_stamp, read_journals
from .tables import write_table

MAX_COLUMNS = 1000
_NOTE = "table.txt"


def check_columns(rows: Sequence[Item]) -> None:
    if len(headings := {heading for row in rows for heading in row.cells}) > MAX_COLUMNS:
        raise CorpusError(
            f"the inputs have {len(headings):,} columns, and a table takes {MAX_COLUMNS:,}; "
            "write to a folder instead"
        )


def assemble_table(target: Destination, corpus: Corpus, classes: Sequence[str] | None) -> int:
    """Writes the table once every input is done or has failed. Returns how many are not.

    With `classes`, the vectors are a classifier's logits.
    """
    with target.shared_lock():
        records, items = read_journals(target.state), corpus.items
        finished = {i.id for i in items if target.holds(i, input_stamp(i), records.get(i.id))}
        settled = finished | target.failures.ids()
        unsettled = sum(item.id not in settled for item in items)
        if unsettled and target.shard:
            return unsettled
        if not finished:
            _warn(f"{target.path}: no input succeeded, so it was not written")
            return 0
        if unsettled:
            _warn(
                f"{target.path}: lacks {unsettled:,} inputs that changed meanwhile; "
                "run the job again"
            )

        # Writing a large table again would be most of the time that a resumed job takes.
        rows, contents = [row for row in corpus.rows if row.id in finished], hashlib.sha256()
        for row in rows:
            contents.update(ascii((row.id, records[row.id].time, dict(row.cells))).encode())
        note = target.state / _NOTE
        if not note.exists() or note.read_text() != _stamp(target, contents.hexdigest()):
            if others := len(records.keys() - {item.id for item in items}):
                _warn(
                    f"{target.path}: holds this run's inputs only, not {others:,} embedded before"
                )
            with target.replacing(target.path) as file:
                write_table(
                    file,
                    target.format,
                    _columns(rows, records, classes, target.dtype),
                    lambda n: records[rows[n].id].vector(target.dtype),
                )
            note.write_text(_stamp(target, contents.hexdigest()))
        return 0


def time_of_assembly(target: Destination) -> int:
    """In nanoseconds, or 0 if it is not known. Unlike the table's date, it outlasts a copy."""
    with suppress(OSError, ValueError, IndexError):
        return int((target.state / _NOTE).read_text().split()[2])
    return 0


def _columns(
    rows: Sequence[Item], records: Mapping[str, Done], classes: Sequence[str] | None, dtype: str
) -> dict[str, list[Any]]:
    columns: dict[str, list[Any]] = {
        "id": [row.id for row in rows],
        "path": [row.path for row in rows],
        "duration": [float(records[row.id].seconds) for row in rows],
    }
    if classes:
        tops = (records[row.id].vector(dtype).argmax(-1) for row in rows)
        # With `spans`, a row has several.
        columns["top_label"] = [[classes[n] for n in x] if x.ndim else classes[x] for x in tops]
    if any(row.is_segment for row in rows):
        columns["start"] = [row.start or 0.0 for row in rows]
        ends = zip(rows, columns["start"], columns["duration"], strict=True)
        columns["end"] = [row.end or start + seconds for row, start, seconds in ends]
    headings = dict.fromkeys(heading for row in rows for heading in row.cells)
    if any(row.channel is not None for row in rows):
        columns["channel"] = [row.channel for row in rows]
    for heading in headings:
        values = [row.cells.get(heading) for row in rows]
        if heading == "channel" and _spell_the_same(values, columns.get("channel")):
            continue
        # In an .npz file it is a member's name.
        name = re.sub(r"[/\\\0]", "_", heading).encode(errors="backslashreplace").decode()[:200]
        while name in (*columns, "features"):
            name = f"manifest_{name}"
        columns[name] = values
    return columns


def _spell_the_same(written: Sequence[Any], channels: Sequence[int | None] | None) -> bool:
    def texts(values: Sequence[Any]) -> list[str]:
        return ["" if value is None else str(value) for value in values]

    return channels is not None and texts(written) == texts(channels)


def _warn(message: str) -> None:
    warnings.warn(message, AuricleWarning, stacklevel=2)


def _stamp(target: Destination, contents: str) -> str:
    return f"{contents} {input_stamp(Item('', str(target.path)))!a}"

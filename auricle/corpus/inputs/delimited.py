"""Reads tables of text as people and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ...errors import CorpusError
from .columns import PATH_HEADINGS, column_name
from .listing import Listing, Record

_TITLE_LINES = 20
_WELL_QUOTED = re.compile(r' *"([^"]|"")*" *')


class Layout(NamedTuple):
    """`above` counts the lines over the header, and is None if there is no header."""

    above: int | None
    delimiter: str


def layout_of(listing: Listing) -> Layout | None:
    chosen = listing.reading.columns.get("path")
    lines = [line[: 1 << 20].rstrip("\n") for line in islice(listing.all_lines(), _TITLE_LINES)]
    if isinstance(chosen, int):
        return _numbered_layout([line for line in lines if line.strip()], lines, chosen)
    wanted, candidates = {column_name(chosen)} if chosen else set(PATH_HEADINGS), []
    for above, line in enumerate(lines):
        # With one column there is no delimiter, and a comma is part of a path: the tab wins ties.
        for delimiter in "\t;,|":
            if wanted & set(names := _names(line, delimiter)):
                candidates.append((sum(map(bool, names)), len(names), above, delimiter))
    # A title may be just "Audio", so a line of several headings is preferred.
    headers = [c for c in candidates if c[0] > 1] or candidates
    first_line = [header for header in headers if header[2] == headers[0][2]]
    return Layout(*max(first_line, key=lambda header: header[1])[2:]) if headers else None


def _numbered_layout(filled: Sequence[str], lines: Sequence[str], path_column: int) -> Layout:
    delimiter = next((d for d in "\t|;, " if filled and all(d in line for line in filled)), "\t")
    heading = _names(filled[0], delimiter)[path_column - 1 : path_column] if filled else []
    has_header = bool(heading) and heading[0] in PATH_HEADINGS
    return Layout(lines.index(filled[0]) if has_header else None, delimiter)


def _names(line: str, delimiter: str) -> list[str]:
    return [column_name(cell.strip(" '\"")) for cell in line.split(delimiter)]


def table_records(listing: Listing, layout: Layout) -> Iterator[Record]:
    above, delimiter = layout.above or 0, layout.delimiter
    reader = csv.reader(
        islice(listing.all_lines(), above, None),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if _quotes_are_text(listing, layout) else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=delimiter != "\t",
    )
    try:
        written = [] if layout.above is None else [cell.strip() for cell in next(reader)]
        headings, names = _distinct(written), [column_name(heading) for heading in written]
        for row in reader:
            cells = [cell.strip() for cell in row]
            if layout.above is None:
                headings = _distinct([""] * len(cells))
            if any(cells[len(headings) :]):
                raise csv.Error(
                    f"{len(cells)} cells under {len(headings)} headings; is a quote missing?"
                )
            if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in cells):
                raise csv.Error("a quote that was never closed has swallowed several rows")
            is_header = len(cells) == len(names) and all(
                column_name(cell) == name for cell, name in zip(cells, names, strict=True)
            )
            if any(cells) and not is_header:
                cells += [""] * (len(headings) - len(cells))
                yield above + reader.line_num, dict(zip(headings, cells, strict=False))
    except csv.Error as error:
        raise CorpusError(f"{listing.file}, line {above + reader.line_num}: {error}") from None


def _distinct(headings: Sequence[str]) -> list[str]:
    names = [column_name(heading) for heading in headings]
    for name in ("id", "start", "end", *PATH_HEADINGS):
        if names.count(name) > 1:
            raise csv.Error(f"the column {name} appears twice")
    return [
        f"{heading or 'column'}_{n + 1}" if not heading or heading in headings[:n] else heading
        for n, heading in enumerate(headings)
    ]


def _quotes_are_text(listing: Listing, layout: Layout) -> bool:
    """Files with tabs or bars often quote nothing. Common Voice's never do."""
    if layout.delimiter not in "\t|" or '"' not in listing.text:
        return False
    widths, is_stray = set(), False
    for line in islice(listing.all_lines(), layout.above, None):
        if not line.isspace():
            cells = line.rstrip("\n").split(layout.delimiter)
            widths.add(len(cells))
            is_stray |= cells[0] == "client_id" or any(
                cell.lstrip().startswith('"') and not _WELL_QUOTED.fullmatch(cell) for cell in cells
            )
    return is_stray and len(widths) == 1

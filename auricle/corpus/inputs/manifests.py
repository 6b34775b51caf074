"""Turns a manifest's records into rows, and refuses it where their meaning is in doubt."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ...encoding.quantities import checked_segment
from . import channels, times
from .columns import ROLES, TIMES, Columns, roles_of, settles
from .delimited import layout_of
from .listing import Cells, Listing, Record, Row
from .records import LIST_SUFFIXES, TABLE_SUFFIXES, records_of

Roles = Mapping[str, str]


def manifest_rows(
    listing: Listing,
    records: Callable[[Listing], Iterator[Record]] = records_of,
    columns: Columns | None = None,
    elsewhere: Sequence[str] = (),
) -> list[Row]:
    """A toolkit may have its own `columns`, and start its paths from folders `elsewhere`."""
    return _Manifest(listing, records, columns or {}, elsewhere).checked_rows()


class _Manifest:
    def __init__(
        self,
        listing: Listing,
        records: Callable[[Listing], Iterator[Record]],
        columns: Columns,
        elsewhere: Sequence[str],
    ) -> None:
        self._listing, self._records, self._elsewhere = listing, records, elsewhere
        asked = listing.reading.columns
        overruled = {role for part, ways in ROLES.items() if settles(asked, part) for role in ways}
        self._chosen = {r: c for r, c in columns.items() if r not in overruled} | dict(asked)
        self._roles_by_headings: dict[tuple[str, ...], Roles] = {}

        # These go by a whole column, and not by a row.
        written_times, written_channels = [], []
        for _, cells, roles in self._with_roles():
            written_times += [cells.get(roles[r]) for r in (*TIMES, "offset") if r in roles]
            written_channels += [cells.get(roles["channel"])] if "channel" in roles else []
        self._check_chosen_exist()
        is_table = listing.name.endswith(TABLE_SUFFIXES + LIST_SUFFIXES)
        layout = layout_of(listing) if is_table else None
        self._marks = times.decimal_marks_of(written_times, layout.delimiter) if layout else "."
        self._guesses_times = not settles(self._chosen, *TIMES)
        self._guesses_channel = not settles(self._chosen, "channel")
        if self._guesses_channel and channels.are_labels(written_channels, self._starts_mono):
            self._set_aside("channel")

    def checked_rows(self) -> list[Row]:
        listing, (rows, ignored) = self._listing, self._rows()
        if not rows:
            return rows
        used = {role: h for roles in self._roles_by_headings.values() for role, h in roles.items()}
        if self._guesses_times and times.were_cut_already(listing, rows):
            listing.warn(
                "each file is as long as its row's segment, so it was cut already, and is read "
                f"whole; otherwise {times.HOW_TO_NAME}"
            )
            self._set_aside("start")
            rows, _ = self._rows()
        elif self._guesses_times:
            times.check_are_seconds(listing, rows, used)
        whole_files, repeats = self._repeats(rows)
        if self._guesses_channel:
            channels.check_repeats(listing, repeats)
            _, cells, roles = next(self._with_roles())
            if "channel" in used:
                rows = channels.with_channels_checked(listing, rows, used["channel"])
            else:
                channels.check_none_is_unread(listing, rows, _unread(cells, roles))
        if self._guesses_times:
            times.check_repeats(listing, whole_files)
        if ignored:
            named = ("columns " if len(ignored) > 1 else "column ") + " and ".join(ignored)
            listing.warn(f"ignoring the {named}, so whole files are read; {times.HOW_TO_NAME}")
        return rows

    def _starts_mono(self) -> bool:
        line, cells, roles = next(self._with_roles())
        with self._listing.at(line):
            first = self._listing.row(cells.get(roles.get("path", "")), self._elsewhere)
        return bool((found := self._listing.description(first.path)) and found.channels == 1)

    def _set_aside(self, role: str) -> None:
        self._chosen[role] = ""
        self._roles_by_headings.clear()

    def _rows(self) -> tuple[list[Row], list[str]]:
        """Also the headings that sound like times, in rows that are whole files."""
        listing, rows, ignored = self._listing, [], dict[str, None]()
        for line, cells, roles in self._with_roles():
            with listing.at(line):
                row = self._row(cells, roles)
                self._check_edges(row, roles)
            if self._guesses_times and row.start is None and row.end is None:
                ignored |= dict.fromkeys(times.unread_times(row.cells, with_lengths=False))
            rows.append(row if listing.reading.keeps_cells else row._replace(cells=_NO_CELLS))
        return rows, list(ignored)

    def _check_edges(self, row: Row, roles: Roles) -> None:
        """A segment's other edge may be in a column that is unread, or in another unit."""
        guessed = [roles[part] for part in TIMES if part in roles and part not in self._chosen]
        in_other_units = [role for role in roles if role.endswith(("_ms", "_sample"))]
        if guessed and in_other_units:
            raise ValueError(
                f"{roles[in_other_units[0]]} is not in seconds, so {guessed[0]} may not be either; "
                + times.HOW_TO_NAME
            )
        if (row.start is None) == (row.end is None):
            return
        lacking = ("start",) if row.start is None else ("end", "duration")
        if settles(self._chosen, *lacking):
            return
        if unread := times.unread_times(row.cells, with_lengths=True):
            raise ValueError(
                f"{' or '.join(unread)} may give its {lacking[0]}; {times.HOW_TO_NAME}"
            )

    def _with_roles(self) -> Iterator[tuple[int, Cells, Roles]]:
        for line, cells in self._records(self._listing):
            if (headings := tuple(cells)) not in self._roles_by_headings:
                with self._listing.at(line):
                    self._roles_by_headings[headings] = roles_of(headings, self._chosen)
            yield line, cells, self._roles_by_headings[headings]

    def _check_chosen_exist(self) -> None:
        seen = self._roles_by_headings
        for role, column in self._listing.reading.columns.items():
            if column and seen and not any(roles[role] in names for names, roles in seen.items()):
                there = ", ".join(next(iter(seen)))
                raise self._listing.error(f"has no column {column} for {role}, only {there:.500}")

    def _row(self, cells: Cells, roles: Roles) -> Row:
        def cell(role: str) -> Any:
            return cells.get(roles[role]) if role in roles else None

        if "path" not in roles:
            raise ValueError("there is no path; name its column with --columns path=NAME")
        row, name = self._listing.row(cell("path"), self._elsewhere), cell("id")
        if not isinstance(name, str | int | None):
            raise ValueError("an id must be text or an integer")
        os.fsencode(str(name))
        is_from_1 = "channel_from_1" in roles
        row = row._replace(
            id=None if name in (None, "") else str(name),
            channel=channels.channel_in(cell(ROLES["channel"][is_from_1]), int(is_from_1)),
            cells=_unread(cells, roles),
        )
        counts_samples = any(cell(f"{part}_sample") not in (None, "") for part in TIMES)
        found = self._listing.description(row.path) if counts_samples else None
        if counts_samples and not found:
            return row._replace(problem="cannot be read, so the rate of its samples is not known")

        def seconds(*ways: str) -> Any:
            for role, per_second in zip(ways, (1, 1000, found and found.rate), strict=False):
                value = times.number_in(cell(role), roles.get(role, ""), self._marks)
                if value is not None:
                    return value if per_second == 1 else value / per_second
            return None

        start, end = seconds(*ROLES["start"]), seconds(*ROLES["end"])
        start = seconds("offset") if start is None else start
        # A duration with no start only describes the file.
        if end is None and start is not None:
            duration = seconds(*ROLES["duration"])
            end = None if duration is None else start + duration
        start, end = checked_segment(start, end)
        return row._replace(start=start, end=end)

    def _repeats(self, rows: Sequence[Row]) -> tuple[dict[str, list[Cells]], list[list[Cells]]]:
        """The cells of rows that have the same audio, in groups: of whole files, and of all."""
        counts, groups = Counter(map(_audio_of, rows)), defaultdict(list)
        if len(counts) < len(rows):
            for row, (_, cells, roles) in zip(rows, self._with_roles(), strict=True):
                if counts[audio := _audio_of(row)] > 1:
                    # With no start, a duration was not read either.
                    read = {role: h for role, h in roles.items() if role != "duration"}
                    groups[audio].append(_unread(cells, read))
        whole = {
            path: group for (path, start, end, _), group in groups.items() if start is end is None
        }
        return whole, list(groups.values())


_NO_CELLS = Row("", "").cells


def _audio_of(row: Row) -> tuple[str, float | None, float | None, int | None]:
    return row.path, row.start, row.end, row.channel


def _unread(cells: Cells, roles: Roles) -> Cells:
    # A channel's own spelling may be a label too.
    read = {heading for role, heading in roles.items() if role not in ROLES["channel"]}
    return {heading: value for heading, value in cells.items() if heading not in read}

"""Which of a manifest's columns is which: by their headings, or as `columns` says."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

PATH_HEADINGS = (
    "path file filename file_name filepath file_path audio audio_path audio_filepath wav "
    "audio_file_name"
).split()
# The ways to give each part of a row, which differ in their units.
ROLES = {
    "path": ("path",),
    "id": ("id",),
    "start": ("start", "start_ms", "start_sample"),
    "end": ("end", "end_ms", "end_sample"),
    "duration": ("duration", "duration_ms", "duration_sample"),
    "channel": ("channel", "channel_from_1"),
}
TIMES = ("start", "end", "duration")
_ALIASES = {"start_time": "start", "start_s": "start", "end_time": "end", "end_s": "end"}
_ALIASES |= {"starttime": "start", "endtime": "end", "channel_selector": "channel"}
# Alone, one of these might only describe a clip. Beside its partner, it cannot.
_PAIRS = [("start", "stop"), ("start", "stop_time"), ("onset", "offset"), ("onset", "end")]
_PAIRS += [("begin", "end"), ("begin_time", "end")]

Columns = Mapping[str, str | int]


@lru_cache(1024)
def column_name(heading: str) -> str:
    name = re.sub(
        r"[\s-]+", "_", re.sub(r"\s*[(\[](s|sec|seconds)[)\]]", "", heading.strip().lower())
    )
    return _ALIASES.get(name, name)


def checked_columns(columns: Any) -> dict[str, str | int]:
    """A number counts from 1, and an empty name says that no column has the role."""
    if not isinstance(columns, Mapping):
        raise TypeError(f"columns must be a dict, such as {{'path': 'wav'}}, got {columns!r}")
    known, checked = [role for ways in ROLES.values() for role in ways], {}
    for role, column in columns.items():
        if role not in known:
            raise ValueError(f"columns: there is no role {role!r}, only {', '.join(known)}")
        if isinstance(column, bool) or not isinstance(column, str | int | None):
            raise TypeError(f"columns: {role} must be a heading or a number, got {column!r}")
        is_number = isinstance(column, int) or (column or "").isdecimal()
        checked[role] = int(column or 0) if is_number else column or ""
        if is_number and int(checked[role]) < 1:
            raise ValueError(f"columns: {role}={column} is no column; they count from 1")
    for ways in ROLES.values():
        if len(given := [role for role in ways if role in checked]) > 1:
            raise ValueError(f"columns: give {given[0]} or {given[1]}, not both")
    if checked.get("path") == "":
        raise ValueError("columns: path cannot be left empty")
    return checked


def settles(columns: Columns, *parts: str) -> bool:
    return any(role in columns for part in parts for role in ROLES[part])


def roles_of(headings: Sequence[str], chosen: Columns) -> dict[str, str]:
    """The heading for each role that has one. "offset" is where a row starts if it has no start.

    A chosen heading that a record lacks is an empty cell.
    """
    by_name = {column_name(heading): heading for heading in headings}
    roles = {role: _heading(column, headings, by_name) for role, column in chosen.items() if column}
    free = {name: heading for name, heading in by_name.items() if heading not in roles.values()}
    usual = {name: free[name] for name in (*ROLES, "offset") if name in free}
    for opener, closer in _PAIRS:
        has_others = ({"start", "end"} - {opener, closer}) & usual.keys()
        if opener in free and closer in free and not has_others:
            usual.pop("offset", None)
            usual |= {"start": free[opener], "end": free[closer]}
    if "path" not in usual and "path" not in roles:
        if len(paths := [name for name in PATH_HEADINGS[:-1] if name in free]) > 1:
            raise ValueError(
                f"either of {' and '.join(paths)} could be the audio; "
                "name one with --columns path=NAME"
            )
        if (name := paths[0] if paths else PATH_HEADINGS[-1]) in free:
            usual["path"] = free[name]
    part_of = {"offset": "start"}
    return {r: h for r, h in usual.items() if not settles(chosen, part_of.get(r, r))} | roles


def _heading(column: str | int, headings: Sequence[str], by_name: Mapping[str, str]) -> str:
    if isinstance(column, int):
        return headings[column - 1] if column <= len(headings) else f"number {column}"
    return column if column in headings else by_name.get(column_name(column), column)

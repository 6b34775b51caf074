"""Reads a manifest's times, and refuses those that could mean something else."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from ...encoding.option_texts import clock_seconds
from .listing import Cells, Listing, Row

_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_EDGE = re.compile(
    r"(seg|t|x)?(start|begin|beg|onset|offset|end|stop|finish)(time|ms|sec|frame|sample)?s?"
    r"|[tx](min|max)|t[012]|from|to"
)
_LENGTH = re.compile(r"t?dur(ation)?|len(gth)?|time(stamp)?|sec(ond)?s?|ms")
_QUALIFIER = re.compile(r"seg(ment)?|utt(erance)?|clip|in|s|frames?|samples?")
# Times that are only noticed, never read: with a unit, as minutes and seconds, or as a pair.
_LOOSE_TIME = re.compile(r"(?:(\d+):)?(\d+(?:\.\d+)?) ?(?:s|ms|sec)?")
_FILES_PROBED = 16
_SLACK_SECONDS = 0.05
HOW_TO_NAME = (
    "name the times with --columns start=NAME,end=NAME (or start_ms=, start_sample= and so on), "
    "or say that there are none with --columns start=,end="
)


def number_in(value: Any, heading: str, decimal_marks: str) -> Any:
    """None for an empty cell. What is not text is left to the caller to check."""
    if not isinstance(value, str):
        return value
    if not (text := value.strip()):
        return None
    if _MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in decimal_marks:
        raise ValueError(
            f"{heading} {text!r} is ambiguous; write it with another number of decimals, or none"
        )
    if (number := as_number(text)) is None:
        raise ValueError(f"{heading} {text!r:.40} is neither seconds nor hours:minutes:seconds")
    return number


def as_number(value: Any) -> float | None:
    if not isinstance(value, str):
        return value if isinstance(value, int | float) and not isinstance(value, bool) else None
    return float(value.replace(",", ".")) if _NUMBER.fullmatch(value) else clock_seconds(value)


def decimal_marks_of(times: Iterable[Any], delimiter: str) -> str:
    """The marks that a time such as 1,500 may be trusted to use, going by the unambiguous times."""
    seen: set[str] = set()
    for time in times:
        if isinstance(time, str) and not _MAYBE_THOUSANDS.fullmatch(time):
            seen.update(re.findall("[.,]", time)[-1:])
    if len(seen) == 1:
        return seen.pop()
    return "" if seen else "," if delimiter == ";" else "."


def unread_times(cells: Cells, with_lengths: bool) -> list[str]:
    """The headings that sound like a segment's edge, or its length, and have a time here."""
    return [
        heading
        for heading, value in cells.items()
        if _sounds_like_a_time(heading, with_lengths) and _loose_times(value)
    ]


@lru_cache(1024)
def _sounds_like_a_time(heading: str, with_lengths: bool) -> bool:
    """An edge is one in any company, but the length of a text or a response's time is none."""
    words = re.findall(r"[a-z\d]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    main = [word for word in words if not _QUALIFIER.fullmatch(word)]
    is_length = with_lengths and bool(main) and all(map(_LENGTH.fullmatch, main))
    return is_length or any(map(_EDGE.fullmatch, words))


def _loose_times(value: Any) -> tuple[float, ...]:
    if (number := as_number(value)) is not None:
        return (number,)
    parts = value if isinstance(value, list) else re.split("[-,]", str(value)[:60].strip("[]()"))
    found = [_LOOSE_TIME.fullmatch(str(part)[:30].strip()) for part in parts[:3]]
    times = tuple(60 * int(match[1] or 0) + float(match[2]) for match in found if match)
    return times if len(times) == len(found) <= 2 else ()


def check_repeats(listing: Listing, groups: Mapping[str, Sequence[Cells]]) -> None:
    """For each file, the unread cells of several rows that would all get the whole of it."""
    headings = list(dict.fromkeys(heading for group in groups.values() for heading in group[0]))
    times = {
        heading: {path: [_loose_times(x.get(heading)) for x in groups[path]] for path in groups}
        for heading in headings
    }
    varying = [h for h in headings if any(len({*x} - {()}) > 1 for x in times[h].values())]
    suspects = [heading for heading in varying if _sounds_like_a_time(heading, True)]
    for together in [*((heading,) for heading in varying), *pairwise(headings)]:
        if {*together} <= {*varying} and _could_be_edges(listing, [times[h] for h in together]):
            suspects += together
    if suspects:
        named = [h for h in headings if h in suspects or _sounds_like_a_time(h, False)]
        raise listing.error(
            f"rows of one file differ in {' and '.join(named)}, which may be times; {HOW_TO_NAME}"
        )
    if varying:
        listing.warn(
            f"rows of one file differ in {' and '.join(varying)}, and each gets the whole file; "
            + HOW_TO_NAME
        )


def _could_be_edges(
    listing: Listing, columns: Sequence[Mapping[str, Sequence[tuple[float, ...]]]]
) -> bool:
    """Whether they hold a start and a later end: in seconds, or a finer unit, inside the file."""
    for path in islice(columns[0], _FILES_PROBED):
        rows = [sum(cells, ()) for cells in zip(*(x[path] for x in columns), strict=True)]
        if not all(len(row) == 2 and 0 <= row[0] < row[1] for row in rows if row):
            return False
        if any(rows) and (found := listing.description(path)) and found.seconds:
            reach = max(row[1] for row in rows if row) / (found.seconds + _SLACK_SECONDS)
            if reach > 1 and not any(0.1 < reach / unit <= 1 for unit in (1000, found.rate)):
                return False
    return True


def check_are_seconds(listing: Listing, rows: Sequence[Row], roles: Mapping[str, str]) -> None:
    """Whole numbers that mostly lie far past their files' ends are samples or milliseconds."""
    times = [time for row in rows for time in (row.start, row.end) if time]
    # One end for all is a cap, or stands for the file's end, unless it is a round count of samples.
    is_cap = len(set(times)) == 1 and not any(row.start for row in rows) and times[0] % 4000
    if max(times, default=0) < 100 or any(time % 1 for time in times) or is_cap:
        return
    are_past = [(row.end or row.start or 0) > 3 * length for row, length in _probed(listing, rows)]
    if 2 * sum(are_past) > len(are_past):
        named = " and ".join(roles[r] for r in ("start", "offset", "end") if r in roles)
        raise listing.error(f"as seconds, {named} lie far past the files' ends; {HOW_TO_NAME}")


def were_cut_already(listing: Listing, rows: Sequence[Row]) -> bool:
    """Whether each file is as long as its segment, which says where it lay in a longer one."""
    later = [row for row in rows if (row.start or 0) > 2 * _SLACK_SECONDS and row.end]
    if len({row.path for row in later}) < len(later):
        return False
    spare = [abs((r.end or 0) - (r.start or 0) - length) for r, length in _probed(listing, later)]
    return bool(spare) and max(spare) <= _SLACK_SECONDS


def _probed(listing: Listing, rows: Sequence[Row]) -> list[tuple[Row, float]]:
    """The segments of the first few files, each with its file's length."""
    segments = [row for row in rows if row.start or row.end]
    paths = islice(dict.fromkeys(row.path for row in segments), _FILES_PROBED)
    lengths = {path: found.seconds for path in paths if (found := listing.description(path))}
    return [(row, length) for row in segments if (length := lengths.get(row.path))]

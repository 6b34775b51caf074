"""Reads a manifest's times, and refuses those that could mean something else."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from ...encoding.options import clock_seconds
from .listing import Cells, Listing, Row

_MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_EDGE = re.compile(
    r"(seg|t|x)?(start|begin|beg|onset|offset|end|stop|finish)(time|ms|sec|frame|sample)?s?"
    r"|[tx](min|max)|t[012]|from|to"
)
_LENGTH = re.compile(r"t?dur(ation)?|len(gth)?|time(stamp)?|sec(ond)?s?|ms")
_ROWS_PROBED = 16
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
    """The headings that sound like a segment's edge, or its length, and have a number here."""
    return [
        heading
        for heading, value in cells.items()
        if _sounds_like_a_time(heading, with_lengths) and as_number(value) is not None
    ]


@lru_cache(1024)
def _sounds_like_a_time(heading: str, with_lengths: bool) -> bool:
    words = re.findall(r"[a-z\d]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", heading).lower())
    return any(_EDGE.fullmatch(w) or (with_lengths and _LENGTH.fullmatch(w)) for w in words)


def check_repeats(listing: Listing, groups: Sequence[Sequence[Cells]]) -> None:
    """Each group is the unread cells of rows that would all get one file's whole audio."""
    headings = list(dict.fromkeys(heading for group in groups for heading in group[0]))
    numbers = {
        heading: [[as_number(cells.get(heading)) for cells in group] for group in groups]
        for heading in headings
    }
    varying = [h for h in headings if any(len({*group} - {None}) > 1 for group in numbers[h])]
    suspects = [heading for heading in varying if _sounds_like_a_time(heading, True)]
    for pair in pairwise(headings):
        if {*pair} <= {*varying} and _could_be_edges(*(numbers[heading] for heading in pair)):
            suspects += pair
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


def _could_be_edges(*columns: Sequence[Sequence[float | None]]) -> bool:
    starts, ends = ([number for group in column for number in group] for column in columns)
    pairs = [(a, b) for a, b in zip(starts, ends, strict=True) if a is not None and b is not None]
    return all(0 <= start < end for start, end in pairs)


def check_are_seconds(listing: Listing, rows: Sequence[Row], roles: Mapping[str, str]) -> None:
    """Whole numbers that all lie far past their files' ends are samples or milliseconds."""
    times = [time for row in rows for time in (row.start, row.end) if time]
    # A row of nines is a way to say "to the end".
    if max(times, default=0) < 100 or any(t % 1 for t in times) or _are_sentinels(times):
        return
    latest = (
        (row.end or row.start or 0, listing.description(row.path))
        for row in islice((row for row in rows if row.start or row.end), _ROWS_PROBED)
    )
    shares = [time / found.seconds for time, found in latest if found and found.seconds]
    if shares and min(shares) > 3:
        named = " and ".join(roles[r] for r in ("start", "offset", "end") if r in roles)
        raise listing.error(f"as seconds, {named} lie far past the files' ends; {HOW_TO_NAME}")


def _are_sentinels(times: Iterable[float]) -> bool:
    return len(distinct := set(times)) == 1 and bool(re.fullmatch("9+|10+", f"{max(distinct):.0f}"))

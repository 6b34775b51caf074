"""Reads a manifest's channels. The heading is also used for labels, and for counts from 1."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from ...audio.recording import MAX_CHANNELS
from .columns import column_name
from .listing import Cells, Listing, Row
from .times import as_number

_SIDES = {"a": 0, "b": 1, "l": 0, "r": 1, "left": 0, "right": 1}
_ALL = ("", "-1", "all", "average", "both", "mean", "mix", "mixed", "mono", "stereo")
_SOUNDS_LIKE_ONE = re.compile(r"(.*_)?(ch|chan|channel|side)(_?(id|idx|index|no|num|number))?")
_HOW_TO_NAME = (
    "name it with --columns channel=NAME if it counts from 0, or channel_from_1=NAME; "
    "or say that there is none with --columns channel="
)


def channel_in(value: Any, first: int = 0) -> int | None:
    """None is all of them."""
    if isinstance(value, list) and len(value) == 1:
        (value,) = value
    if value is None or (word := str(value).strip().lower()) in _ALL:
        return None
    if word in _SIDES:
        return _SIDES[word]
    number = as_number(word)
    if number is None or not 0 <= number - first < MAX_CHANNELS or number % 1:
        raise ValueError(
            f"channel {value!r:.40} is not a number from {first}, nor A, B, left or right; if the "
            "column is only a label, say so with --columns channel="
        )
    return int(number) - first


def are_labels(values: Iterable[Any]) -> bool:
    """Whether most are no channels of a sound: those of a broadcaster, perhaps."""
    balance = 0
    for value in values:
        try:
            balance -= channel_in(value) is not None
        except ValueError:
            balance += 1
    return balance > 0


def with_channels_checked(listing: Listing, rows: Sequence[Row], heading: str) -> list[Row]:
    """A mono file with one channel in all its rows was split from the others, and is that one."""
    of_file: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        if row.channel is not None:
            of_file[row.path].add(row.channel)
    has_zero, split = any(0 in channels for channels in of_file.values()), set()
    for path, channels in of_file.items():
        if 0 in channels or not (found := listing.description(path)):
            continue
        if found.channels == len(channels) == 1:
            split.add(path)
        elif max(channels) >= found.channels and not has_zero:
            raise listing.error(
                f"the column {heading} has no 0, and a {max(channels)} for {path}, whose last "
                f"channel is {found.channels - 1}; {_HOW_TO_NAME}"
            )
    if split:
        listing.warn(
            f"the column {heading} is taken as a label for {len(split):,} mono files, such as "
            f"{min(split)}; --columns channel= says that it is one"
        )
    return [row._replace(channel=None) if row.path in split else row for row in rows]


def check_repeats(listing: Listing, groups: Iterable[Sequence[Cells]]) -> None:
    """Each group is the unread cells of rows that would all get the same audio."""
    for group in groups:
        for heading in filter(_sounds_like_one, group[0]):
            if any(cells.get(heading) != group[0][heading] for cells in group):
                raise listing.error(
                    f"rows with the same audio differ in {heading}, which may be a channel; "
                    + _HOW_TO_NAME
                )


def check_none_is_unread(listing: Listing, rows: Sequence[Row], first: Cells) -> None:
    """Where turns alternate, no two rows have the same audio to give such a column away."""
    for heading in filter(_sounds_like_one, first):
        if not are_labels([first[heading]]):
            found = listing.description(rows[0].path)
            if found and found.channels > 1:
                listing.warn(f"ignoring the column {heading}; if it is a channel, {_HOW_TO_NAME}")


def _sounds_like_one(heading: str) -> bool:
    return bool(_SOUNDS_LIKE_ONE.fullmatch(column_name(heading)))

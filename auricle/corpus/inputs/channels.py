"""Reads a manifest's channels. The heading is also used for labels, and for counts from 1."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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
    number = as_number(re.sub(r"^ch(an|annel)?[ _-]?", "", word))
    if number is None or not 0 <= number - first < MAX_CHANNELS or number % 1:
        raise ValueError(
            f"channel {value!r:.40} is not a number from {first}, nor A, B, left or right; if the "
            "column is only a label, say so with --columns channel="
        )
    return int(number) - first


def are_labels(values: Iterable[Any], is_mono: Callable[[], bool]) -> bool:
    """Whether they are no channels of a sound, but those of a broadcaster, perhaps."""
    known = unknown = 0
    for value in values:
        try:
            known += channel_in(value) is not None
        except ValueError:
            unknown += 1
    return unknown > known or (unknown > 0 and is_mono())


def with_channels_checked(listing: Listing, rows: Sequence[Row], heading: str) -> list[Row]:
    """A mono file with one channel in all its rows was split from the others, and is that one.

    A column that always holds its file's number of channels is only a count.
    """
    of_file: dict[str, set[int]] = defaultdict(set)
    for row in rows:
        if row.channel is not None:
            of_file[row.path].add(row.channel)
    has_zero = any(0 in channels for channels in of_file.values())
    counts = {
        path: found.channels
        for path, channels in of_file.items()
        if 0 not in channels and (found := listing.description(path))
    }
    are_counts = not has_zero and all(of_file[path] == {counts[path]} for path in counts)
    labelled = {path for path in counts if are_counts or counts[path] == len(of_file[path]) == 1}
    for path in () if has_zero else sorted(counts.keys() - labelled):
        if max(of_file[path]) >= counts[path]:
            raise listing.error(
                f"the column {heading} has no 0, and a {max(of_file[path])} for {path}, whose "
                f"last channel is {counts[path] - 1}; {_HOW_TO_NAME}"
            )
    if labelled:
        listing.warn(
            f"the column {heading} is taken as a label for {len(labelled):,} files that have no "
            f"such channel, as {min(labelled)} has not; {_HOW_TO_NAME}"
        )
    return [row._replace(channel=None) if row.path in labelled else row for row in rows]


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
        if (found := listing.description(rows[0].path)) and found.channels > 1:
            listing.warn(f"ignoring the column {heading}; if it is a channel, {_HOW_TO_NAME}")


def _sounds_like_one(heading: str) -> bool:
    return bool(_SOUNDS_LIKE_ONE.fullmatch(column_name(heading)))

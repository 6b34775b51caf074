"""Finds the results of an earlier release that today's reading of their audio would change."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import closing

from ..audio.opening import description_of
from ..encoding.options import EncodeOptions
from .destination import Destination
from .items import Item, by_recording
from .journal import DECODING_REVISION, Done, Journal

# A header's length and a decoder's differ by an encoder's padding.
_SLACK_SECONDS = 0.15


def misread_among(
    items: Iterable[Item], records: Mapping[str, Done], target: Destination, options: EncodeOptions
) -> set[str]:
    """By each file's header and the seconds that were read. The journal notes either verdict."""
    old, misread = (i for i in items if records[i.id].decoding < DECODING_REVISION), set()
    with closing(Journal(target.state)) as journal:
        for rows in by_recording(old):
            found = description_of(rows[0].path)
            for item, done in ((item, records[item.id]) for item in rows):
                is_wrong = not found or found.is_in_pieces
                if found and found.seconds:
                    start, end = item.start or options["start"], item.end or options["end"]
                    expected = min(end or found.seconds, found.seconds) - (start or 0)
                    is_wrong |= abs(expected - done.seconds) > _SLACK_SECONDS
                if is_wrong:
                    misread.add(item.id)
                    journal.claim(item)
                elif target.is_table:
                    journal.add_vector(item, done.input, done.seconds, done.vector(target.dtype))
                else:
                    journal.add_file(item, done.input, done.seconds, done.size, done.shape)
    return misread

"""Divides a job's segments among array tasks and workers, and orders them for reading.

An array task is one part of a job that the option `shard` splits. A worker's task is a group of
segments. Apart from that option, a shard is a tar or Parquet file of audio, and a member is one
input in it.
"""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import PurePosixPath

from ..audio import SAMPLE_RATE
from ..audio.decoder_cache import SAMPLES_KEPT
from ..audio.segment import Segment, path_of
from ..files import absolute
from ..lists.finding import Found
from ..lists.inputs import read_all, shard_id
from ..lists.kinds import holds_its_audio
from ..lists.list_options import ListOptions
from ..lists.members import Member
from ..wording import option

# A worker's task takes at most this many members of a shard. The limit is high, because each task
# decompresses a gzipped shard from its start.
_MEMBERS_PER_TASK = 256


def task_count(name: str) -> int:
    """Returns the 8 of a name that ends in "-2-of-8", or 1 for a job that is not split."""
    return int(name.partition("-of-")[2] or 1)


class Share:
    """One array task's part of a job. With `by_recording`, a recording's rows stay together."""

    def __init__(self, shard: tuple[int, int] | None, by_recording: bool) -> None:
        is_pair = isinstance(shard, Sequence) and [*map(type, shard)] == [int, int]
        if shard is not None and not is_pair:
            raise TypeError(f"shard must be two integers, such as (3, 8), got {shard!r}")
        index, self._count = shard or (0, 1)
        if not 0 <= index <= self._count or self._count < 1:
            raise ValueError(
                f"{option('shard')}: there is no array task {index} of {self._count}; the count "
                "must be at least 1, and the index from 0 to the count"
            )
        # Schedulers count from 0 or from 1. Task N of N is taken as task 0, so both ways work.
        self._index, self._by_recording = index % self._count, by_recording
        self.suffix = f"-{self._index}-of-{self._count}" if self._count > 1 else ""
        # The array task that takes each shard, by path. Empty unless shards go whole to tasks.
        self._owners: dict[str, int] = {}

    def rows(self, inputs: Iterator[Found | Segment], options: ListOptions) -> Iterator[Segment]:
        """Yields the whole job's rows. Skips other array tasks' shards where that is safe."""
        found, rest = list[Found](), list[Segment]()
        for item in inputs:
            # An iterable of segments may be endless, so it is not read ahead.
            if isinstance(item, Segment):
                rest.append(item)
                break
            found.append(item)
        lists = {absolute(path): item.top for item in found for path in item.lists}
        shards = sorted(x for x in lists if self._count > 1 and holds_its_audio(x, options))
        # If there are at least as many shards as array tasks, each shard goes whole to one task.
        if len(shards) >= self._count:
            self._owners = {path: n % self._count for n, path in enumerate(shards)}
        # Skipping a shard is safe only if none of its ids can clash with another input's, and if
        # the output is not a table, which needs every row's labels.
        ids = {PurePosixPath(shard_id(path, lists[path], options).casefold()) for path in shards}
        have_distinct_prefixes = len(ids) == len(lists) and all(
            ids.isdisjoint(name.parents) for name in ids
        )
        ids_come_from_shards = not (
            rest or "id" in options.columns or any(item.files for item in found)
        )
        may_skip = have_distinct_prefixes and ids_come_from_shards and not options.keeps_labels
        unread = {path for path, owner in self._owners.items() if may_skip and owner != self._index}
        return read_all(chain(found, rest, inputs), options, unread)

    def has(self, segment: Segment) -> bool:
        """Tells whether a segment belongs to this array task."""
        if self._count == 1:
            return True
        if (path := path_of(segment)) in self._owners:
            return self._owners[path] == self._index
        # Only the file's name is hashed, since machines may mount its folder in different places.
        is_by_file = self._by_recording and isinstance(segment.audio, str)
        key = os.path.basename(path) if is_by_file else str(segment.id)
        return zlib.crc32(os.fsencode(key)) % self._count == self._index


def by_recording(segments: Iterable[Segment]) -> list[list[Segment]]:
    """Groups segments by their file, and orders each group so that the file is decoded once."""
    recordings: dict[str, list[Segment]] = {}
    for segment in segments:
        recordings.setdefault(path_of(segment), []).append(segment)
    return [_in_reading_order(rows) if len(rows) > 1 else rows for rows in recordings.values()]


def tasks_of(segments: Sequence[Segment], workers: int, least: int) -> Iterator[list[Segment]]:
    """Cuts segments into tasks for workers.

    A task has at least `least` segments, unless that would leave too few tasks to balance the
    workers. A recording's rows stay together. A shard is cut into groups of adjacent members.
    """
    # This many segments would give each worker about four tasks.
    balanced_size = max(len(segments) // (4 * workers), 1)
    task: list[Segment] = []
    for rows in by_recording(segments):
        step = (
            min(_MEMBERS_PER_TASK, balanced_size)
            if isinstance(rows[-1].audio, Member)
            else len(rows)
        )
        for first in range(0, len(rows), step):
            task += rows[first : first + step]
            if len(task) >= min(least, balanced_size):
                yield task
                task = []
    if task:
        yield task


def _in_reading_order(rows: list[Segment]) -> list[Segment]:
    """Sorts one file's rows by their start. Long rows go last, one channel at a time.

    A long row would push its own start out of the decoder's cache, so a row that overlaps it would
    need the file decoded again. A shard's members keep their order in the shard.
    """
    long_row_seconds = SAMPLES_KEPT / SAMPLE_RATE / len({row.channel for row in rows}) / 2

    def place(row: Segment) -> tuple[int, bool, str, float]:
        is_long = (row.end or math.inf) - (row.start or 0) > long_row_seconds
        member = row.audio.place if isinstance(row.audio, Member) else 0
        return member, is_long, str(row.channel) if is_long else "", row.start or 0

    return sorted(rows, key=place)

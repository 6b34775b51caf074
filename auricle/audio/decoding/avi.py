"""Steps through the chunks of an AVI, to find sound that FFmpeg would pass over.

An AVI has no timestamps, so whatever follows a loss would come too early.
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from typing import BinaryIO

from .headers import find, is_placeholder, read_at, size_of

# A chunk of odd size should be padded with one byte. Writers also leave that out, or pad to 4.
_PADDING = rb"(?:.{0,3}?(?=\d\d\w\w|ix\d\d|LIST|JUNK)|\0?)"
# A chunk's name and size, and the kind of list that it starts, if any.
_CHUNK_HEADER = re.compile(_PADDING + rb"([\w ]{4})(....)(movi|rec |AVIX)?", re.S)
_SOUND_CHUNK = rb"\d\dwb...\0"


@dataclass
class Survey:
    """What the chunks show about one sound stream."""

    # The offset at which the chunks of any stream are cut off, or fall out of step too early.
    broken_at: int | None = None
    # The offset of the first full chunk that follows a gap.
    resumes_at: int | None = None
    # The bytes in the stream's chunks, and the count of the chunks that hold any.
    size: int = 0
    full_chunks: int = 0
    # FFmpeg writes a gap as empty chunks, but gives them no time when it reads them.
    empty_chunks: int = 0
    _latest_empty_chunks: int = 0

    def add(self, position: int, size: int) -> None:
        if not size:
            self._latest_empty_chunks += 1
            return
        # Empty chunks count only once a full one follows. Those right after the first are no gap:
        # FFmpeg adds them to match the delay of a video encoder that reorders its pictures.
        self.empty_chunks += self._latest_empty_chunks if self.full_chunks > 1 else 0
        self.resumes_at = self.resumes_at or (position if self.empty_chunks else None)
        self.size += size
        self.full_chunks, self._latest_empty_chunks = self.full_chunks + 1, 0


def survey_of(file: BinaryIO, stream: int, limit: int = sys.maxsize) -> Survey:
    """Surveys the chunks that start before offset `limit`."""
    if (position := find(file, rb"LIST....movi", 0)) is None:
        return Survey(broken_at=0)
    survey, own_name, stated_end = Survey(), b"%02dwb" % stream, None
    while found := _CHUNK_HEADER.match(read_at(file, position, 15)):
        if position >= limit:
            return survey
        name, size, kind = found[1], int.from_bytes(found[2], "little"), found[3]
        end = position + found.end(2) + size
        if (name, kind) == (b"LIST", b"movi"):
            # In a pipe, GStreamer gives the size of an empty list.
            stated_end = end if size > len(kind) and not is_placeholder(size) else None
        if kind and name in (b"LIST", b"RIFF"):
            end = position + found.end()
        elif end > size_of(file):
            survey.broken_at = position if name[:2].isdigit() else None  # A packet was cut off.
            break
        elif name == own_name:
            survey.add(position, size)
        position = end
    if _is_midway(file, position, stated_end):
        survey.broken_at = position
    return survey


def _is_midway(file: BinaryIO, position: int, stated_end: int | None) -> bool:
    """Tells whether packets should follow `position`, where no further chunk starts."""
    if stated_end:
        return position + 8 < stated_end
    return find(file, _SOUND_CHUNK, position + 4) is not None

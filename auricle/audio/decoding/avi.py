"""Steps through the chunks of an AVI, to find sound that FFmpeg would pass over.

An AVI has no timestamps, so whatever follows a loss would come too early.
"""

from __future__ import annotations

import re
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

    # Whether the chunks of any stream are cut off, or fall out of step before the packets end.
    has_a_break: bool = False
    # The bytes in the stream's chunks, and the count of the chunks that hold any.
    size: int = 0
    full_chunks: int = 0
    # FFmpeg writes a gap as empty chunks, but gives them no time when it reads them.
    empty_chunks: int = 0
    _latest_empty_chunks: int = 0

    def add(self, size: int) -> None:
        if not size:
            self._latest_empty_chunks += 1
            return
        # Empty chunks count only once a full one follows. Those right after the first are no gap:
        # FFmpeg adds them to match the delay of a video encoder that reorders its pictures.
        self.empty_chunks += self._latest_empty_chunks if self.full_chunks > 1 else 0
        self.size += size
        self.full_chunks, self._latest_empty_chunks = self.full_chunks + 1, 0


def survey_of(file: BinaryIO, stream: int) -> Survey:
    position, stated_end = find(file, rb"LIST....movi", 0) or size_of(file), None
    survey, own_name = Survey(), b"%02dwb" % stream
    while found := _CHUNK_HEADER.match(read_at(file, position, 15)):
        name, size, kind = found[1], int.from_bytes(found[2], "little"), found[3]
        end = position + found.end(2) + size
        if (name, kind) == (b"LIST", b"movi"):
            # In a pipe, GStreamer gives the size of an empty list.
            stated_end = end if size > len(kind) and not is_placeholder(size) else None
        if kind and name in (b"LIST", b"RIFF"):
            end = position + found.end()
        elif end > size_of(file):
            survey.has_a_break = name[:2].isdigit()  # A packet was cut off.
            break
        elif name == own_name:
            survey.add(size)
        position = end
    survey.has_a_break |= _is_midway(file, position, stated_end)
    return survey


def _is_midway(file: BinaryIO, position: int, stated_end: int | None) -> bool:
    """Tells whether packets should follow `position`, where no further chunk starts."""
    if stated_end:
        return position + 8 < stated_end
    return find(file, _SOUND_CHUNK, position + 4) is not None

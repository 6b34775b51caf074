"""Steps through the chunks of an AVI, to find sound that FFmpeg would pass over."""

from __future__ import annotations

import re
from typing import BinaryIO

from .headers import find, is_placeholder, read_at, size_of

# A chunk's name and size, and the kind of list that it starts, if any. A chunk of odd size should
# be followed by a byte of padding.
_CHUNK_HEADER = re.compile(rb"([\w ]{4})(....)(movi|rec |AVIX)?", re.S)
_SOUND_CHUNK = rb"\d\dwb...\0"


def has_a_break(file: BinaryIO) -> bool:
    """Tells whether the chunks fall out of step before the packets end.

    FFmpeg goes on from the next chunk. An AVI has no timestamps, so later sound comes too early.
    """
    position, stated_end = find(file, rb"LIST....movi", 0) or size_of(file), None
    while found := _CHUNK_HEADER.match(read_at(file, position, 12)):
        name, size, kind = found[1], int.from_bytes(found[2], "little"), found[3]
        end = position + 8 + size
        if (name, kind) == (b"LIST", b"movi"):
            stated_end = end if size and not is_placeholder(size) else None
        if kind and name in (b"LIST", b"RIFF"):
            position += 12
        elif end <= size_of(file):
            position = end + size % 2
        else:
            break
    if stated_end:
        return position + 8 < stated_end
    return find(file, _SOUND_CHUNK, position + 1) is not None

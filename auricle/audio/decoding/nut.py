"""Compares a NUT file with the index at its end, which gives the offsets of its syncpoints."""

from __future__ import annotations

import re
from itertools import islice
from typing import BinaryIO

from .headers import base_128, read_at, size_of

SYNCPOINT = b"NK\xe4\xad\xee\xcaEi"
INDEX = b"NX\xddg/#\xe6N"
# A number is stored 7 bits to a byte. The high bit is set in every byte but the last.
_NUMBER = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")
# A longer packet has a checksum of 4 bytes after its size.
_LONGEST_PLAIN_PACKET = 4096
# The index gives offsets in units of this many bytes.
_STEP_BYTES = 16


def misplaces_last_syncpoint(file: BinaryIO) -> bool:
    """Tells whether the last syncpoint is not where the index says, as when bytes were lost."""
    # The file ends with the index's size in 8 bytes, and then a checksum in 4.
    size = size_of(file)
    start = size - int.from_bytes(read_at(file, max(size - 12, 0), 8), "big")
    if start < 0 or read_at(file, start, len(INDEX)) != INDEX:
        return False
    index = read_at(file, start + len(INDEX), size - start)
    if not (packet_size := _NUMBER.match(index)):
        return False
    has_checksum = base_128(packet_size[0]) > _LONGEST_PLAIN_PACKET
    numbers = map(base_128, _NUMBER.findall(index, packet_size.end() + 4 * has_checksum))
    next(numbers, None)  # The latest timestamp
    # A count comes next, and then the distance of each syncpoint from the one before.
    last = min(_STEP_BYTES * sum(islice(numbers, min(next(numbers, 0), size))), size)
    return bool(last) and SYNCPOINT not in read_at(file, last, _STEP_BYTES + len(SYNCPOINT) - 1)

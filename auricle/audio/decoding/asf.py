"""Reads the sizes that an ASF file, such as WMA or WMV, states."""

from __future__ import annotations

import struct
from typing import BinaryIO

from .headers import find, read_at, size_of


def end_of_asf(file: BinaryIO, start: int) -> int | None:
    """Reads the size in the File Properties object, unless the file is a broadcast."""
    if read_at(file, start, 4) != b"0&\xb2u":
        return None
    properties = find(file, rb"\xa1\xdc\xab\x8cG\xa9\xcf\x11", start, start + (1 << 20))
    fields = read_at(file, properties + 40, 49) if properties else b""
    is_broadcast = len(fields) < 49 or fields[48] & 1
    return None if is_broadcast else start + int.from_bytes(fields[:8], "little")


def lacks_last_packet(file: BinaryIO) -> bool:
    """Tells whether zeros stand where the last packet should, as in an unfinished download."""
    # The Data object follows the header. It has 50 bytes of fields, and then packets of one size.
    start = min(int.from_bytes(read_at(file, 16, 8), "little"), size_of(file))
    size, packets = struct.unpack("<16xQ16xQ", read_at(file, start, 48).ljust(48, b"\0"))
    if not (end_of_asf(file, 0) and packets and 50 < size <= size_of(file)):
        return False
    return read_at(file, start + size - (size - 50) // packets, 8) == bytes(8)

"""Steps through an ASF file, such as WMA or WMV, in which FFmpeg skips damage with no error."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from functools import cache
from typing import BinaryIO, NamedTuple

from .headers import find, read_at, size_of

# A Stream Properties object, up to the start of its type and on to its stream's number.
_STREAM = re.compile(rb"\x91\x07\xdc\xb7\xb7\xa9\xcf\x11.{16}(....).{44}(.)", re.S)
_SOUND = b"@\x9ei\xf8"
# The error correction data with which most writers start every packet.
_SYNC = b"\x82\0\0"
_DATA_HEADER_BYTES = 50
_IS_LIVE = 1  # The specification calls this the Broadcast flag.


class _Sizes(NamedTuple):
    """`file` is None if the writer could not know it, as in a pipe or a live stream."""

    file: int | None
    packet: int


class _Payload(NamedTuple):
    """Part or all of a media object, which is what FFmpeg calls a packet."""

    stream: int
    offset: int
    size: int
    # A payload may leave this out, as 0, if the stream's previous payload has the same.
    object_size: int


def end_of_asf(file: BinaryIO, start: int) -> int | None:
    """Returns the offset at which the file says that it ends, if it says."""
    sizes = _stated_sizes(file, start)
    return start + sizes.file if sizes and sizes.file is not None else None


def _stated_sizes(file: BinaryIO, start: int) -> _Sizes | None:
    """Reads the File Properties object."""
    if read_at(file, start, 4) != b"0&\xb2u":
        return None
    properties = find(file, rb"\xa1\xdc\xab\x8cG\xa9\xcf\x11", start, start + (1 << 20))
    if not properties or len(fields := read_at(file, properties, 100)) < 100:
        return None
    size, flags, packet_size = struct.unpack("<40xQ40xI4xI", fields)
    return _Sizes(None if flags & _IS_LIVE else size, packet_size)


def first_break(file: BinaryIO, limit: int) -> int | None:
    """Finds a packet before `limit` that is malformed, or at which part of the sound is missing.

    A file that states no size may lack packets and end anywhere. Only its first packet is examined,
    because the timestamps show any later loss.
    """
    if not (sizes := _stated_sizes(file, 0)) or not 0 < (step := sizes.packet) <= size_of(file):
        return None
    # The Data object follows the header. After its own fields, it has packets of one size.
    start = min(int.from_bytes(read_at(file, 16, 8), "little"), size_of(file))
    first, data_size = start + _DATA_HEADER_BYTES, read_at(file, start + 16, 8)
    end = first + step if sizes.file is None else start + int.from_bytes(data_size, "little")
    kinds = {number[0] & 0x7F: kind for kind, number in _STREAM.findall(read_at(file, 0, start))}
    sync = _SYNC if read_at(file, first, len(_SYNC)) == _SYNC else b""
    sounds = _Sounds(kinds)
    for position in range(first, min(min(end, size_of(file)) - step + 1, limit), step):
        packet = read_at(file, position, step)
        try:
            if not (packet.startswith(sync) and all(map(sounds.go_on_with, _payloads(packet)))):
                return position
        except (LookupError, ValueError, struct.error):
            return position
    ends_inside_an_object = sizes.file and end <= limit and any(sounds.due.values())
    return end - step if ends_inside_an_object else None


class _Sounds:
    """Follows the media objects of the sound streams. `kinds` gives every stream's type."""

    def __init__(self, kinds: dict[int, bytes]) -> None:
        self._kinds, self._object_sizes = kinds, dict[int, int]()
        # For each stream, the offset in its media object at which the next payload must start.
        self.due: dict[int, int] = {}

    def go_on_with(self, payload: _Payload) -> bool:
        """Takes the next payload, and tells whether it fits. An unknown stream is a `KeyError`."""
        stream, offset, size, object_size = payload
        if self._kinds[stream] != _SOUND:
            return True
        object_size = self._object_sizes[stream] = object_size or self._object_sizes[stream]
        fits = self.due.get(stream, offset) == offset and offset + size <= object_size
        self.due[stream] = 0 if offset + size == object_size else offset + size
        return fits


@cache
def _fields(*length_types: int) -> struct.Struct:
    """Returns the layout of fields of 0, 1, 2 or 4 bytes. An absent field unpacks as `b""`."""
    return struct.Struct("<" + "".join(("0s", "B", "H", "I")[x & 3] for x in length_types))


def _payloads(packet: bytes) -> Iterator[_Payload]:
    """Parses a packet as section 5.2 of the ASF specification lays it out, or raises an error."""
    at = 1 + (packet[0] & 0x0F) if packet[0] & 0x80 else 0  # Skips the error correction data.
    flags, properties = packet[at], packet[at + 1]
    header = _fields(flags >> 5 & 3, flags >> 1 & 3, flags >> 3 & 3)
    packet_size, _, padding = header.unpack_from(packet, at + 2)
    end = (packet_size or len(packet)) - (padding or 0)
    at += 2 + header.size + 6  # The time of sending and the duration take 6 bytes.
    has_several = flags & 1
    count, size_type = (packet[at] & 0x3F, packet[at] >> 6) if has_several else (1, 0)
    at += has_several
    header = _fields(1, properties >> 4 & 3, properties >> 2 & 3, properties & 3)
    size_field = _fields(size_type)
    for _ in range(count):
        stream, _, offset, replicated = header.unpack_from(packet, at)
        replicated = replicated or 0
        # Some writers let the last payload run into the padding, but none starts one there.
        if at + header.size > end or 1 < replicated < 8:
            raise ValueError("a payload's header is malformed")
        at += header.size
        object_size = int.from_bytes(packet[at : at + 4], "little") if replicated else 0
        at += replicated
        size = size_field.unpack_from(packet, at)[0] if size_type else end - at
        at += size_field.size + size
        if size < 0 or at > len(packet):
            raise ValueError("a payload does not fit its packet")
        # One byte of replicated data marks a payload of whole objects, whose offset is a time.
        if replicated == 1:
            offset, object_size = 0, size
        yield _Payload(stream & 0x7F, offset or 0, size, object_size)
    if any(packet[at:end]):
        raise ValueError("data follows the last payload")

"""Makes up for two things that FFmpeg's Opus decoder takes on trust."""

from __future__ import annotations

import struct

from ..recording import MAX_RATE

# The samples to skip at the start, the source's rate, and the gain (RFC 7845, section 5.1).
_FIELDS, _FIELDS_START, _FIELDS_END = "HIh", 10, 18


def in_byte_order(header: bytes) -> bytes:
    """Mends a header whose numbers have their bytes swapped, as GStreamer 1.22 writes them in MP4.

    The decoder would otherwise skip a quarter of a second at the start.
    """
    if len(header) < _FIELDS_END:
        return header
    stated, swapped = (struct.unpack_from(order + _FIELDS, header, _FIELDS_START) for order in "<>")
    if not swapped[1] <= MAX_RATE < stated[1]:
        return header
    return header[:_FIELDS_START] + struct.pack("<" + _FIELDS, *swapped) + header[_FIELDS_END:]


def is_blank(packet: bytes) -> bool:
    """Tells whether a packet is all zeros, as in an unfinished download. Those decode too."""
    return len(packet) > 8 and not packet.strip(b"\0")

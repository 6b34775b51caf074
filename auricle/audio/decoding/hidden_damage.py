"""Finds damage that FFmpeg passes over with no error. Formats go by FFmpeg's names."""

from __future__ import annotations

import struct
from collections.abc import Collection
from typing import BinaryIO

from . import avi, matroska
from .coverage import Coverage
from .extents import end_of_asf, misplaces_mxf_footer
from .formats import TRUEHD_SYNC
from .framing import AC3
from .headers import find, read_at, size_of
from .packets import TRANSPORT_PACKETS, has_a_hole

# A DV picture with its sound takes a multiple of one of these sizes, for NTSC and for PAL.
_DV_FRAME_BYTES = (120_000, 144_000)
# What may follow the last packet. In NUT, that is the index or a copy of the main header.
_TRAILERS = {"nut": rb"NX\xddg/#\xe6N|NMzV\x1f_\x04\xad", "rm": rb"INDX|RMMD|RMJE"}
# Room for the small elements that a container puts between packets.
_SPARE_BYTES = 256


def hides_damage(file: BinaryIO, format: str, tracks: Collection[str], coverage: Coverage) -> bool:
    """Tells whether a file is damaged, given that FFmpeg read to its end and reported nothing."""
    match format:
        case "aac" | "dts" | "mp3":
            return has_a_hole(file, format)
        case "ac3" | "eac3":
            return AC3.ends_inside_a_frame(file) or has_a_hole(file, "ac3")
        case "asf":
            return _lacks_last_asf_packet(file)
        case "avi":
            return avi.has_a_break(file)
        case "dv":
            return all(size_of(file) % size for size in _DV_FRAME_BYTES)
        case "matroska":
            return matroska.breaks_after(file, coverage.last_start)
        # Cameras put other bytes between a program stream's packs, but a DVD has none.
        case "mpeg" if "pcm_dvd" in tracks or "dts" in tracks:
            return has_a_hole(file, format)
        case "mpegts":
            tail = read_at(file, max(size_of(file) - 4096, 0), 4096)
            return len(tail.strip(b"\0")) > 2048 and not TRANSPORT_PACKETS.search(tail)
        case "mxf":
            return misplaces_mxf_footer(file)
        case "nut" | "rm":
            return _stops_early(file, coverage, _TRAILERS[format])
        case "truehd":
            # When a packet is out of step, FFmpeg drops all bytes up to the next major sync.
            first_packet = (find(file, TRUEHD_SYNC.pattern, 0) or 4) - 4
            return coverage.size < size_of(file) - first_packet
    return False


def _stops_early(file: BinaryIO, coverage: Coverage, trailer: bytes) -> bool:
    """Tells whether more than one packet's worth of data follows the last that FFmpeg read."""
    limit = coverage.end + coverage.largest + _SPARE_BYTES
    has_trailer = find(file, trailer, coverage.last_start, limit) is not None
    return not has_trailer and find(file, rb"[^\0]", limit) is not None


def _lacks_last_asf_packet(file: BinaryIO) -> bool:
    """Tells whether zeros stand where that packet should start, as in an unfinished download."""
    # The Data object follows the header. It has 50 bytes of fields, and then packets of one size.
    start = min(int.from_bytes(read_at(file, 16, 8), "little"), size_of(file))
    size, packets = struct.unpack("<16xQ16xQ", read_at(file, start, 48).ljust(48, b"\0"))
    if not (end_of_asf(file, 0) and packets and 50 < size <= size_of(file)):
        return False
    return read_at(file, start + size - (size - 50) // packets, 8) == bytes(8)

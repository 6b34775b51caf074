"""Finds damage that FFmpeg passes over with no error. Formats go by FFmpeg's names."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection
from typing import BinaryIO

from . import asf, matroska, mp4, nut
from .coverage import Coverage
from .extents import misplaces_mxf_footer, stated_end
from .formats import TRUEHD_SYNC
from .framing import AC3
from .headers import find, read_at, size_of
from .packets import TRANSPORT_PACKETS, first_hole

# A DV picture with its sound takes a multiple of one of these sizes, for NTSC and for PAL.
_DV_FRAME_BYTES = (120_000, 144_000)
# What may follow the last packet. In NUT, that is the index or a copy of the main header.
_TRAILERS = {"nut": re.escape(nut.INDEX) + rb"|NMzV\x1f_\x04\xad", "rm": rb"INDX|RMMD|RMJE"}
# Room for the small elements that a container puts between packets.
_SPARE_BYTES = 256


def hides_damage(file: BinaryIO, format: str, tracks: Collection[str], coverage: Coverage) -> bool:
    """Tells whether a file is damaged, given that FFmpeg read to its end and reported nothing."""
    match format:
        case "ac3" | "eac3":
            return AC3.ends_inside_a_frame(file)
        case "dv":
            return all(size_of(file) % size for size in _DV_FRAME_BYTES)
        case "matroska":
            return matroska.breaks_after(file, coverage.last_start)
        case "mpegts":
            tail = read_at(file, max(size_of(file) - 4096, 0), 4096)
            return len(tail.strip(b"\0")) > 2048 and not TRANSPORT_PACKETS.search(tail)
        case "nut" | "rm" if _stops_early(file, coverage, _TRAILERS[format]):
            return True
        case "truehd":
            # The packets must add up to all of the file.
            first_packet = (find(file, TRUEHD_SYNC.pattern, 0) or 4) - 4
            return _has_data_from(file, first_packet + coverage.bytes_by_stream.total())
    return first_break(file, format, tracks) is not None


def first_break(
    file: BinaryIO, format: str, tracks: Collection[str], limit: int = sys.maxsize
) -> int | None:
    """Finds where a file's packets fall out of step, before offset `limit`.

    The answer is 0 if the file shows that bytes were lost, but not where.
    """
    # Cameras put other bytes between a program stream's packs, but a DVD has none.
    is_dvd = format == "mpeg" and ("pcm_dvd" in tracks or "dts" in tracks)
    if is_dvd or format in ("aac", "dts", "mp3"):
        return first_hole(file, format, limit)
    match format:
        case "asf":
            return asf.first_break(file, limit)
        case "mov":
            return mp4.first_break(file)
        case "mxf" if misplaces_mxf_footer(file):
            return 0
        case "nut" if nut.misplaces_last_syncpoint(file):
            return 0
    return None


def _stops_early(file: BinaryIO, coverage: Coverage, trailer: bytes) -> bool:
    """Tells whether more than a packet's worth of data follows the last that FFmpeg read."""
    limit = coverage.end + coverage.largest + _SPARE_BYTES
    if find(file, trailer, coverage.last_start, limit) is not None:
        return False
    return limit < (stated_end(file) or 0) or _has_data_from(file, limit)


def _has_data_from(file: BinaryIO, offset: int) -> bool:
    """Zeros at the end of a file that states no size may be only padding."""
    return find(file, rb"[^\0]", offset) is not None

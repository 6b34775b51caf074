"""Steps through a format that is a series of packets, to find the bytes that belong to none.

Such a format states no end, and its decoder skips what it does not recognise.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

from . import dts
from .framing import FRAMINGS, PROBED_BYTES, Framing
from .headers import read_at
from .tags import end_of_id3, start_of_final_tags

# MPEG-TS is a series of packets of one of three sizes, and each starts with a G.
TRANSPORT_PACKETS = re.compile(rb"(?:G.{187}){4,}|(?:G.{191}){4,}|(?:G.{203}){4,}", re.S)
# DV is a series of sequences of 150 blocks. A block has 80 bytes, and the first two are marked.
_DV_SEQUENCES = re.compile(rb"(?:\x1f.\0.{77}\?.\0.{11917})+", re.S)
# A tag may lie between the frames of two files that were joined. Zeros alone count as a hole,
# because an unfinished download leaves them.
_BETWEEN_FILES = re.compile(rb"\0*(ID3|TAG|APETAGEX|LYRICSBEGIN)")


def _first_match(packets: re.Pattern[bytes], data: bytes) -> tuple[int, int] | None:
    return found.span() if (found := packets.search(data)) else None


def _program_packet_size(header: bytes) -> int:
    """Follows ISO/IEC 13818-1 and 11172-1, whose pack headers differ in their first bits."""
    if header[3] == 0xB9:  # The end code
        return 4
    if header[3] == 0xBA:
        return 14 + header[13] % 8 if header[4] >> 6 == 1 else 12
    return 6 + int.from_bytes(header[4:6], "big")


def wavpack_block_size(header: bytes) -> int:
    return 8 + int.from_bytes(header[4:8], "little")


_PROGRAM = Framing(re.compile(rb"\0\0\x01[\xb9-\xff]"), _program_packet_size, least_run=2)
_WAVPACK = Framing(re.compile(rb"wvpk...\0", re.S), wavpack_block_size, least_run=1)
# By FFmpeg's name for a format, a function that gives the start and end of its first packets.
PACKETED: dict[str, Callable[[bytes], tuple[int, int] | None]] = {
    "mpegts": partial(_first_match, TRANSPORT_PACKETS),
    "dv": partial(_first_match, _DV_SEQUENCES),
    "dts": dts.DTS.first_run,
    # Most of TrueHD's packets have no sync word. With none found, all of the file is one gap.
    "truehd": lambda data: None,
    "mpeg": _PROGRAM.first_run,
    "wv": _WAVPACK.first_run,
    **{name: framing.first_run for name, framing in FRAMINGS.items()},
}


def gaps_between_packets(file: BinaryIO, format: str, start: int, end: int) -> Iterator[range]:
    """Yields the offsets that lie in no packet. A long gap comes in pieces of `PROBED_BYTES`."""
    while data := read_at(file, start, max(min(PROBED_BYTES, end - start), 0)):
        gap_size, run_end = PACKETED[format](data) or (len(data), len(data))
        if gap_size:
            yield range(start, start + gap_size)
        start += run_end


def first_hole(file: BinaryIO, format: str, limit: int = sys.maxsize, start: int = 0) -> int | None:
    """Finds where frames resume after they fell out of step, as they do where bytes were lost.

    Decoders find the next frame and go on, so all later sound would come too early. The search
    runs from offset `start`, or from after the first tags, to offset `limit`.
    """
    position, end = start or end_of_id3(file), min(start_of_final_tags(file), limit)
    gaps, is_out_of_step = gaps_between_packets(file, format, position, end), False
    for gap in dts.without_padding(gaps) if format == "dts" else gaps:
        if gap.start > position:  # Frames came before this gap.
            if is_out_of_step:
                return position
            is_out_of_step = not _BETWEEN_FILES.match(read_at(file, gap.start, len(gap)))
        position = gap.stop
    return position if is_out_of_step and position < end else None

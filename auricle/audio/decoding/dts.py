"""Recognises the frames of DTS and reads their sizes, as ETSI TS 102 114 defines them.

A frame has a core, an extension substream (DTS-HD), or both. Each counts as a frame here.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from .framing import Framing

# A core's sync word, and a pattern for the flags of a normal frame. A core comes in words of 16 or
# 14 bits, in either byte order.
CORE_SYNCS = {
    b"\x7f\xfe\x80\x01": rb"\xfc[\x1c<|]",
    b"\xfe\x7f\x01\x80": rb"[\x1c<|]\xfc",
    b"\x1f\xff\xe8\0": rb"\x07[\xf0-\xff]",
    b"\xff\x1f\0\xe8": rb"[\xf0-\xff]\x07",
}
_SUBSTREAM_SYNC = b"dX %"
# A core of 16,384 bytes takes this many in 14-bit words.
LONGEST_CORE = 18_726


def _frame_size(header: bytes) -> int:
    if header.startswith(_SUBSTREAM_SYNC):
        fields = int.from_bytes(header[5:10], "big")
        has_wide_fields = fields >> 37 & 1
        return 1 + (fields >> 5 & 0xFFFFF if has_wide_fields else fields >> 13 & 0xFFFF)
    is_little_endian, width = header[0] >= 0xFE, 14 if 0x1F in header[:2] else 16
    words = struct.unpack_from("<5H" if is_little_endian else ">5H", header)
    bits = "".join(f"{word:016b}"[-width:] for word in words)
    size = 1 + int(bits[46:60], 2)
    return size if width == 16 else size * 8 // 14 * 2


_SYNC = b"|".join(
    [*(re.escape(sync) + flags for sync, flags in CORE_SYNCS.items()), _SUBSTREAM_SYNC]
)
DTS = Framing(re.compile(_SYNC), _frame_size, steady_bytes=0, least_run=1)


def without_padding(gaps: Iterable[range]) -> Iterator[range]:
    """Leaves out those gaps between frames that are padding.

    A frame may be aligned to 4 bytes. For a CD or S/PDIF, every frame is padded to one size.
    """
    repeats_last = False
    for gap, following in pairwise(chain(gaps, [range(0)])):
        is_repeated = len(gap) == len(following) and 0 < following.start - gap.stop <= LONGEST_CORE
        if len(gap) > 3 and not (is_repeated or repeats_last):
            yield gap
        repeats_last = is_repeated

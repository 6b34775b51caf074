"""Keeps track of which bytes of a file FFmpeg has given out as packets."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

# A container's header for one packet takes no more than this.
_HEADER_BYTES = 32
# A parser may give out a packet after later ones of other streams, but seldom after this many.
_MOST_DELAYED_PACKETS = 16


@dataclass
class Coverage:
    """What the packets of all streams have covered so far."""

    bytes_by_stream: Counter[int] = field(default_factory=Counter)
    packets_by_stream: Counter[int] = field(default_factory=Counter)
    # The size of the largest packet, and the offset of the furthest.
    largest: int = 0
    last_start: int = 0
    # The packets end at or a little before this offset, which allows for a header on each.
    end: int = 0
    # Whether FFmpeg has gone back in the file, by more than a parser's delay would explain.
    has_gone_back: bool = False

    def add(self, stream: int, offset: int | None, size: int) -> None:
        # Packets that share a block of the container have that block's offset, or none.
        if offset and offset > self.last_start:
            self.last_start = self.end = offset
        elif offset and self.last_start - offset > _MOST_DELAYED_PACKETS * self.largest:
            self.has_gone_back = True
        self.end += _HEADER_BYTES + size
        self.bytes_by_stream[stream] += size
        self.packets_by_stream[stream] += bool(size)
        self.largest = max(self.largest, size)

    def stops_before(self, offset: int) -> bool:
        """Tells whether bytes lie between the last packet and `offset`, in a bare stream."""
        return bool(self.last_start) and self.end - _HEADER_BYTES < offset

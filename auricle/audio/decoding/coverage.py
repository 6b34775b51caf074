"""Keeps track of which bytes of a file FFmpeg has given out as packets."""

from __future__ import annotations

from dataclasses import dataclass

# A container's header for one packet takes no more than this.
_HEADER_BYTES = 32


@dataclass
class Coverage:
    """What the packets of all tracks have covered so far."""

    # The sum of the packets' sizes, and the size of the largest.
    size: int = 0
    largest: int = 0
    # The offset of the furthest packet, and an offset at or just past the end of the packets.
    last_start: int = 0
    end: int = 0

    def add(self, offset: int | None, size: int) -> None:
        # Packets that share a block of the container have that block's offset, or none.
        if offset and offset > self.last_start:
            self.last_start = self.end = offset
        self.end += _HEADER_BYTES + size
        self.size, self.largest = self.size + size, max(self.largest, size)

"""Gives a sound track that PyAV reads the interface of the other decoders."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from ...errors import AudioError
from ..recording import Block
from .completeness import Findings
from .containers import Container
from .timeline import TOLERATED_SECONDS


class TrackDecoder:
    """The `Decoder` for a sound track that PyAV reads."""

    def __init__(self, container: Container) -> None:
        self._container, blocks = container, container.blocks()
        # Take the rate from a decoded block, because for HE-AAC the container states half of it.
        if (first := next(blocks, None)) is None:
            raise AudioError(f"{container.name}: holds no samples that can be decoded")
        self._blocks = chain([first], blocks)
        self.rate, self.channels = int(first.rate), first.samples.shape[1]
        self.seconds = container.track_seconds
        self.starts_at = container.late_by if container.late_by > TOLERATED_SECONDS else 0.0
        self.promised_seconds = container.promised_seconds

    def blocks(self) -> Iterator[Block]:
        return self._blocks

    def skip(self, frames: int) -> int:
        """Skips nothing, because many codecs give different samples after a seek."""
        return 0

    def least_remainder(self) -> None:
        """Returns None, because no other decoder would read further."""

    def findings(self, seconds: float) -> Findings:
        return self._container.findings(seconds, self.promised_seconds)

    @property
    def offset(self) -> int:
        return self._container.offset

    def first_break(self, limit: int) -> int | None:
        return self._container.first_break(limit)

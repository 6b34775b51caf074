"""Tells the user when a file held more, or less, than was read. Decoders only report the signs."""

from __future__ import annotations

from typing import NamedTuple

from ...errors import AudioError
from ..recording import warn


class Findings(NamedTuple):
    is_damaged: bool
    # What follows the samples that the header covers, and is not known to be tags.
    unread_bytes: int = 0


def judge(name: str, seconds_read: float, findings: Findings) -> None:
    if findings.unread_bytes:
        warn(
            name,
            f"the header covers {seconds_read:.2f} s, and that was read; "
            f"{findings.unread_bytes:,} more bytes follow, which may be audio",
        )
    if not seconds_read:
        raise AudioError(f"{name}: is damaged; none of its samples can be decoded")
    if findings.is_damaged:
        warn(name, f"the file is cut off or damaged; read {seconds_read:.2f} s")

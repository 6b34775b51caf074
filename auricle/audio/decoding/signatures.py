"""Searches a file for any of many signatures at once."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from .headers import searched_pieces


class Signature(NamedTuple):
    """Magic bytes, with patterns for what follows and precedes them. `before` has a fixed width."""

    magic: bytes
    after: bytes = b""
    before: bytes = b""

    @property
    def pattern(self) -> bytes:
        return self.before + re.escape(self.magic) + self.after


class AnyOf:
    """A search for several signatures.

    It tries their patterns only where two bytes start one's magic. One pattern for all of them
    would be several times slower.
    """

    def __init__(self, signatures: Iterable[Signature]) -> None:
        self._starts_magic, patterns = np.zeros(1 << 16, bool), []
        for magic, after, before in signatures:
            self._starts_magic[int.from_bytes(magic[:2], "little")] = True
            patterns.append(b"%s(?<=%s)%s" % (re.escape(magic), before + re.escape(magic), after))
        self._match = re.compile(b"|".join(patterns), re.S).match

    def is_in(self, file: BinaryIO, start: int, end: int) -> bool:
        for offset, data in searched_pieces(file, start, end):
            pairs = np.ndarray(min(len(data) - 1, end - offset), "<u2", data, strides=(1,))
            places = np.flatnonzero(self._starts_magic.take(pairs)).tolist()
            if any(self._match(data, place) for place in places):
                return True
        return False

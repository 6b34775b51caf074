"""Reads a WAV that holds more than its 32-bit sizes say. libsndfile would stop where they do."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ...aliases import Floats, Shape
from ..recording import BLOCK_FRAMES, Block
from .completeness import Findings
from .headers import Chunk, end_of_chunks, is_placeholder, read_at, riff_chunks

_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_WIDTHS = {_INTEGERS: (1, 2, 3, 4), _FLOATS: (4, 8)}
_LEAST_PLACEHOLDER = 0x7E000000


class LongWav:
    def __init__(self, file: BinaryIO, data: Chunk, coding: int, rate: int, shape: Shape) -> None:
        self._file, self._start, self._coding = file, data.start, coding
        self.rate: int = rate
        self.channels: int = shape[0]
        self._width = shape[1]
        self._frame_bytes = self.channels * self._width
        self._position, self._frames = 0, data.size // self._frame_bytes
        self.seconds: float | None = self._frames / rate
        self.promised_seconds: float | None = self.seconds

    def blocks(self) -> Iterator[Block]:
        while count := min(self._frames - self._position, BLOCK_FRAMES):
            offset = self._start + self._position * self._frame_bytes
            data = read_at(self._file, offset, count * self._frame_bytes)
            self._position += count
            yield Block(self._floats(data).reshape(-1, self.channels), self.rate)

    def skip(self, frames: int) -> int:
        skipped = min(frames, self._frames - self._position)
        self._position += skipped
        return skipped

    def least_remainder(self) -> None:
        """No other decoder reads further."""

    def findings(self, seconds: float) -> Findings:
        return Findings(is_damaged=False)

    def _floats(self, data: bytes) -> Floats:
        if self._coding == _FLOATS:
            return np.frombuffer(data, f"<f{self._width}").astype(np.float32)
        widened = np.zeros((len(data) // self._width, 4), np.uint8)
        widened[:, -self._width :] = np.frombuffer(data, np.uint8).reshape(-1, self._width)
        if self._width == 1:
            widened[:, -1] ^= 0x80  # only these are unsigned
        return widened.view("<i4").astype(np.float32) / np.float32(2**31)


def open_long_wav(file: BinaryIO) -> LongWav | None:
    size = os.fstat(file.fileno()).st_size
    if size < _LEAST_PLACEHOLDER or read_at(file, 0, 4) != b"RIFF":
        return None
    chunks = {chunk.name: chunk for chunk in reversed(list(riff_chunks(file)))}
    format, data = chunks.get(b"fmt "), chunks.get(b"data")
    if not (format and data) or len(fields := read_at(file, format.start, 26)) < 26:
        return None
    coding, channels, rate, _, frame_bytes, extended = struct.unpack("<HHIIH10xH", fields)
    coding, width = extended if coding == _EXTENSIBLE else coding, frame_bytes // max(channels, 1)
    real = _real_size(file, data, size)
    if real <= data.size or not rate or width not in _WIDTHS.get(coding, ()):
        return None
    return LongWav(file, data._replace(size=real), coding, rate, (channels, width))


def _real_size(file: BinaryIO, data: Chunk, file_size: int) -> int:
    room = file_size - data.start
    # If it wrapped round, it is right but for some multiple of 4 GiB, and other chunks may follow.
    unwrapped = data.size + (max(room - data.size, 0) >> 32 << 32)
    if file_size - end_of_chunks(file, file_size, data.start + unwrapped) in (0, 1):
        return unwrapped
    return room if not data.size or is_placeholder(data.size) or room >> 32 else data.size

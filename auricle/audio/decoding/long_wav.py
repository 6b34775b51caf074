"""Reads a WAV that is longer than its size fields say, where libsndfile would stop early."""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ...aliases import Floats
from ..recording import BLOCK_FRAMES, Block
from .completeness import Findings
from .headers import is_placeholder, read_at, size_of
from .joins import Reading
from .riff import FLOATS, INTEGERS, Chunk, Wav, end_of_chunks

# The bytes per sample that this reader supports, for each coding.
_WIDTHS = {INTEGERS: (1, 2, 3, 4), FLOATS: (4, 8)}
# Just below the smallest placeholder (see `is_placeholder`). Smaller files go to other decoders.
_LEAST_FILE_BYTES = 0x7E000000
# A 32-bit size field wraps round to 0 at this size.
_WRAP_BYTES = 1 << 32


class LongWav:
    """The `Decoder` for a long WAV file of integer or float samples."""

    starts_at = 0.0

    def __init__(self, file: BinaryIO, wav: Wav, is_stated: bool) -> None:
        # Bytes that the header counts, if only modulo 4 GiB, are not another file's.
        self._stated_end = wav.data.end if is_stated else 0
        self._file, self._start, self._coding = file, wav.data.start, wav.coding
        self.rate, self.channels, self._width = wav.rate, wav.channels, wav.width
        self._frame_bytes = self.channels * self._width
        self._position, self._frames = 0, wav.data.size // self._frame_bytes
        self.seconds: float | None = self._frames / wav.rate
        self.promised_seconds: float | None = self.seconds

    @property
    def offset(self) -> int:
        return self._start + self._position * self._frame_bytes

    def blocks(self) -> Iterator[Block]:
        while count := min(self._frames - self._position, BLOCK_FRAMES):
            data = read_at(self._file, self.offset, count * self._frame_bytes)
            self._position += count
            yield Block(self._floats(data).reshape(-1, self.channels), self.rate)

    def skip(self, frames: int) -> int:
        skipped = min(frames, self._frames - self._position)
        self._position += skipped
        return skipped

    def least_remainder(self) -> None:
        """Returns None, because no other decoder would read further."""

    def findings(self, seconds: float) -> Findings:
        return Findings(Reading(decoded_to=self._stated_end))

    def first_break(self, limit: int) -> None:
        """Returns None, because bare samples have no structure that could break."""

    def _floats(self, data: bytes) -> Floats:
        if self._coding == FLOATS:
            return np.frombuffer(data, f"<f{self._width}").astype(np.float32)
        # Put each sample in the high bytes of an int32, so that one scale serves all widths.
        widened = np.zeros((len(data) // self._width, 4), np.uint8)
        widened[:, -self._width :] = np.frombuffer(data, np.uint8).reshape(-1, self._width)
        if self._width == 1:
            widened[:, -1] ^= 0x80  # Only 8-bit samples are unsigned.
        return widened.view("<i4").astype(np.float32) / np.float32(2**31)


def open_long_wav(file: BinaryIO, wav: Wav | None) -> LongWav | None:
    """Opens a WAV that outruns its stated size, if no other decoder would. Otherwise returns None.

    That is a plain WAV of about 2 GiB or more, or an RF64 file whose size was left at 0.
    """
    if not wav:
        return None
    size, is_rf64 = size_of(file), read_at(file, 0, 4) == b"RF64"
    others_read_it = wav.data.size > 0 if is_rf64 else size < _LEAST_FILE_BYTES
    if others_read_it:
        return None
    real_size, is_plain = _real_size(file, wav.data, size), wav.width in _WIDTHS.get(wav.coding, ())
    if real_size <= wav.data.size or not (wav.rate and wav.channels and is_plain):
        return None
    is_stated = real_size % _WRAP_BYTES == wav.data.size
    return LongWav(file, wav._replace(data=wav.data._replace(size=real_size)), is_stated)


def _real_size(file: BinaryIO, data: Chunk, file_size: int) -> int:
    """Returns the true size of the data chunk, in bytes."""
    room = file_size - data.start
    # A size that wrapped round is short by a multiple of 4 GiB. Other chunks may follow the data.
    unwrapped = data.size + max(room - data.size, 0) // _WRAP_BYTES * _WRAP_BYTES
    if file_size - end_of_chunks(file, data.start + unwrapped) in (0, 1):
        return unwrapped
    is_unreliable = not data.size or is_placeholder(data.size) or room >= _WRAP_BYTES
    return room if is_unreliable else data.size

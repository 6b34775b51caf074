"""w2v-BERT's front end: Kaldi's log-mel filter bank, with each band normalised over its clip."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ...aliases import Floats, Padding
from .. import SAMPLE_RATE
from .filter_bank import FilterBank
from .front_end import DEFAULT_WINDOW_SECONDS, LONGEST_WINDOW_SECONDS, FrontEnd

_SIZE, _HOP, _FFT_SIZE = 400, 160, 512
FFT_BINS = _FFT_SIZE // 2 + 1
_FULL_SCALE = 2**15
_EMPHASIS = 0.97
_LOWEST_HERTZ = 20
_SILENCE = float(np.finfo(np.float32).eps)
_LEAST_VARIANCE = np.float32(1e-7)
_ROWS_AT_ONCE = 128  # their spectra stay in the cache
_POVEY = np.hanning(_SIZE) ** 0.85


def _filters(mels: int) -> NDArray[np.float64]:
    """Triangles of equal height, which are straight on the mel scale."""
    bins = 1127 * np.log(1 + np.fft.rfftfreq(_FFT_SIZE, 1 / SAMPLE_RATE) / 700)
    edges = np.linspace(1127 * np.log(1 + _LOWEST_HERTZ / 700), bins[-1], mels + 2)
    return np.array(
        [np.interp(bins, corners, [0, 1, 0]) for corners in sliding_window_view(edges, 3)]
    )


class KaldiFilterBank(FrontEnd):
    """A frame is two rows. An odd last row starts a frame of padding, which `trim` drops.

    It rounds to float32 just where transformers does. Over a steady sound a band hardly varies, so
    normalising magnifies that rounding.
    """

    sample_rate = SAMPLE_RATE
    rows_per_frame = 2
    hop = rows_per_frame * _HOP
    overhang = _SIZE - _HOP
    context = DEFAULT_WINDOW_SECONDS * SAMPLE_RATE // hop
    max_context = LONGEST_WINDOW_SECONDS * SAMPLE_RATE // hop
    pads = False

    def __init__(self, mels: int) -> None:
        self._bank = FilterBank(_filters(mels))

    def __call__(self, samples: Floats, padding: Padding) -> Floats:
        if not self.frames_with_audio(len(samples)):
            return np.empty((0, self._bank.bands), np.float32)
        rows = sliding_window_view(samples, _SIZE)[::_HOP]
        levels = np.empty((self._bank.bands, len(rows)), np.float32)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            levels[:, some] = np.log(np.maximum(self._bank(_power(rows[some])), _SILENCE))
        spread = np.sqrt(levels.var(1, ddof=1) + _LEAST_VARIANCE)
        return np.ascontiguousarray((levels.T - levels.mean(1)) / spread)

    def frames_with_audio(self, samples: int) -> int:
        return max(samples - self.overhang, 0) // self.hop

    def frames_from_rows(self, rows: int) -> int:
        return -(-rows // self.rows_per_frame)

    def window_rows(self, frames: int) -> int:
        return self.rows_per_frame * frames


def _power(rows: Floats) -> NDArray[np.float64]:
    x = rows.astype(np.float64) * _FULL_SCALE
    x -= x.mean(1, keepdims=True)
    # The window starts at zero, so the first sample needs no emphasis.
    x[:, 1:] -= _EMPHASIS * x[:, :-1]
    parts = np.fft.rfft(x * _POVEY, _FFT_SIZE).view(np.float64).astype(np.float32)
    squares = np.square(parts, dtype=np.float64)
    return squares[:, 0::2] + squares[:, 1::2]

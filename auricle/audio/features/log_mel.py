"""Whisper's front end: a log-mel spectrogram of a padded window."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ...aliases import Floats, Padding
from .. import SAMPLE_RATE
from .front_end import FrontEnd

FFT_SIZE, HOP = 400, 160
FFT_BINS = FFT_SIZE // 2 + 1
_SILENCE = 1e-10
_DECADES_KEPT = 8.0
_FRAMES_AT_ONCE = 128  # their spectra stay in the cache
_HANN = np.hanning(FFT_SIZE + 1)[:-1]


def mel_filters(mels: int) -> Floats:
    """The filter bank, (mels, FFT_BINS). librosa takes seconds to import, so models store this."""
    import librosa.filters

    return librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=mels).astype(np.float32)


class LogMel:
    def __init__(self, filters: Floats) -> None:
        # Each filter spans a few bins. A BLAS product would mostly multiply zeros, and leave its
        # threads spinning on the cores that the encoder needs next.
        used = [np.flatnonzero(weights) for weights in filters]
        self._mels, self._taps = len(filters), []
        for tap in range(max(map(len, used))):
            # Filters widen with their pitch, so only the highest have many taps.
            first = next(mel for mel, bins in enumerate(used) if len(bins) > tap)
            places = [(mel, used[mel][tap : tap + 1]) for mel in range(first, len(filters))]
            weights = np.array([[filters[mel, bins].sum()] for mel, bins in places], np.float32)
            self._taps.append((first, np.array([bins.sum() for _, bins in places]), weights))

    def __call__(self, samples: Floats, length: int) -> Floats:
        """The (length // HOP, mels) log-mel of `samples`, zero-padded to `length`."""
        # Frames that see only the padding need no transform.
        heard = np.zeros(min(length, len(samples) + 2 * FFT_SIZE), np.float32)
        heard[: len(samples)] = samples
        frames = sliding_window_view(np.pad(heard, FFT_SIZE // 2, "reflect"), FFT_SIZE)[::HOP][:-1]

        # In float64, so that the faintest bins hold signal and not the transform's rounding.
        windowed = np.empty((_FRAMES_AT_ONCE, FFT_SIZE))
        result = np.empty((length // HOP, self._mels), np.float32)
        level = result[: len(frames)]
        for first in range(0, len(frames), _FRAMES_AT_ONCE):
            some = frames[first : first + _FRAMES_AT_ONCE]
            windowed[: len(some)] = some
            windowed[: len(some)] *= _HANN
            parts = np.fft.rfft(windowed[: len(some)]).view(np.float64).astype(np.float32)
            parts *= parts
            power = np.ascontiguousarray((parts[:, 0::2] + parts[:, 1::2]).T)
            bands = np.zeros((self._mels, len(some)), np.float32)
            for lowest, bins, weights in self._taps:
                bands[lowest:] += weights * power[bins]
            np.maximum(bands.T, _SILENCE, out=level[first : first + len(some)])

        np.log(level, out=level)
        level *= np.float32(1 / np.log(10))
        floor = max(level.max() - np.float32(_DECADES_KEPT), np.float32(np.log10(_SILENCE)))
        np.maximum(level, floor, out=level)
        result[len(frames) :] = floor
        result += 4
        result /= 4
        return result


class PaddedLogMel(FrontEnd):
    sample_rate = SAMPLE_RATE
    rows_per_frame = 2
    hop = rows_per_frame * HOP
    pads = True

    def __init__(self, filters: ArrayLike, context: int) -> None:
        self.context = self.max_context = context
        self._log_mel = LogMel(np.asarray(filters))

    def __call__(self, samples: Floats, padding: Padding) -> Floats:
        length = self.context * self.hop
        if padding == "none":
            length = max(len(samples), self.hop)
        elif padding not in (None, "sketch"):
            whole_frames = self.frames_with_audio(len(samples)) * self.hop
            length = round(min(length, whole_frames + float(padding or 0) * self.sample_rate))
        return self._log_mel(samples, length)

    def frames_with_audio(self, samples: int) -> int:
        return -(-samples // self.hop)

    def frames_from_rows(self, rows: int) -> int:
        return -(-rows // self.rows_per_frame)

    def window_rows(self, frames: int) -> int:
        return self.rows_per_frame * frames

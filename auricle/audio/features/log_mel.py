"""Whisper's front end: a log-mel spectrogram of a padded window.

`HOP` is the number of samples between the spectrogram's rows. The model makes one frame from two
rows, so a front end's `hop` is twice `HOP`. Only in `WhisperSpectrogram` does "frame" mean the
samples that one FFT reads.
"""

from __future__ import annotations

import tempfile
from importlib import import_module

import numpy as np
from numpy.typing import ArrayLike

from ...aliases import Floats, Padding
from .. import SAMPLE_RATE
from .filter_bank import FilterBank
from .front_end import FrontEnd
from .sharing import SharedRows, rows_of

FFT_SIZE, HOP = 400, 160
FFT_BINS = FFT_SIZE // 2 + 1
_POWER_FLOOR = 1e-10
# Whisper keeps this many powers of ten below the peak, which is 80 dB.
_DECADES_KEPT = 8.0
_HANN = np.hanning(FFT_SIZE + 1)[:-1]


def mel_filters(mels: int) -> Floats:
    """Computes Whisper's mel filters, with the shape (mels, FFT_BINS).

    librosa takes seconds to import, so the filters are computed once and stored in the model file.
    """
    try:
        import librosa.filters
    except RuntimeError:
        # numba, which librosa imports, refuses to start unless it has somewhere to write.
        with tempfile.TemporaryDirectory() as folder:
            import_module("numba").config.CACHE_DIR = folder
            import librosa.filters

    return librosa.filters.mel(sr=SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=mels).astype(np.float32)


class WhisperSpectrogram:
    """Whisper's log-mel computation, for mel filters of shape (mels, FFT_BINS)."""

    def __init__(self, filters: Floats) -> None:
        self._bank = FilterBank(filters)

    def __call__(self, samples: Floats, length: int, shared: SharedRows | None = None) -> Floats:
        """Computes the log-mel of `samples` zero-padded to `length`, as (length // HOP, mels)."""
        levels = self.levels(samples, length, shared)
        return floored(levels, levels.max())

    def levels(self, samples: Floats, length: int, shared: SharedRows | None = None) -> Floats:
        """Computes log10 of each band's power, before the floor that depends on the peak."""
        # Frames that see only the padding need no transform.
        audio = np.zeros(min(length, len(samples) + 2 * FFT_SIZE), np.float32)
        audio[: len(samples)] = samples
        frames = _centred_frames(audio)

        result = np.empty((length // HOP, self._bank.bands), np.float32)
        audio_levels = result[: len(frames)]
        np.maximum(rows_of(frames, HOP, self._bands, shared), _POWER_FLOOR, out=audio_levels)
        np.log(audio_levels, out=audio_levels)
        audio_levels *= np.float32(1 / np.log(10))
        result[len(frames) :] = np.log10(_POWER_FLOOR)
        return result

    def _bands(self, frames: Floats) -> Floats:
        # The FFT runs in float64, so that its rounding errors do not swamp the faintest bins.
        windowed = frames.astype(np.float64)
        windowed *= _HANN
        # The view interleaves each bin's real and imaginary parts.
        parts = np.fft.rfft(windowed).view(np.float64).astype(np.float32)
        parts *= parts
        return self._bank(parts[:, 0::2] + parts[:, 1::2]).T


def _centred_frames(audio: Floats) -> Floats:
    """Reflects the edges and drops the last frame, as Whisper does.

    `audio` must have more than `FFT_SIZE // 2` samples.
    """
    # `np.pad` and `sliding_window_view` would take a quarter of a short clip's log-mel time.
    half, step = FFT_SIZE // 2, audio.itemsize
    padded = np.concatenate([audio[half:0:-1], audio, audio[-2 : -2 - half : -1]])
    return np.ndarray((len(audio) // HOP, FFT_SIZE), audio.dtype, padded, 0, (HOP * step, step))


def floored(levels: Floats, peak: np.float32) -> Floats:
    """Clamps log10 levels to 80 dB below `peak`, and scales them as Whisper does, in place."""
    floor = max(peak - np.float32(_DECADES_KEPT), np.float32(np.log10(_POWER_FLOOR)))
    np.maximum(levels, floor, out=levels)
    levels += 4
    levels /= 4
    return levels


class PaddedLogMel(FrontEnd):
    """Whisper's front end, which by default pads each window with silence to the full context."""

    sample_rate = SAMPLE_RATE
    rows_per_frame = 2
    hop = rows_per_frame * HOP
    pads = True

    def __init__(self, filters: ArrayLike, context: int) -> None:
        self.context = self.max_context = context
        self._log_mel = WhisperSpectrogram(np.asarray(filters))

    def __call__(
        self, samples: Floats, padding: Padding, shared: SharedRows | None = None
    ) -> Floats:
        return self._log_mel(samples, self.padded_length(len(samples), padding), shared)

    def padded_length(self, samples: int, padding: Padding) -> int:
        """Returns the number of samples in a window after it has been padded."""
        length = self.context * self.hop
        if padding == "none":
            return max(samples, self.hop)
        if padding in (None, "sketch"):
            return length
        # Otherwise `padding` is the seconds of silence to add after the last frame with audio.
        whole_frames = self.frames_with_audio(samples) * self.hop
        return round(min(length, whole_frames + float(padding or 0) * self.sample_rate))

    def frames_with_audio(self, samples: int) -> int:
        return -(-samples // self.hop)

    def frames_from_rows(self, rows: int) -> int:
        return -(-rows // self.rows_per_frame)

    def window_rows(self, frames: int) -> int:
        return self.rows_per_frame * frames


class MaskedLogMel(PaddedLogMel):
    """Whisper's log-mel for a model whose attention masks out the padding.

    It gives only the rows that the model's convolutional stem reads: two for each frame with audio,
    and one more.
    """

    pads = False

    def __call__(
        self, samples: Floats, padding: Padding, shared: SharedRows | None = None
    ) -> Floats:
        rows = self.window_rows(self.frames_with_audio(len(samples)))
        # The floor depends on the peak, so compute every row that overlaps the audio.
        length = min(rows * HOP + 2 * FFT_SIZE, self.context * self.hop)
        values = self._log_mel(samples, length, shared)[:rows]
        # A full window lacks the one extra row. Zeros match the stem's own padding there.
        return np.pad(values, [(0, rows - len(values)), (0, 0)])

    def frames_from_rows(self, rows: int) -> int:
        return rows // self.rows_per_frame

    def window_rows(self, frames: int) -> int:
        return super().window_rows(frames) + 1

"""The public encoder."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from ..audio import SAMPLE_RATE
from ..audio.arrays import checked_rate
from ..audio.opening import is_file, is_series_of_blocks
from ..audio.recording import Floats
from ..engine.devices.backend import Precision, Settings
from ..engine.devices.registry import find_device
from ..engine.graph.packing import Clip
from ..errors import AudioError, ModelError
from ..models import Whisper
from ..models.base import Padding
from ..weights_tools.cache import open_model
from ..weights_tools.sources.source import Source
from .options import EncodeOptions, Layers, Options
from .pipeline import Pipeline

if TYPE_CHECKING:
    from typing_extensions import Unpack

Audio = str | os.PathLike[str] | bytes | BinaryIO | Mapping[str, Any] | ArrayLike


def load(
    model: str | os.PathLike[str] = "openai/whisper-base",
    *,
    device: str = "auto",
    precision: Precision = "fast",
    threads: int | None = None,
    revision: str | None = None,
) -> Encoder:
    """Loads a hub id, a checkpoint folder or file, or a GGUF file.

    A checkpoint is converted once and cached. `precision="exact"` is float32 arithmetic; "fast" may
    use 16 bits. `threads=None` is the cores that this process may use.
    """
    return Encoder(Source.parse(model, revision), Settings(device, precision, threads))


class Encoder:
    """Turns audio into features. Make one with `load`.

    Audio is a path, bytes, a binary file, a dict from `datasets`, or an array with `sample_rate=`.
    The options are `layers`, `final_norm`, `pool`, `padding`, `trim`, `window`, `overlap`, `start`,
    `end` and `channel`. One encoder may be shared by threads, forked and pickled.
    """

    def __init__(self, _source: Source, _settings: Settings) -> None:
        # A wrong device should not cost a download first.
        find_device(_settings.device)
        self._source, self._settings = _source, _settings
        self._pipeline = Pipeline(open_model(_source), _settings)

    @property
    def dim(self) -> int:
        return self._pipeline.model.config.dim

    @property
    def num_layers(self) -> int:
        """The number of blocks. `layers` runs from 0 to this."""
        return self._pipeline.model.config.layers

    @property
    def sample_rate(self) -> int:
        return SAMPLE_RATE

    @property
    def frame_rate(self) -> float:
        return SAMPLE_RATE / self._pipeline.model.hop

    @property
    def device(self) -> str:
        return self._pipeline.session.backend.device.name

    def encode(self, audio: Audio, **options: Unpack[EncodeOptions]) -> Floats:
        """The features, (frames, dim)."""
        return _joined(self._pipeline.pieces(audio, self._checked(options)))

    def encode_many(
        self, audios: Iterable[Audio], **options: Unpack[EncodeOptions]
    ) -> Iterator[Floats]:
        """What `encode` gives for each, lazily and in order. Short clips share the work."""
        if is_file(audios) or isinstance(audios, Mapping) or _is_one_clip(audios):
            raise TypeError("encode_many takes a series of audios; for one, use encode")
        checked, pipeline = self._checked(options), self._pipeline
        inputs = (pipeline.clips(audio, checked) for audio in audios)
        # Unlike a generator, map can go on after it has raised.
        return map(_joined, pipeline.run(inputs, checked))

    def stream(
        self, audio_or_blocks: Audio | Iterable[ArrayLike], **options: Unpack[EncodeOptions]
    ) -> Iterator[Floats]:
        """Pieces that, joined on the frame axis, equal `encode`. Memory does not grow with length.

        Blocks are arrays of any sizes, with `sample_rate=`. A piece comes when its window is full.
        """
        checked, pipeline = self._checked(options), self._pipeline
        if isinstance(checked.pool, str):
            raise ValueError(f"pool={checked.pool!r} leaves no frames to stream; use encode")
        if is_series_of_blocks(audio_or_blocks):
            checked_rate(checked.sample_rate)
            return pipeline.run_live(pipeline.clips(audio_or_blocks, checked, live=True), checked)
        return pipeline.pieces(audio_or_blocks, checked)

    def log_mel(
        self, audio: Audio, *, sample_rate: float | None = None, padding: Padding = None
    ) -> Floats:
        """What Whisper is fed, (n_mels, t), with the windows joined in time."""
        self._whisper("log_mel")
        options = self._checked({"sample_rate": sample_rate, "padding": padding})
        windows = [clip.values for clip in self._pipeline.clips(audio, options)]
        return np.ascontiguousarray(np.concatenate(windows).T)

    def encode_mel(
        self, mel: ArrayLike, *, layers: Layers = -1, final_norm: bool | None = None
    ) -> Floats:
        """Runs Whisper on log-mels of shape (batch, n_mels, t). Gives (batch, ceil(t / 2), dim)."""
        model = self._whisper("encode_mel")
        options = self._checked({"layers": layers, "final_norm": final_norm})
        batch = _checked_mel(np.asarray(mel), model)
        keep = range(model.output_frames(batch.shape[2]))
        results = self._pipeline.run(([Clip(item.T, keep)] for item in batch), options)
        return np.stack([_joined(pieces) for pieces in results], axis=-3)

    def close(self) -> None:
        """Frees the model's memory now. Closing twice is harmless."""
        self._pipeline.close()

    def __enter__(self) -> Encoder:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type[Encoder], tuple[Source, Settings]]:
        return Encoder, (self._source, self._settings)

    def __repr__(self) -> str:
        return f"<Encoder {self._source.name!r} on {self.device}, {self._settings.precision}>"

    def _checked(self, options: Mapping[str, Any]) -> Options:
        return Options.checked(self._pipeline.model, options)

    def _whisper(self, method: str) -> Whisper:
        model = self._pipeline.model
        if not isinstance(model, Whisper):
            raise ModelError(
                f"{method} is for Whisper; {model.architecture} reads samples, not mels"
            )
        return model


def _is_one_clip(audios: Any) -> bool:
    return isinstance(audios, np.ndarray) and audios.ndim == 1 and audios.dtype.kind in "fiu"


def _joined(pieces: Iterable[Floats]) -> Floats:
    parts = list(pieces)
    if len(parts) == 1:
        return np.require(parts[0], requirements=["C", "O"])
    return np.concatenate(parts, axis=-2)


def _checked_mel(mel: np.ndarray[Any, Any], model: Whisper) -> Floats:
    mels, longest = model.config.mels, model.input_rows(model.context)
    if mel.dtype.kind not in "fiu":
        raise TypeError(f"mel must hold real numbers, got {mel.dtype}")
    if mel.ndim != 3 or mel.shape[1] != mels or not mel.size or mel.shape[2] > longest:
        raise ValueError(
            f"mel has shape {mel.shape}, expected (batch, {mels}, t) with t from 1 to {longest}"
        )
    values = mel.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        raise AudioError("mel holds NaN or infinite values")
    return values

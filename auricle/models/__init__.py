"""The model families, one to a file."""

from .base import SpeechModel
from .wav2vec2 import Hubert, Wav2Vec2
from .wavlm import WavLM
from .whisper import Whisper

__all__ = ["FAMILIES", "SpeechModel", "Whisper"]

FAMILIES: dict[str, type[SpeechModel]] = {
    family.architecture: family for family in (Whisper, Wav2Vec2, Hubert, WavLM)
}

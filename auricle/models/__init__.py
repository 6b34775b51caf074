"""The model families, one to a file."""

from .base import SpeechModel
from .whisper import Whisper

__all__ = ["FAMILIES", "SpeechModel", "Whisper"]

FAMILIES: dict[str, type[SpeechModel]] = {family.architecture: family for family in (Whisper,)}

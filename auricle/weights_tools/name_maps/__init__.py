"""For each family, how other frameworks' configs and tensor names become ours."""

from __future__ import annotations

from typing import Any

from ...errors import ModelError
from ...models import FAMILIES
from .base import NameMap
from .wav2vec2 import Wav2Vec2Names
from .whisper import WhisperNames

# A family's architecture is also its `model_type` in transformers.
_BY_MODEL_TYPE: dict[str, type[NameMap]] = {
    "whisper": WhisperNames,
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), Wav2Vec2Names),
}


def name_map_for(where: str, config: dict[str, Any]) -> NameMap:
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or model_type not in _BY_MODEL_TYPE:
        raise ModelError(
            f"{where}: has model_type {model_type!r:.80}; Auricle runs {', '.join(_BY_MODEL_TYPE)}"
        )
    return _BY_MODEL_TYPE[model_type](FAMILIES[model_type])


def converter_revision(architecture: str) -> int:
    return _BY_MODEL_TYPE[architecture].revision

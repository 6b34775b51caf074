"""All that decides a result, as a job records it and as a safetensors file does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..encoding.options import EncodeOptions, recorded_options
from ..encoding.pipeline import selection_for
from ..encoding.sketch.store import REVISION
from ..engine.internal import Execution
from ..weights_tools.model_file import ADAPTER_KEY, ModelFile


def digest_for(file: ModelFile, checked: EncodeOptions) -> str:
    return file.digest(selection_for(file.model, checked).names)


def settings_of(file: ModelFile, execution: Execution, checked: EncodeOptions) -> dict[str, Any]:
    """Devices and threads decide nothing, beyond the accuracy budget."""
    return {
        "model_sha256": digest_for(file, checked),
        "precision": execution.precision,
        "adapter": file.origin.get(ADAPTER_KEY),
        **recorded_options(file, checked),
        **({"sketch_revision": REVISION} if checked["padding"] == "sketch" else {}),
    }


def metadata_of(model: str, settings: Mapping[str, Any], frame_rate: float) -> dict[str, str]:
    """The frame rate is the stored array's, or the model's if the array has no frames."""
    pool = settings["pool"]
    return {
        # safetensors holds only UTF-8, which a folder's name need not be.
        "model": model.encode(errors="backslashreplace").decode(),
        "settings": json.dumps(settings),
        "frame_rate": repr(frame_rate / (pool if isinstance(pool, int) else 1)),
    }

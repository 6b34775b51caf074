"""The bundled speech, which scripts/make_sample.py made with a synthesiser."""

from pathlib import Path

import soundfile

from ..aliases import Floats

SAMPLE = Path(__file__).parents[1] / "tools/sample.flac"


def read_sample() -> Floats:
    """At 16 kHz."""
    samples: Floats = soundfile.read(SAMPLE, dtype="float32")[0]
    return samples

"""Makes auricle/tools/sample.flac, 11 s of synthetic speech. Needs the espeak-ng program."""

import io
import subprocess
from pathlib import Path

import librosa
import soundfile

TEXT = (
    "An encoder listens to speech, and writes down what it heard as numbers. "
    "Fifty times a second, it gives one vector. "
    "Which of them shall we keep? Just the frames that hold a voice."
)

spoken = subprocess.run(["espeak-ng", "--stdout", TEXT], check=True, capture_output=True).stdout
samples, _ = librosa.load(io.BytesIO(spoken), sr=16000)
samples = librosa.util.fix_length(0.8 * samples, size=11 * 16000)
soundfile.write(Path(__file__).parents[1] / "auricle/tools/sample.flac", samples, 16000)

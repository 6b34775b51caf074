"""Time and peak memory of `auricle embed` on 6 minutes and on 2 hours of 44.1 kHz stereo."""

import argparse
import tempfile

from processes import AURICLE, SAMPLE, in_child, measure

MAKE = """
import sys, numpy, soundfile, soxr
speech = numpy.resize(soxr.resample(soundfile.read(sys.argv[1])[0], 16000, 44100), 60 * 44100)
with soundfile.SoundFile(sys.argv[2], "w", 44100, 2) as file:
    for minute in range(int(sys.argv[3])):
        file.write(numpy.stack([speech, 0.5 * speech], 1))
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="openai/whisper-tiny")
parser.add_argument("--layers", default="2,-1")
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    embed = [AURICLE, "embed", "-m", arguments.model, "--layers", arguments.layers]
    measure(*embed, SAMPLE, "-o", f"{folder}/warm.npy")
    for minutes in (6, 120):
        in_child(MAKE, SAMPLE, f"{folder}/long.wav", minutes)
        seconds, memory = measure(*embed, f"{folder}/long.wav", "-o", f"{folder}/long.npy")
        print(
            f"{minutes:4} min{seconds:7.1f} s{seconds / minutes:6.2f} s a minute{memory:6.0f} MiB"
        )

"""A whole `auricle embed` of 11 s with a cached whisper-base, against the transformers script."""

import argparse
import statistics
import tempfile

from processes import AURICLE, SAMPLE, measure

TRANSFORMERS = """
import sys, numpy, soundfile, torch, transformers
torch.set_num_threads(2)
name = "openai/whisper-base"
samples, rate = soundfile.read(sys.argv[1], dtype="float32")
mel = transformers.WhisperFeatureExtractor()(samples, sampling_rate=rate, return_tensors="pt")
model = transformers.WhisperModel.from_pretrained(name, local_files_only=True)
with torch.no_grad():
    features = model.encoder(mel.input_features).last_hidden_state
numpy.save(sys.argv[2], features[0, : -(-len(samples) // 320)].numpy())
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", required=True, help="the Python that has transformers")
parser.add_argument("--rounds", type=int, default=5)
arguments = parser.parse_args()

with tempfile.TemporaryDirectory() as folder:
    commands = {
        "auricle": [AURICLE, "embed", SAMPLE, "-o", f"{folder}/a.npy", "--threads", 2],
        "transformers": [arguments.peers, "-c", TRANSFORMERS, SAMPLE, f"{folder}/b.npy"],
    }
    # The first round fills the caches.
    rounds = [[measure(*c) for c in commands.values()] for _ in range(arguments.rounds + 1)][1:]

for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
    seconds, memory = zip(*runs, strict=True)
    print(f"{name:14}{statistics.median(seconds):6.2f} s{max(memory):6.0f} MiB")

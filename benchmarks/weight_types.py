"""Size, feature error and speed for each weight type, as a Markdown table."""

import argparse
import statistics
import tempfile
import warnings
from functools import partial
from pathlib import Path

from savings import interleaved

import auricle
from auricle.tools.workloads import SAMPLE, relative_error, speech

TYPES = "f16 bf16 q8_0 q6_k q5_k q5_1 q5_0 q4_k q4_1 q4_0 q3_k q2_k"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
parser.add_argument("audio", nargs="*", default=[SAMPLE], help="the error is their median")
parser.add_argument("--types", default=TYPES)
parser.add_argument("--rounds", type=int, default=5)
arguments = parser.parse_args()
warnings.simplefilter("ignore", auricle.AuricleWarning)


def features(encoder):
    return list(encoder.encode_many(arguments.audio, end=30))


with tempfile.TemporaryDirectory() as folder:
    reference = features(auricle.load(arguments.model, precision="exact"))
    files = {
        t: auricle.convert(arguments.model, Path(folder, t), dtype=t)
        for t in arguments.types.split()
    }
    encoders = {dtype: auricle.load(file) for dtype, file in files.items()}
    runs = {
        t: partial(encoder.encode, speech(30), sample_rate=16000) for t, encoder in encoders.items()
    }
    seconds = interleaved(runs, arguments.rounds)
    print("| Type | MiB | Median error | Time against the first |\n|---|---|---|---|", flush=True)
    for dtype, file in files.items():
        error = statistics.median(map(relative_error, features(encoders[dtype]), reference))
        ratio = seconds[dtype] / next(iter(seconds.values()))
        print(
            f"| {dtype} | {file.stat().st_size / 2**20:.1f} | {error:.1e} | {ratio:.2f} |",
            flush=True,
        )

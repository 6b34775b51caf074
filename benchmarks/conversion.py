"""Time and peak memory of converting a checkpoint of large-v3's shape."""

import argparse
import tempfile
from pathlib import Path

from processes import AURICLE, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--peers", required=True, help="the Python that has transformers")
arguments = parser.parse_args()

benchmarks = Path(__file__).parent
write = "import sys; sys.path[:0] = sys.argv[1:]; import engines as e; e.checkpoint(e.LARGE_SHAPE)"
measure(arguments.peers, "-c", write, benchmarks)
source = benchmarks.parent / "build/benchmarks/large-v3-shape/checkpoint"

with tempfile.TemporaryDirectory() as folder:
    for flags in ("--dtype f16", "--dtype q8_0 --no-check", "--dtype q8_0"):
        seconds, memory = measure(
            AURICLE, "convert", source, "-o", f"{folder}/a.gguf", *flags.split()
        )
        print(f"{flags:26}{seconds:6.1f} s{memory:6.0f} MiB", flush=True)

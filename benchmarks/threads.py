"""One window on the CPU, from samples to features, as the threads double. Runs are interleaved."""

import argparse

from savings import interleaved

import auricle
from auricle.engine.devices.cpu_count import usable_cores
from auricle.tools.workloads import speech

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", default="openai/whisper-base")
parser.add_argument("--rounds", type=int, default=7)
arguments = parser.parse_args()

cpu, window = auricle.devices()[0], speech(30)
counts = [1 << power for power in range(usable_cores().bit_length())]
encoders = {count: auricle.load(arguments.model, device="cpu", threads=count) for count in counts}
seconds = interleaved(
    {count: lambda e=e: e.encode(window, sample_rate=16000) for count, e in encoders.items()},
    arguments.rounds,
)
print(f"{cpu.description}, {cpu.lowering}, {arguments.model}")
for count, taken in seconds.items():
    print(f"{count:3} threads: {1000 * taken:6.0f} ms, {seconds[1] / taken:.1f} times one thread")

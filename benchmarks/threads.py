"""How the CPU's time goes as the threads double, and when two processes share the cores.

Runs are interleaved.
"""

import argparse
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

from savings import interleaved

import auricle
from auricle.engine.devices.cpu_count import usable_cores
from auricle.tools.workloads import speech


@cache
def encoder(model, threads):
    return auricle.load(model, device="cpu", threads=threads)


def short_clips(model, threads):
    for clip in speech(30).reshape(30, -1):
        encoder(model, threads).encode(clip, sample_rate=16000, padding=0)


def doubling(model, rounds):
    counts = [1 << power for power in range(usable_cores().bit_length())]
    window = speech(30)
    cases = {n: partial(encoder(model, n).encode, window, sample_rate=16000) for n in counts}
    seconds = interleaved(cases, rounds)
    for count, taken in seconds.items():
        print(f"{count:3} threads: {1000 * taken:6.0f} ms, {seconds[1] / taken:.1f} times one")


def sharing(model, rounds):
    pair = [ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) for _ in range(2)]

    def both(threads):
        for work in [process.submit(short_clips, model, threads) for process in pair]:
            work.result()

    half = max(usable_cores() // 2, 1)
    seconds = interleaved({threads: partial(both, threads) for threads in (None, half)}, rounds)
    print(f"Two processes, all threads against half: {seconds[None] / seconds[half]:.2f} the time")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai/whisper-base")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    cpu = auricle.devices()[0]
    print(f"{cpu.description}, {cpu.lowering}, {arguments.model}")
    doubling(arguments.model, arguments.rounds)
    sharing(arguments.model, arguments.rounds)

"""Auricle against itself: threads, fewer layers, short clips, and many distinct lengths."""

import argparse
import statistics
import time
from functools import partial
from itertools import product

import numpy as np

import auricle
from auricle.aliases import PRECISIONS
from auricle.encoding.encoder import runner_of
from auricle.tools.bench import peak_memory
from auricle.tools.workloads import relative_error, speech


def interleaved(cases, rounds):
    """Each case's median seconds, after one run to warm up."""
    seconds = {name: [] for name in cases}
    for _ in range(rounds + 1):
        for name, work in cases.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return {name: statistics.median(times[1:]) for name, times in seconds.items()}


def choices(model, rounds):
    """Precisions and paddings on a 5 s clip, against exact precision with the full padding."""
    encoders = {p: auricle.load(model, device="cpu", precision=p) for p in PRECISIONS}
    pairs = [
        ("exact", None),
        *product(("fast", "draft"), (None, "sketch")),
        ("fast", 2),
        ("fast", 0),
    ]
    cases = {
        (precision, padding): partial(
            encoders[precision].encode, speech(5), sample_rate=16000, padding=padding
        )
        for precision, padding in pairs
    }
    for (precision, padding), taken in interleaved(cases, rounds).items():
        error = relative_error(cases[precision, padding](), cases[pairs[0]]())
        print(f"{precision:6} padding={padding!s:7}{1000 * taken:6.0f} ms{error:9.1e}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="openai/whisper-base")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--lengths", type=int, default=3000, help="distinct ones, to count plans")
    parser.add_argument("--choices", action="store_true", help="only the precisions and paddings")
    arguments = parser.parse_args()
    cpu = auricle.devices()[0]
    print(f"{cpu.description}, {cpu.lowering}, {arguments.model}")
    if arguments.choices:
        return choices(arguments.model, arguments.rounds)

    one, two = (auricle.load(arguments.model, device="cpu", threads=n) for n in (1, 2))
    window, rate = speech(30), {"sample_rate": 16000}
    clips = [window[:n] for n in np.random.default_rng(0).integers(16000, 48000, 45)]
    clip_seconds = sum(map(len, clips)) / 16000
    cases = {
        "whole": lambda: two.encode(window, **rate),
        "one thread": lambda: one.encode(window, **rate),
        "layers=2": lambda: two.encode(window, layers=2, **rate),
        "a 3 s clip": lambda: two.encode(window[:48000], **rate),
        "a 5 s clip": lambda: two.encode(window[:80000], **rate),
        "a 5 s clip, sketched": lambda: two.encode(window[:80000], padding="sketch", **rate),
        "1 to 3 s clips, padding=0, per 30 s": lambda: list(
            two.encode_many(clips, padding=0, **rate)
        ),
    }
    seconds = interleaved(cases, arguments.rounds)
    seconds[list(cases)[-1]] *= 30 / clip_seconds
    for name, taken in seconds.items():
        print(f"{name:38}{1000 * taken:7.0f} ms{taken / seconds['whole']:7.2f} of a whole window")
    gain = seconds["a 5 s clip"] / seconds["a 5 s clip, sketched"]
    print(f"on a 5 s clip the sketch is {gain:.2f} times as fast as the full padding")

    for first in range(1000, arguments.lengths + 1, 1000):
        for _ in two.encode_many(
            (window[:n] for n in range(first, first + 1000)), padding=0, **rate
        ):
            pass
        plans = len(runner_of(two)._session._plans)
        print(
            f"after {first} distinct lengths: {plans} plans, peak {peak_memory() / 2**20:.0f} MiB"
        )


if __name__ == "__main__":
    main()

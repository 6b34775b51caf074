"""Races Auricle against other engines, interleaved, and prints each one's time and error.

`make race` installs them first. The error is against PyTorch's last hidden state.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from engines import ENGINES, LARGE_SHAPE, WORK, folder_for, is_whisper

import auricle

SAMPLE = Path(auricle.__file__).parent / "tools/sample.flac"
NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
# Long enough for the last engine's threads to stop spinning.
SETTLE_SECONDS = 0.25


class Runner:
    def __init__(self, engine, model, arguments):
        python = sys.executable if engine.startswith("Auricle") else arguments.peers
        script = Path(__file__).with_name("engines.py")
        self.log = folder_for(model) / f"{engine}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, script, engine, model, arguments.audio, str(arguments.threads)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | NO_TELEMETRY,
                text=True,
            )
        self.error, self.seconds = self.answer(), []

    def answer(self):
        if not (line := self.process.stdout.readline()):
            sys.exit(f"an engine failed: see {self.log}")
        return float(line)

    def run(self):
        time.sleep(SETTLE_SECONDS)
        print(file=self.process.stdin, flush=True)
        self.seconds.append(self.answer())


def entrants(model, skipped):
    if model == LARGE_SHAPE:
        return ["PyTorch f32", "Auricle fast"]
    engines = [e for e in ENGINES if is_whisper(model) or "CTranslate2" not in e]
    return engines[:1] + [e for e in engines[1:] if not any(word in e for word in skipped)]


def race(model, arguments):
    runners = {
        engine: Runner(engine, model, arguments) for engine in entrants(model, arguments.skip)
    }
    order = list(runners.values())
    for turn in range(arguments.rounds):
        for runner in order[turn % len(order) :] + order[: turn % len(order)]:
            runner.run()
    for runner in order:
        runner.process.communicate()
    return {
        engine: {
            "best_ms": 1000 * min(runner.seconds),
            "median_ms": 1000 * statistics.median(runner.seconds),
            "error": runner.error,
        }
        for engine, runner in runners.items()
    }


def report(model, results):
    print(f"\n{model}\n{'engine':20}{'median ms':>10}{'best ms':>9}{'/ fast':>8}{'error':>9}")
    for engine, result in results.items():
        ratio = result["median_ms"] / results["Auricle fast"]["median_ms"]
        times = f"{result['median_ms']:10.0f}{result['best_ms']:9.0f}{ratio:8.2f}"
        print(f"{engine:20}{times}{result['error']:9.1e}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "models", nargs="*", default=["openai/whisper-base"], help=f"or {LARGE_SHAPE}"
    )
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--audio", default=SAMPLE)
    parser.add_argument(
        "--skip", action="append", default=[], help="engines with this in their name"
    )
    arguments = parser.parse_args()

    cpu = auricle.devices()[0]
    print(f"{cpu.description}, {cpu.lowering}, {arguments.threads} threads")
    results = {}
    for model in arguments.models:
        results[model] = race(model, arguments)
        report(model, results[model])
    (WORK / "race.json").write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()

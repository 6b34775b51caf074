"""This checkout against an earlier commit, on the CPU: are the bits the same, and the time?

Each runs in a process of its own, by turns. Exits 1 if any bit differs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).parents[1]
SERVE = """
import hashlib, json, sys, time
import numpy as np, soundfile, auricle

sample = soundfile.read(auricle.__path__[0] + "/tools/sample.flac", dtype="float32")[0]
window, (model, precision, *files) = np.resize(sample, 480000), sys.argv[1:]
encoder = auricle.load(model, device="cpu", precision=precision)
digest = hashlib.sha256()
short = {"window": 2, "overlap": 0.5, "end": 5, "padding": 0}
for options in ({"layers": "all", "end": 40}, short):
    for features in encoder.encode_many([*files, window], sample_rate=16000, **options):
        digest.update(features.data)
cpu = auricle.devices()[0]
print(json.dumps([cpu.description, cpu.lowering, digest.hexdigest()]), flush=True)
for _ in sys.stdin:
    started = time.perf_counter()
    encoder.encode(window, sample_rate=16000)
    print(time.perf_counter() - started, flush=True)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commit")
parser.add_argument("audio", nargs="*", type=os.path.abspath, help="for the bits")
parser.add_argument("--models", default="openai/whisper-base facebook/wav2vec2-base-960h")
parser.add_argument("--rounds", type=int, default=21)
arguments = parser.parse_args()

earlier = ROOT / "build/releases" / arguments.commit
if not earlier.exists():
    install = ["install", "--quiet", "--no-deps", "--target", earlier]
    requirement = f"git+{ROOT.as_uri()}@{arguments.commit}"
    subprocess.run([sys.executable, "-m", "pip", *install, requirement], check=True)


def timed(server):
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def compare(model, precision):
    command = [sys.executable, "-c", SERVE, model, precision, *arguments.audio]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        servers, answers = [], []
        for folder in (earlier, ROOT):
            servers.append(stack.enter_context(subprocess.Popen(command, cwd=folder, **pipes)))
            answers.append(json.loads(servers[-1].stdout.readline()))
        # Each goes first in every other round.
        orders = [1 - 2 * (turn % 2) for turn in range(arguments.rounds)]
        rounds = [[timed(server) for server in servers[::order]][::order] for order in orders]
    then, now = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(after / before for before, after in rounds)
    bits = "the same bits" if answers[0] == answers[1] else "OTHER BITS"
    print(
        f"{model} {precision} on {answers[1][0]}, {answers[1][1]}: {bits}; "
        f"{then:.0f} ms then, {now:.0f} ms now, median ratio {ratio:.3f}",
        flush=True,
    )
    return answers[0] == answers[1]


same = [compare(m, precision) for m in arguments.models.split() for precision in ("fast", "exact")]
sys.exit(int(not all(same)))

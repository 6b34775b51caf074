"""This checkout against an earlier commit, on the CPU: are the bits the same, and the times?

Each runs in a process of its own, by turns. Exits 1 if any bit differs.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from processes import SAMPLE, measure

ROOT = Path(__file__).parents[1]
SERVE = """
import hashlib, json, sys, time
import numpy as np, soundfile, auricle

sample = soundfile.read(auricle.__path__[0] + "/tools/sample.flac", dtype="float32")[0]
window, (model, precision, *files) = np.resize(sample, 480000), sys.argv[1:]
encoder = auricle.load(model, device="cpu", precision=precision)
digest = hashlib.sha256()
short = {"window": 2, "overlap": 0.5, "lookahead": 0, "end": 5, "padding": 0}
spans = {"spans": [(0.2, 0.9), (0.5, 1.5)], "pool": "stats", "end": 30}
if "center" in (encoder.encode.__doc__ or ""):
    spans["center"] = False  # Commits that lack the option do not centre.
for options in ({"layers": "all", "end": 40, "overlap": 0, "lookahead": 0}, short, spans):
    for features in encoder.encode_many([*files, window], sample_rate=16000, **options):
        digest.update(features.data)
cpu = auricle.devices()[0]
print(json.dumps([cpu.description, cpu.lowering, digest.hexdigest()]), flush=True)
for line in sys.stdin:
    started = time.perf_counter()
    if line == "window\\n":
        encoder.encode(window, sample_rate=16000)
    else:
        for clip in window[:80000].reshape(5, -1):
            encoder.encode(clip, sample_rate=16000, padding=0)
    print(time.perf_counter() - started, flush=True)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("commit")
parser.add_argument("audio", nargs="*", type=os.path.abspath, help="for the bits")
parser.add_argument("--models", default="openai/whisper-base facebook/wav2vec2-base-960h")
parser.add_argument("--precisions", default="fast exact")
parser.add_argument("--rounds", type=int, default=21)
arguments = parser.parse_args()

earlier = ROOT / "build/releases" / arguments.commit
if not earlier.exists():
    install = ["install", "--quiet", "--no-deps", "--target", earlier]
    requirement = f"git+{ROOT.as_uri()}@{arguments.commit}"
    subprocess.run([sys.executable, "-m", "pip", *install, requirement], check=True)


def use(folder):
    """Gives each version its own cache, since each would convert the other's models again."""
    os.chdir(folder)
    os.environ["AURICLE_CACHE"] = str(earlier.with_name(f"cache-{folder.name}"))


def timed(server, work):
    # Long enough for the other's threads to stop spinning.
    time.sleep(0.05)
    print(work, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def by_turns(then, now):
    """Each goes first in every other round."""
    orders = [1 - 2 * (turn % 2) for turn in range(arguments.rounds)]
    rounds = [[run() for run in (then, now)[::order]][::order] for order in orders]
    before, after = (1000 * statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(second / first for first, second in rounds)
    return f"{before:.0f} ms then, {after:.0f} ms now, median ratio {ratio:.3f}"


def compare(model, precision):
    command = [sys.executable, "-c", SERVE, model, precision, *arguments.audio]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        servers, answers = [], []
        for folder in (earlier, ROOT):
            use(folder)
            servers.append(stack.enter_context(subprocess.Popen(command, **pipes)))
            answers.append(json.loads(servers[-1].stdout.readline()))
        is_same = answers[0][-1] == answers[1][-1]
        bits = "the same bits" if is_same else "OTHER BITS"
        print(f"{model} {precision} on {answers[1][0]}, {answers[1][1]}: {bits}")
        for work in ("window", "clips of 1 s"):
            print(f"  {work}: {by_turns(*(partial(timed, s, work) for s in servers))}", flush=True)
    return is_same


def compare_commands(model):
    peaks = {}

    def run(folder):
        with tempfile.TemporaryDirectory() as scratch:
            use(folder)
            flags = ["-m", model, "-o", f"{scratch}/a.npy"]
            seconds, peaks[folder] = measure(
                sys.executable, "-m", "auricle", "embed", SAMPLE, *flags
            )
        return seconds

    times = by_turns(partial(run, earlier), partial(run, ROOT))
    print(f"{model}, auricle embed: {times}; {peaks[earlier]:.0f} MiB then, {peaks[ROOT]:.0f} now")


same = []
for model in arguments.models.split():
    same += [compare(model, precision) for precision in arguments.precisions.split()]
    compare_commands(model)
sys.exit(int(not all(same)))

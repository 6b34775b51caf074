"""A device's error with trained weights, at every layer, against exact precision on the CPU.

Exits 1 if a budget is missed.
"""

import argparse
import sys

import numpy as np

import auricle
from auricle.tools.workloads import SAMPLE, relative_error

# The median clip's error and the worst clip's.
BUDGETS = {"fast": (1.5e-3, 5e-3), "exact": (1e-4, 1e-4)}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("device")
parser.add_argument("audio", nargs="*", default=[SAMPLE])
parser.add_argument("--models", default="openai/whisper-tiny openai/whisper-base")
parser.add_argument("--end", type=float, default=30, help="seconds of each file")
parser.add_argument("--padding", type=float, help="for a device too slow for whole windows")
arguments = parser.parse_args()


def states(model, device, precision):
    with auricle.load(model, device=device, precision=precision) as encoder:
        options = {"layers": "all", "end": arguments.end, "padding": arguments.padding}
        return list(encoder.encode_many(arguments.audio, **options))


missed = False
for model in arguments.models.split():
    reference = states(model, "cpu", "exact")
    for precision, budget in BUDGETS.items():
        pairs = zip(states(model, arguments.device, precision), reference, strict=True)
        errors = [list(map(relative_error, *pair)) for pair in pairs]
        median, worst = np.median(errors, 0).max(), np.max(errors)
        is_within = median <= budget[0] and worst <= budget[1]
        verdict = "within budget" if is_within else "OVER BUDGET"
        print(f"{model} {precision}: median {median:.1e}, worst {worst:.1e}, {verdict}", flush=True)
        missed |= not is_within
sys.exit(int(missed))

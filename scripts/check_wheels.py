"""Installs a folder's wheels where there is no compiler, and checks what a user would get."""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
COMPARE = """
import json, sys, numpy as np
recorded = json.load(open(sys.argv[1]))
ours = np.load("out.npy")[:, recorded["frames"], :: recorded["channel_step"]]
pairs = zip(ours, np.array(recorded["openai/whisper-tiny"]), strict=True)
print(max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs))
"""
BUDGET = 1.5e-3


def require(condition, complaint):
    if not condition:
        sys.exit(f"the wheels are unfit: {complaint}")


wheels = sorted(Path(sys.argv[1]).resolve().glob("*.whl"))
(ours,) = (wheel for wheel in wheels if wheel.name.startswith("auricle-"))
tag = "-py3-none-" + ("manylinux" if sys.platform == "linux" else "macosx")
require(len(wheels) == 2 and all(tag in wheel.name for wheel in wheels), f"expected two {tag}")
table = runpy.run_path(str(ROOT / "auricle/engine/kernels/instruction_sets.py"))
wanted = {isa.library(v) for isa in table["for_machine"]() for v in isa.variants.values()}
missing = wanted - {Path(name).stem for name in zipfile.ZipFile(ours).namelist()}
require(not missing, f"{ours.name} lacks {sorted(missing)}")

with tempfile.TemporaryDirectory() as folder:
    venv.create(folder, with_pip=True)
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment = kept | {"PATH": f"{folder}/bin", "AURICLE_CACHE": f"{folder}/cache"}

    def run(*command):
        options = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    run("pip", "install", "--no-compile", "--only-binary", ":all:", *wheels)
    lowering = json.loads(run("auricle", "devices", "--json"))[0]["lowering"]
    require(lowering.startswith("tuned"), f"the CPU's lowering is {lowering}")
    (sample,) = Path(folder).glob("lib/*/site-packages/auricle/tools/sample.flac")
    run("auricle", "embed", sample, "-m", "openai/whisper-tiny", "--layers", "all", "-o", "out.npy")
    error = float(run("python", "-c", COMPARE, ROOT / "tests/data/recorded.json"))
    require(error <= BUDGET, f"whisper-tiny is off by {error:.1e}")
print(f"{ours.name}: {lowering}, within {error:.1e} of transformers at every layer")

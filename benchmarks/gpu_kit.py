"""Checks Auricle on a machine with an NVIDIA GPU and no network.

    python benchmarks/gpu_kit.py pack    with a network: fills build/gpu-kit
    python benchmarks/gpu_kit.py run     on the GPU machine, in a checkout that has that folder

`run` takes step names, to do them one at a time. That machine needs a Python with torch,
transformers, scipy, click, cuda-pathfinder, pytest, pytest-xdist and hypothesis. Unless the kit
holds a built ggml, it needs nvcc, CMake and scikit-build-core too.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[1]
KIT, WORK = ROOT / "build/gpu-kit", ROOT / "build/gpu-work"
KERNELS = ROOT / "auricle/engine/kernels"
MODELS = "openai/whisper-tiny openai/whisper-base"
WHEELS = ("cffi", "gguf", "pycparser", "soundfile", "soxr", "xxhash")
TABLE = ("tests/engine", "tests/modules", "tests/models")
STEPS = ("build", "table", "accuracy", "race", "files", "threads")
CUDA_FLAGS = "-DGGML_CUDA=ON -DGGML_CUDA_GRAPHS=ON -DCMAKE_CUDA_ARCHITECTURES=native"


def python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=ROOT, env=os.environ | environment, check=True)


def pack(python_version, models, ggml_wheel, audio):
    shutil.rmtree(KIT, ignore_errors=True)
    (KIT / "audio").mkdir(parents=True)
    download = ("-m", "pip", "download", "--quiet", "--no-deps", "--dest", KIT)
    if ggml_wheel:
        shutil.copy(ggml_wheel, KIT)
    else:
        ggml = re.search(r"ggml-python==[\d.]+", (ROOT / "pyproject.toml").read_text())[0]
        python(*download, "--no-binary", "ggml-python", ggml)
    python(*download, "--only-binary", ":all:", "--python-version", python_version, *WHEELS)
    for library in KERNELS.glob("*.so"):
        shutil.copy(library, KIT)
    for file in audio:
        shutil.copyfile(file, KIT / "audio" / file.name)

    cache = KIT / "cache"
    (KIT / "models.txt").write_text(models)
    for model in models.split():
        python("-m", "auricle", "info", model, AURICLE_CACHE=str(cache))
    for file in cache.glob("*.gguf"):
        # Apart from the low bytes, f16's high bytes compress.
        planes = np.fromfile(file, np.uint8).reshape(-1, 2).T.copy()
        np.savez_compressed(file.with_suffix(".npz"), planes=planes)
        file.unlink()
    size = sum(file.stat().st_size for file in KIT.rglob("*") if file.is_file())
    print(f"{KIT}: {size / 2**20:.1f} MiB")


def build(rehearsing):
    shutil.rmtree(WORK, ignore_errors=True)
    shutil.copytree(KIT / "cache", WORK / "cache")
    for packed in (WORK / "cache").glob("*.npz"):
        np.load(packed)["planes"].T.copy().tofile(packed.with_suffix(".gguf"))
    for library in KIT.glob("*.so"):
        if not (KERNELS / library.name).exists():
            shutil.copy(library, KERNELS)
    python(
        *("-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"),
        *("--no-cache-dir", "--target", WORK / "site", *KIT.glob("*.whl"), *KIT.glob("*.tar.gz")),
        CMAKE_ARGS="" if rehearsing else CUDA_FLAGS,
        CMAKE_BUILD_PARALLEL_LEVEL=str(os.cpu_count()),
    )


def run(steps, rehearsing):
    device, cache = "cpu" if rehearsing else "cuda", str(WORK / "cache")
    offline = {"AURICLE_CACHE": cache, "AURICLE_TEST_CACHE": cache, "HF_HUB_OFFLINE": "1"}
    offline["PYTHONPATH"] = os.pathsep.join(map(str, (ROOT, WORK / "site")))
    models = ("--models", (KIT / "models.txt").read_text())
    last_model = ("--model", models[1].split()[-1])
    lowerings = ("--lowerings", "as-cuda" if rehearsing else "best cuda portable")
    audio = sorted((KIT / "audio").iterdir())
    commands = {
        "table": (
            "-m",
            "pytest",
            *TABLE,
            *("-m", "not reference and not toolchain and not ray"),  # Takes in the slow tests.
            "-n",
            6,
            "-k",
            "as-cuda and not trained" if rehearsing else "cuda and not as-",
        ),
        "accuracy": ("benchmarks/device_accuracy.py", device, *audio, *models, *lowerings),
        "race": ("benchmarks/gpu_race.py", *["--rehearse"] * rehearsing),
        "files": ("benchmarks/feeding.py", device, *last_model, *["--files", 12] * rehearsing),
        "threads": ("benchmarks/threads.py", last_model[1], *["--rounds", 1] * rehearsing),
    }
    failed = []
    for step in steps:
        started = time.monotonic()
        try:
            build(rehearsing) if step == "build" else python(*commands[step], **offline)
        except subprocess.CalledProcessError:
            failed.append(step)
        print(f"== {step}: {time.monotonic() - started:.0f} s", flush=True)
        if "build" in failed:
            break
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("action", choices=["pack", "run"])
parser.add_argument("steps", nargs="*", help=f"of {', '.join(STEPS)} (default: all)")
parser.add_argument("--python-version", default="3.12", help="the GPU machine's, for pack")
parser.add_argument("--models", default=MODELS, help="to pack; 50 MiB by default")
parser.add_argument("--audio", type=Path, nargs="*", default=[], help="to pack, for the accuracy")
parser.add_argument("--ggml-wheel", help="to pack: a build with CUDA, in place of the source")
parser.add_argument("--rehearse", action="store_true", help="run every step on the CPU")
arguments = parser.parse_args()
if set(arguments.steps) - set(STEPS):
    parser.error(f"the steps are {', '.join(STEPS)}")
if arguments.action == "pack":
    pack(arguments.python_version, arguments.models, arguments.ggml_wheel, arguments.audio)
else:
    run(arguments.steps or STEPS, arguments.rehearse)

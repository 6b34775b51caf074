"""Times a whole command. Imports nothing large: a child's peak memory counts its parent's."""

import os
import subprocess
import sys
import time
from pathlib import Path

AURICLE = Path(sys.executable).with_name("auricle")
SAMPLE = Path(__file__).parents[1] / "auricle/tools/sample.flac"


def measure(*command):
    """The seconds that a command takes, and its peak memory in MiB."""
    environment = os.environ | {
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }
    # Without cached bytecode, every start would compile its imports again.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), env=environment, stderr=subprocess.PIPE)
    messages = process.stderr.read().decode()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed:\n{messages}")
    return time.perf_counter() - started, usage.ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )


def in_child(source, *arguments):
    """Runs set-up code in another process, to keep this one small."""
    measure(sys.executable, "-c", source, *arguments)

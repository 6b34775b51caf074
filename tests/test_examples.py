import subprocess
import sys

import soundfile

from .support import toys

EXAMPLES = toys.DATA.parents[1] / "examples"


def test_the_linear_probe_tells_two_pitches_apart(toy, tmp_path):
    lines = ["file,label,take"]
    for seed in (*range(4), *range(100, 104)):
        soundfile.write(tmp_path / f"{seed}.wav", toys.sound(0.5, seed=seed), 16000)
        lines.append(f"{seed}.wav,{seed > 50},{seed % 4}")
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    command = [sys.executable, EXAMPLES / "linear_probe.py", tmp_path / "labels.csv"]
    # A take that is held out was never seen, so no probe can name it.
    for label, score in {"label": "100.0%", "take": "0.0%"}.items():
        flags = ["--label", label, "--group", "take", "--model", toy.path]
        printed = subprocess.check_output([*command, *flags], text=True)
        assert printed.splitlines()[1:] == [f"layer {layer}: {score}" for layer in range(3)]

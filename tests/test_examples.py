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
    command = [EXAMPLES / "linear_probe.py", tmp_path / "labels.csv", "--group", "take"]
    printed = subprocess.check_output([sys.executable, *command, "--model", toy.path], text=True)
    assert printed.splitlines()[1:] == [f"layer {layer}: 100.0%" for layer in range(3)]

"""The inputs behind what each release stored. Its files have a placeholder for their folder."""

import os
import pickle
import shutil
from pathlib import Path

import auricle
from auricle import engine, modules

DATA = Path(__file__).parents[1] / "data"
RELEASES = sorted((DATA / "releases").iterdir())
MODEL, AUDIO, MANIFEST = "model.gguf", "talk.flac", "clips.csv"
JOBS = {
    "features": {"layers": [0, 2], "overlap": 0.1},
    "vectors.npz": {"pool": "stats", "padding": 0.1, "dtype": "float16"},
}
_PLACEHOLDER = b"ROOT"


def lay_out_inputs(root):
    shutil.copyfile(DATA / "whisper-format-1.gguf", root / MODEL)
    shutil.copyfile(Path(auricle.__file__).parent / "tools/sample.flac", root / AUDIO)
    os.utime(root / AUDIO, (1e9, 1e9))
    rows = "".join(f"{AUDIO},{start},{start + 0.6}\n" for start in range(1, 5))
    (root / MANIFEST).write_text("path,start,end\n" + rows)


def run_job(root, output, **options):
    where = {"model": root / MODEL, "device": "cpu", "precision": "exact"}
    return auricle.embed(root / MANIFEST, root / output, **where, **options)


def computed_from(parameter):
    """A module that holds a tensor, and not only the parameter behind it."""
    module = modules.Module()
    module.parameter = parameter
    module.tensor = engine.gelu(engine.conv1d(parameter * 3, parameter)[..., :1], "tanh")
    return module


def without_root(data, root):
    return data.replace(bytes(root), _PLACEHOLDER)


def with_root(data, root):
    return data.replace(_PLACEHOLDER, bytes(root))


def unpickle(file, root):
    """As `pickle.load` does, except that paths lead to `root`."""

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if name == "PosixPath":
                return lambda *parts: root / Path(*parts).name
            return super().find_class(module, name)

    with file.open("rb") as stream:
        return Unpickler(stream).load()

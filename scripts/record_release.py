"""Records what the installed Auricle offers and stores, for tests/release to hold later ones to.

Run it once for each release, from the checkout, with an empty folder in tests/data/releases:

    python -m scripts.record_release tests/data/releases/COMMIT
"""

import json
import pickle
import shutil
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import auricle
from auricle import modules as nn
from tests.release import interface, stored


class Stop(Exception):
    pass


def stop_halfway(report):
    if 2 * report.embedded == report.total:
        raise Stop


folder = Path(sys.argv[1])
with tempfile.TemporaryDirectory() as temporary:
    root = Path(temporary)
    stored.lay_out_inputs(root)
    model, audio = root / stored.MODEL, root / stored.AUDIO
    described = interface.describe(model, audio, root)
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in described.items())
    (folder / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    objects = {
        "encoder": auricle.load(model, device="cpu", precision="exact", threads=1),
        "batch encoder": auricle.BatchEncoder(model, device="cpu", pool="mean"),
        "module": nn.TransformerLayer(8, 2, 16, attention=nn.Attention(8, 2, rotary=nn.Rotary())),
        "functions": [
            getattr(import_module(p), n)
            for p in interface.PACKAGES
            for n in import_module(p).__all__
        ],
        "tensor": stored.computed_from(nn.Parameter(2, 2, 2)),
        "device": type(auricle.devices()[0])("cpu", "a CPU", 1, 2, "stock"),
        "quantized": nn.quantize([0, 1], group_size=2),
        "report": auricle.embed(audio, root / "job", model=model, end=1),
    }
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    for output, options in stored.JOBS.items():
        with suppress(Stop):
            stored.run_job(root, f"jobs/{output}", progress=stop_halfway, **options)
    shutil.copytree(root / "jobs", folder / "jobs", ignore=shutil.ignore_patterns("*.lock"))
    for text in (folder / "jobs").rglob("*.json*"):
        text.write_bytes(stored.without_root(text.read_bytes(), root))

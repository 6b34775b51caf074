"""Runs every example in the manual and in the docstrings, in a folder of files that they name.

Other tests run the blocks of recipes.md and from_transformers.md against transformers, and the
table of commands in corpus.md.
"""

import doctest
import inspect
import pkgutil
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile

import auricle
from auricle import engine, front_ends, modules
from auricle.encoding.options import EncodeOptions
from auricle.tools.workloads import speech

from .support import conformers, speakers, toys
from .support.checkpoint_files import write_torch
from .support.resources import load_from_hub, unavailable
from .support.serving import serving

ROOT = toys.DATA.parents[1]
RUN_ELSEWHERE = {"recipes.md", "from_transformers.md"}
PAGES = [x for x in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")) if x.name not in RUN_ELSEWHERE]
PUBLIC = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in (auricle, modules, front_ends, engine)
    for name in package.__all__
}
PUBLIC |= {
    f"{owner.__name__}.{name}": member
    for owner in (auricle.Encoder, auricle.Results)
    for name, member in vars(owner).items()
    if inspect.isfunction(member) and not name.startswith("_")
}
PACKAGES = [x.name for x in pkgutil.walk_packages(auricle.__path__, "auricle.") if x.ispkg]
DOCSTRINGS = {name: import_module(name).__doc__ for name in PACKAGES}
DOCSTRINGS |= {name: thing.__doc__ for name, thing in PUBLIC.items()}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A local folder comes before a hub model of its name, so small models stand in for large."""
    folder, encoder = tmp_path_factory.mktemp("files"), load_from_hub("openai/whisper-base")
    load_from_hub("facebook/wav2vec2-base-960h").close()
    conformers.parakeet().save(folder / "nvidia/parakeet-ctc-0.6b")
    speakers.pyannote().save(folder / "pyannote/wespeaker-voxceleb-resnet34-LM")
    speakers.campplus().save(folder)
    (folder / "campplus_cn_common.bin").rename(folder / "campplus_cn_en_common.pt")
    (folder / "corpus/x").mkdir(parents=True)
    clips = {"query.wav": speech(2), "corpus/a.wav": speech(1), "corpus/x/y.flac": speech(3)}
    clips |= {"talk.flac": speech(11), "call.wav": np.stack([speech(11), speech(11) / 2], 1)}
    for name, samples in clips.items():
        soundfile.write(folder / name, samples, 16000)
    (folder / "clips.csv").write_text(
        "path,speaker\ncorpus/a.wav,A\ncorpus/x/y.flac,B\nquery.wav,A\n"
    )
    auricle.embed(folder / "clips.csv", folder / "made.parquet", model=encoder, pool="mean")
    return folder, encoder


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files[0], tmp_path / "work"))


def write_the_voice_model():
    shapes = {"body.0.weight": (256, 80, 5), "body.0.bias": (256,), "out.weight": (128, 512)}
    shapes |= {f"body.1.{x}": (256,) for x in ("weight", "bias", "running_mean", "running_var")}
    weights = toys.random_weights(shapes | {"out.bias": (128,)})
    write_torch(Path("voice.pt"), {name: abs(x) for name, x in weights.items()})


def check_setup_command(words):
    """Installing is what .ci/run does. Here the targets and the extras must exist."""
    if words[0] == "make":
        assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.M)
        return
    command, project = " ".join(words), (ROOT / "pyproject.toml").read_text()
    assert "pip install" in command
    extras = ",".join(re.findall(r"\[(.*?)\]", command)).split(",")
    assert all(f"\n{extra} = [" in project for extra in filter(None, extras))
    assert all(pin in project for pin in words if "==" in pin)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page(page, folder, cli):
    blocks = re.findall(r"```(python|sh)\n(.*?)```", page.read_text(), re.S)
    for word, package in {"--ray": "ray", "import faiss": "faiss"}.items():
        if word in str(blocks) and not find_spec(package):
            unavailable(f"{package} is not installed; use `make test-others`")
    write_the_voice_model()
    names, port = {"microphone": np.split(speech(1), 5)}, 8000
    with ExitStack() as stack:
        for language, block in blocks:
            if language == "python":
                exec(block.replace(":8000", f":{port}"), names)
                continue
            for line in block.replace(":8000", f":{port}").splitlines():
                words = shlex.split(line, comments=True)
                if words[:2] == ["auricle", "serve"]:
                    port = stack.enter_context(serving(*words[2:], "--port", 0)).port
                elif words[0] == "auricle":
                    status, _, said = cli(*words[1:])
                    assert status == 0, f"{line}: {said}"
                elif words[0] == "curl":
                    assert b'"embedding":[' in subprocess.check_output([*words, "--noproxy", "*"])
                else:
                    check_setup_command(words)


@pytest.mark.slow
@pytest.mark.parametrize("name", [x for x, text in DOCSTRINGS.items() if ">>>" in (text or "")])
def test_a_docstrings_example(name, files, folder):
    shutil.copy("made.parquet", "vectors.parquet")
    names = {"auricle": auricle, "np": np, "nn": modules, "engine": engine, "encoder": files[1]}
    test = doctest.DocTestParser().get_doctest(
        DOCSTRINGS[name], names | {"front_ends": front_ends}, name, None, 0
    )
    for example in test.examples:
        # An example that shows no output may print anything.
        example.want = example.want or "..."
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_its_arguments(name):
    thing, text = PUBLIC[name], DOCSTRINGS[name]
    assert text and len(text.split()) > 3
    if inspect.isfunction(thing):
        arguments = set(inspect.signature(thing).parameters) - {"self"}
        assert all(f"{argument}:" in text or f"`{argument}`" in text for argument in arguments)
        assert ">>>" in text or not arguments


def test_the_help_of_encode_explains_every_option():
    for name in EncodeOptions.__annotations__:
        found = re.search(rf"^ +{name}\b.*:", auricle.Encoder.encode.__doc__, re.M)
        assert found, f"describe {name} in the docstring of Encoder.encode"

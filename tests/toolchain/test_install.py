"""Installs the package outside the checkout, in the ways that users do."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ..support import toys
from ..support.numpy_reference import error

pytestmark = pytest.mark.toolchain

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def repository(tmp_path):
    """The tracked files as they stand, in a repository of their own."""
    copy = tmp_path / "repository"
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes((ROOT / name).read_bytes())
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *step, cwd=copy)
    return copy


@pytest.mark.parametrize("way", ["wheel from sdist", "git URL, with no compiler"])
def test_installed_copy_embeds_a_file(way, repository, tmp_path, toy, encoder):
    requirement, site = f"git+{repository.as_uri()}", tmp_path / "site"
    if way == "wheel from sdist":
        run(sys.executable, "-m", "build", cwd=repository)
        (requirement,) = repository.glob("dist/*.whl")
    install = ["install", "--no-deps", "--no-cache-dir", "--target", site, requirement]
    compiler = {"CC": "false"} if "no compiler" in way else {}
    run(sys.executable, "-m", "pip", *install, env=os.environ | compiler)

    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site) in run(sys.executable, "-c", "import auricle; print(auricle)", **outside)
    lowering = "stock (the tuned kernels were not built" if compiler else "tuned ("
    assert lowering in run(site / "bin/auricle", "devices", **outside)
    sample = site / "auricle/tools/sample.flac"
    run(site / "bin/auricle", "embed", sample, "-m", toy.path, "-o", "out.npy", **outside)
    assert error(np.load(tmp_path / "out.npy"), encoder.encode(toys.SAMPLE)) < 1.5e-3

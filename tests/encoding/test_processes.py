"""One encoder among threads, forks, pickles and signals."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import auricle

from ..support import toys
from ..support.audio_files import by_soundfile

CLIPS = [by_soundfile(toys.sound(0.4 * count, seed=count)) for count in range(1, 9)]


def test_many_threads(encoder):
    expected = [encoder.encode(clip) for clip in CLIPS]
    with ThreadPoolExecutor(8) as pool:
        for result, wanted in zip(pool.map(encoder.encode, CLIPS * 5), expected * 5, strict=True):
            np.testing.assert_array_equal(result, wanted)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_while_another_thread_computes(toy):
    encoder = auricle.load(toy.path, device="cpu", threads=2)
    expected, context = encoder.encode(CLIPS[3]), multiprocessing.get_context("fork")
    results = context.Queue()
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(encoder.encode, toys.sound(200), sample_rate=16000)
        children = [
            context.Process(target=lambda: results.put(encoder.encode(CLIPS[3])), daemon=True)
            for _ in range(3)
        ]
        for child in children:
            child.start()
        for _ in children:
            np.testing.assert_array_equal(results.get(timeout=60), expected)
        assert len(busy.result()) == 10000
    for child in children:
        child.join(60)
        assert child.exitcode == 0


def test_a_pickle_is_small_and_survives_a_change_of_folder(toy, monkeypatch, tmp_path):
    monkeypatch.chdir(toy.path.parent)
    encoder = auricle.load(toy.path.name, precision="exact")
    pickled = pickle.dumps(encoder)
    monkeypatch.chdir(tmp_path)
    assert len(pickled) < 1000
    np.testing.assert_array_equal(pickle.loads(pickled).encode(CLIPS[0]), encoder.encode(CLIPS[0]))


def test_a_closed_encoder_says_so(toy):
    with auricle.load(toy.path) as encoder:
        pieces = encoder.stream(toys.sound(20), sample_rate=16000)
        next(pieces)
    encoder.close()
    for use in (lambda: encoder.encode(CLIPS[0]), lambda: list(pieces)):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_ctrl_c_stops_the_command_and_leaves_nothing(toy, encoder, tmp_path):
    (tmp_path / "long.wav").write_bytes(by_soundfile(np.resize(toys.sound(3), 16000 * 600)))
    flags = ["-m", toy.path, "--window", "0.04", "--overlap", "0.02"]
    command = [sys.executable, "-m", "auricle", "embed", "long.wav", "-o", "out.npy", *flags]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while len(os.listdir(tmp_path)) == 1:
            assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].split() == [b"interrupted"]
    assert process.returncode == 130 and os.listdir(tmp_path) == ["long.wav"]

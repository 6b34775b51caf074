"""A job on several worker processes."""

import os
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

import auricle
from auricle import AuricleWarning, CorpusError, Segment
from auricle.corpus import processes
from auricle.corpus.stamps import Stamps
from auricle.encoding.loaded_model import LoadedModel
from auricle.engine.interface import Execution
from auricle.weights_tools.sources.source import Source

from ..support import corpora
from .test_corpus import results_in, write_clip

OWN_MODULE = """
import numpy, auricle.front_ends
from auricle.modules import Linear

class Own(Linear): pass

weights = {"weight": numpy.ones((2, 1), "f"), "bias": numpy.ones(2, "f")}
encoder = auricle.from_module(Own(1, 2), weights, auricle.front_ends.Waveform())
try:
    auricle.embed("in", "out", model=encoder, workers=2)
except auricle.CorpusError as error:
    print(error)
"""


@pytest.fixture
def many(embed):
    for number in range(400):
        os.link("in/0.wav", f"in/copy{number}.wav")
    earlier = set(psutil.Process().children())
    return lambda: set(psutil.Process().children()) - earlier


def test_the_same_bytes_and_failures_as_one_process(embed):
    Path("in/bad.wav").write_bytes(b"RIFF")
    members = ((f"{n}.wav", Path(f"in/{n}.wav").read_bytes()) for n in range(3))
    Path("in/shard.tar").write_bytes(corpora.tar_of(members))
    one, several = embed("one", workers=1), embed("several", workers=3)
    assert results_in("several") == results_in("one") and several.embedded == one.embedded == 9
    assert several.failures == one.failures and len(one.failures) == 1
    assert embed("several", workers=1).skipped == 9


def test_a_table_of_segments_and_audio_in_memory(embed):
    noise = {"array": np.random.default_rng(0).uniform(-1, 1, 8000), "sampling_rate": 16000}
    rows = [Segment(f"in/{n % 2}.wav", 0.01 * n, 0.2) for n in range(6)] + [noise]
    for count in (1, 2):
        assert embed(f"{count}.jsonl", rows, workers=count, pool="mean").embedded == 7
    assert Path("1.jsonl").read_bytes() == Path("2.jsonl").read_bytes()


def test_a_workers_warning_reaches_the_caller(embed):
    write_clip("in/cut.wav", 1, 0)
    os.truncate("in/cut.wav", 9000)
    with pytest.warns(AuricleWarning, match="cut.wav"):
        embed(workers=2, partial=True)


def test_stopping_ends_the_workers_and_keeps_their_results(embed, many):
    def stop(report):
        assert len(many()) == 2
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embed(workers=2, progress=stop)
    assert not many() and not list(Path("out").rglob("*.part"))
    assert 1 <= len(auricle.read("out")) < 400


def test_a_worker_that_dies_ends_the_job(embed, many):
    def kill(report):
        if report.embedded == 1:
            many().pop().kill()

    with pytest.raises(CorpusError, match="a worker process has ended with signal 9"):
        embed(workers=2, progress=kill)
    assert not many()
    report = embed()
    assert report.skipped >= 1 and report.skipped + report.embedded == 406


@pytest.mark.slow
def test_workers_do_not_outlive_a_job_that_is_killed(many, toy):
    script = (
        "import os, sys, auricle; auricle.embed('in', 'out', model=sys.argv[1], workers=2, "
        "progress=lambda report: (print(flush=True), input()))"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, toy.path], **pipes) as job:
        job.stdout.readline()
        workers = psutil.Process(job.pid).children()
        job.send_signal(signal.SIGKILL)
    alive = psutil.wait_procs(workers, timeout=3)[1]
    assert len(workers) == 2 and all(x.status() == psutil.STATUS_ZOMBIE for x in alive)


def test_a_module_that_a_worker_cannot_import_is_named(embed):
    done = subprocess.run([sys.executable, "-c", OWN_MODULE], capture_output=True, text=True)
    assert "Own" in done.stdout and "use one worker" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("cores", "threads", "lengths", "expected"),
    [
        (64, None, [5] * 1000, 16),
        (7, None, [5] * 1000, 1),
        (64, 8, [5] * 1000, 1),
        (64, None, [5] * 30, 1),
        (64, None, [3600] * 5, 5),
        (64, None, [36000] + [5] * 1000, 1),
    ],
)
def test_the_default_worker_count(
    cores, threads, lengths, expected, toy, tuned_kernels, monkeypatch
):
    monkeypatch.setattr(processes, "usable_cores", lambda: cores)
    rows = [Segment(f"/{n}.wav", 0, length) for n, length in enumerate(lengths)]
    with closing(
        LoadedModel.opened(Source.parse(toy.path), Execution("cpu", "fast", threads))
    ) as x:
        assert processes.default_worker_count(x, rows, Stamps()) == expected
        # Each worker would then hold its own copy of the weights.
        monkeypatch.setenv("AURICLE_CACHE", os.path.join(os.devnull, "cache"))
        assert processes.default_worker_count(x, rows, Stamps()) == 1


def test_a_big_machine_starts_workers_by_itself(embed, many, tuned_kernels, monkeypatch):
    monkeypatch.setattr(processes, "usable_cores", lambda: 8)
    counts = set()
    report = embed(progress=lambda report: counts.add(len(many()) if report.embedded == 1 else 0))
    assert report.embedded == 406 and max(counts) == 2


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": 1.5}, {"workers": 5000}, {"workers": 2, "ray": "local"}]
)
def test_bad_counts(embed, options):
    with pytest.raises((ValueError, TypeError), match="workers"):
        embed(**options)

"""A job accounts for every input, never mixes settings, and replaces only files that jobs wrote."""

import errno
import gc
import json
import os
import pkgutil
import random
import shutil
import signal
import subprocess
import sys
import weakref
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import soundfile
from filelock import FileLock

from auricle import AuricleError, AuricleWarning, CorpusError, DeviceError
from auricle.audio.mixing import Mixer
from auricle.corpus.worker import Worker

from ..support import toys
from .jobs import SECONDS, stored, write_clip

STAGES = {
    "discovery": "auricle.lists.list_options.ListOptions.id_for",
    "decoding": "auricle.audio.mixing._checked_peak",
    "batching": "auricle.engine.runtime.clip_runner.ClipRunner.fits",
    "planning": "auricle.engine.runtime.session.Session.plan",
    "compute": "auricle.engine.runtime.plan.Plan.run",
    "writing": "auricle.corpus.destination.Destination.replacing",
    "the journal": "auricle.corpus.journal.Journal.add",
}
FAULTS = [
    MemoryError,
    KeyboardInterrupt,
    TimeoutError,
    lambda: DeviceError("lost"),
    lambda: OSError(errno.ENOSPC, "No space left on device"),
]


def fail_once(patch, target, call, fault):
    """Makes `target` raise `fault()` on one call, counted from 0. Returns a call counter."""
    module, _, name = target.rpartition(".")
    real, calls = getattr(pkgutil.resolve_name(module), name), count()

    def faulty(*arguments, **named):
        if next(calls) == call:
            raise fault()
        return real(*arguments, **named)

    patch.setattr(target, faulty)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", ".npz"], ids=["folder", "table"])
@pytest.mark.parametrize("stage", STAGES)
def test_a_failure_at_any_stage_loses_nothing(embed, monkeypatch, stage, suffix):
    with monkeypatch.context() as patch:
        calls = fail_once(patch, STAGES[stage], -1, None)
        embed(f"calm{suffix}")
    chosen, total = random.Random(stage + suffix), next(calls)
    for trial, fault in enumerate(FAULTS * 2):
        output, call = f"trial-{trial}-{suffix}", chosen.randrange(total)
        with monkeypatch.context() as patch:
            calls = fail_once(patch, STAGES[stage], call, fault)
            with suppress(AuricleError, MemoryError, KeyboardInterrupt, OSError):
                report = embed(output)
                assert report.embedded + len(report.failures) == report.total == len(SECONDS)
                assert len({failure.id for failure in report.failures}) == len(report.failures)
            assert next(calls) > call
        assert not list(Path().rglob("*.part"))
        again = embed(output)
        assert (again.embedded + again.skipped, again.failures) == (len(SECONDS), [])
        assert stored(output) == stored(f"calm{suffix}")


def test_an_error_midway_through_a_long_input_spares_the_others(embed, monkeypatch):
    fail_once(monkeypatch, STAGES["compute"], 2, MemoryError)
    report = embed()
    assert report.embedded == 5
    assert [(f.id, f.error) for f in report.failures] == [
        ("1", f"{Path.cwd()}/in/1.wav: out of memory")
    ]


def test_a_job_checks_its_own_accounts(embed, monkeypatch):
    real = Worker.outcomes
    monkeypatch.setattr(
        Worker, "outcomes", lambda worker, rows, stamps: real(worker, rows[:4], stamps)
    )
    with pytest.raises(CorpusError, match="stopped with 2 inputs not done"):
        embed()


@pytest.mark.parametrize("output", ["out", "out.npz"])
def test_other_settings_wait_for_a_run_that_is_still_going(embed, output):
    attempts = []

    def meanwhile(report):
        if not attempts:
            with pytest.raises(CorpusError, match="other settings is still writing"):
                embed(output, layers=2, overwrite=True)
            attempts.append(embed(output, layers=1, shard=(1, 2), overwrite=True))

    assert embed(output, layers=1, shard=(0, 2), progress=meanwhile).embedded and attempts
    embed(f"whole-{output}", layers=1)
    assert stored(output) == stored(f"whole-{output}")
    assert embed(output, layers=2, overwrite=True).embedded == len(SECONDS)


def test_a_refused_run_holds_no_lock(embed):
    embed(layers=1)
    with pytest.raises(CorpusError, match="layers=1, not 2") as refusal:
        embed(layers=2, shard=(0, 2))
    with FileLock("out/.auricle/run-0-of-2.lock", timeout=0):
        assert refusal.value


@pytest.mark.parametrize("home", ["out/", "out.npz."])
def test_the_users_own_lists_are_left_alone(embed, home):
    line = json.dumps({"id": "0", "path": "x", "start": None, "end": None, "error": "e"}) + "\n"
    mine = {"failures.jsonl": '{"mine": 1}\n', "failures-0-of-2.jsonl": line + "a note\n"}
    mine |= {
        "failures-1-of-4.jsonl": line,
        "failures-2024.jsonl": line,
        "failures_1.jsonl": line,
        "failures-1-of-3.jsonl": "",
    }
    Path("out").mkdir()
    for name, text in mine.items():
        Path(home + name).write_text(text)
    Path("in/2.wav").write_text("not audio")
    for options in ({}, {"layers": 1, "overwrite": True}):
        report = embed(home[:-1], **options)
        assert json.loads(report.failures_file.read_text())["id"] == "2"
        assert {name: Path(home + name).read_text() for name in mine} == mine
    write_clip("in/2.wav")
    assert embed(home[:-1], layers=1).embedded == 1 and not report.failures_file.exists()


def test_an_edited_list_is_the_users_and_an_earlier_releases_is_the_jobs(embed):
    Path("in/2.wav").write_text("not audio")
    listed = embed().failures_file
    shutil.rmtree("out/.auricle/failures")
    assert embed().failures_file == listed == Path("out/failures.jsonl").absolute()
    listed.write_text(edited := listed.read_text().replace("is not audio", "ask about it"))
    assert embed().failures_file != listed and "ask about it" in edited == listed.read_text()


def test_a_manifest_that_is_a_link(embed):
    write_clip("v2/a.wav", 1)
    write_clip("project/b.wav", 2)
    Path("v2/m.csv").write_text("id,path\na,a.wav\nb,b.wav\n")
    os.symlink("../v2/m.csv", "project/m.csv")
    embed(inputs="project/m.csv")
    assert [len(np.load(f"out/{name}.npy")) for name in "ab"] == [50, 100]
    write_clip("project/a.wav", 3)
    with pytest.raises(CorpusError, match=r"line 2: .*could be .*project/a.wav or .*v2/a.wav"):
        embed(inputs="project/m.csv")


def test_overwriting_spares_a_file_that_the_user_has_put_in_a_results_place(embed):
    embed()
    Path("out/3.npy").write_text("mine")
    with pytest.warns(AuricleWarning, match="3.npy: was changed after the job wrote it"):
        embed(inputs="in/0.wav", layers=1, overwrite=True)
    assert sorted(stored("out")) == ["/0.npy", "/3.npy"] and Path("out/3.npy").read_text() == "mine"


def test_two_dots_after_a_link_lead_where_the_system_goes(embed, toy):
    write_clip("v2/audio/a.wav", 1)
    write_clip("project/audio/a.wav", 2)
    shutil.copytree(toy.path, "v2/model")
    Path("v2/lists").mkdir()
    Path("v2/lists/m.csv").write_text("id,path\na,../audio/a.wav\n")
    os.symlink("../v2/lists", "project/lists")
    there = "project/lists/.."
    for index, inputs in enumerate(["lists/m.csv", "audio/a.wav", "audio", "audio/*.wav"]):
        given = "project/lists/m.csv" if index == 0 else f"{there}/{inputs}"
        embed(f"{there}/out{index}", given, model=f"{there}/model")
        assert len(np.load(f"v2/out{index}/a.npy")) == 50


def test_failures_keep_no_audio_and_are_reported_as_they_come(embed, monkeypatch):
    soundfile.write("stereo.wav", np.stack([toys.sound(0.1)] * 2, 1), 16000)
    for number in range(1200):
        os.link("in/0.wav", f"in/link {number}.wav")
    Path("m.txt").write_text("stereo.wav\n" + "".join(f"in/link {i}.wav\n" for i in range(1200)))
    real, blocks, at_first_report = Mixer.__call__, [], []

    def watched(mixer, block):
        blocks.append(weakref.ref(block.samples))
        return real(mixer, block)

    def progress(report):
        if not at_first_report:
            gc.collect()
            at_first_report.extend([len(blocks), sum(block() is not None for block in blocks)])

    monkeypatch.setattr(Mixer, "__call__", watched)
    report = embed(inputs="m.txt", channel=1, progress=progress)
    assert (report.embedded, len(report.failures)) == (1, 1200)
    decoded, still_held = at_first_report
    assert 100 < decoded < 600 and still_held <= 2


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("output", ["out", "out.npy"])
def test_a_schedulers_signal_leaves_no_partial_file(toy, encoder, tmp_path, output, number):
    soundfile.write(tmp_path / "long.wav", np.resize(toys.sound(3), 16000 * 600), 16000)
    flags = ["-m", toy.path, "--window", "0.04", "--overlap", "0.02"]
    command = [sys.executable, "-m", "auricle", "embed", "long.wav", "-o", output, *flags]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        # A job's first partial file is its record.
        while not (
            list(tmp_path.rglob("*.part")) and (output != "out" or list(tmp_path.rglob("job.json")))
        ):
            assert process.poll() is None
        process.send_signal(number)
        assert process.communicate()[1].split()[-1] == b"terminated"
    assert process.returncode == 128 + number
    assert not list(tmp_path.rglob("*.part")) and not list(tmp_path.rglob("*.npy"))


def test_the_library_installs_no_handlers(embed):
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    embed()
    assert [signal.getsignal(number) for number in signal.valid_signals()] == before


def test_tasks_of_two_splits_do_not_write_at_once(embed):
    def meanwhile(report):
        for shard in (None, (1, 3)):
            with pytest.raises(CorpusError, match="with another number of array tasks"):
                embed(shard=shard)

    assert embed(shard=(0, 2), progress=meanwhile).embedded

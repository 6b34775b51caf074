import csv
import runpy
import shutil
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pytest
import soundfile
import soxr
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import auricle
from auricle.tools.workloads import read_samples

from .support import toys
from .support.resources import load_from_hub

EXAMPLES = toys.DATA.parents[1] / "examples"


@pytest.mark.slow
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


def run(example, *arguments):
    done = subprocess.run(
        [sys.executable, EXAMPLES / example, *arguments], capture_output=True, text=True
    )
    return list(csv.DictReader(done.stdout.splitlines())), done.stderr


@pytest.mark.slow
def test_word_timings_of_digits_at_known_times(recordings, tmp_path):
    load_from_hub("facebook/wav2vec2-base-960h").close()
    words, spoken, parts = "Seven, three - three nine one.", [], []
    for digit, pause in zip("73391", (0.5, 0.3, 0.4, 1, 0.3), strict=True):
        parts.append(np.random.default_rng(0).normal(0, 1e-3, round(pause * 16000)))
        start = sum(map(len, parts)) / 16000
        parts.append(read_samples(recordings / f"digits/{digit}_jackson_0.wav"))
        spoken.append((start, start + len(parts[-1]) / 16000))
    soundfile.write(audio := tmp_path / "a.wav", np.concatenate(parts), 16000)
    rows, said = run("word_timings.py", audio, words)
    assert [row["word"] for row in rows] == words.replace("- ", "").split(), said
    for row, (start, end) in zip(rows, spoken, strict=True):
        assert start - 0.1 <= float(row["start"]) < float(row["end"]) <= end + 0.1
        assert float(row["score"]) > 0.15
    rows, said = run("word_timings.py", audio, "Seven-three ' three\u2014nine one")
    assert [row["word"] for row in rows] == ["Seven-three", "three\u2014nine", "one"], said
    assert "cannot spell '7'" in run("word_timings.py", audio, "7 three")[1]
    for wrong in ("the quick brown fox jumps over it", "seven"):
        rows, said = run("word_timings.py", audio, wrong)
        assert not rows and "a.wav: the transcript does not match what the model hears" in said


@pytest.mark.slow
def test_near_duplicates_are_found_and_no_others(recordings, tmp_path):
    load_from_hub("facebook/wav2vec2-base-960h").close()
    (folder := tmp_path / "clips").mkdir()
    # The same word by the same speaker is no duplicate.
    for file in sorted((recordings / "digits").glob("[37]_jackson_*")):
        shutil.copy(file, folder)
    for number, file in enumerate(sorted((recordings / "speech").glob("en_libri*"))[:8]):
        soundfile.write(folder / f"{number}.wav", samples := read_samples(file, end=6), 16000)
        if number < 3:
            copy = soxr.resample(samples[2777 * number :] * 0.4, 16000, 22050)
            soundfile.write(folder / f"{number}.mp3", copy, 22050)
    for copies in (3, 2):
        rows, said = run("near_duplicates.py", folder, "--features", tmp_path / "features")
        pairs = [(row["one"], row["other"]) for row in rows]
        assert pairs == [(f"{n}.mp3", f"{n}.wav") for n in range(copies)], said
        (folder / "2.mp3").unlink(missing_ok=True)


@pytest.mark.slow
def test_speech_units_are_fitted_and_no_features_are_stored(toy, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    for seed in (0, 1, 100):
        soundfile.write(corpus / f"{seed}.wav", toys.sound(3, seed=seed), 16000)
    flags = ["--model", toy.path, "--layer", "1", "-k", "8", "--centres", tmp_path / "c.npy"]
    assert "3 embedded" in printed_by("speech_units.py", corpus, "-o", tmp_path / "units", *flags)
    units, centres = auricle.read(tmp_path / "units"), np.load(tmp_path / "c.npy")
    frames = auricle.load(toy.path).encode(corpus / "1.wav", layers=1)
    np.testing.assert_array_equal(units["1"], cdist(frames, centres).argmin(1))
    assert len(np.unique(np.concatenate(list(units.values())))) == 8
    assert all(x.dtype == np.int32 for x in map(np.load, tmp_path.glob("units/*.npy")))


def printed_by(example, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / example, *arguments], text=True)


@pytest.mark.reference
def test_one_reader_is_verified_and_another_is_not(recordings, campplus):
    one, same, other = (
        recordings / f"speech/en_librispeech_{name}.wav"
        for name in ("6930-75918-0000", "6930-75918-0001", "7902-96591-0000")
    )
    assert "same speaker" in printed_by("verify_speaker.py", one, same, "--model", campplus)
    assert "different" in printed_by("verify_speaker.py", one, other, "--model", campplus)


def activity(rttm):
    """For each speaker, the hundredths of a second in which they speak."""
    ticks = defaultdict(lambda: np.zeros(3100, bool))
    for _, _, _, start, seconds, _, _, name, *_ in map(str.split, rttm.splitlines()):
        ticks[name][round(100 * float(start)) : round(100 * (float(start) + float(seconds)))] = True
    return np.array(list(ticks.values()))


@pytest.mark.reference
def test_meetings_are_diarized(recordings, campplus):
    """It is scored where one person speaks, on those who speak alone for over a second."""
    wrong = wrong_as_one_speaker = total = 0
    for turns in sorted((recordings / "meetings").glob("*.rttm")):
        alone = (truth := activity(turns.read_text())) & (truth.sum(0) == 1)
        flags = [
            "--speakers",
            str((alone.sum(1) > 100).sum()),
            "--speech",
            turns,
            "--model",
            campplus,
        ]
        shared = (
            alone.astype(int)
            @ activity(printed_by("diarize.py", turns.with_suffix(".wav"), *flags)).T
        )
        wrong += alone.sum() - shared[linear_sum_assignment(-shared)].sum()
        wrong_as_one_speaker += alone.sum() - alone.sum(1).max()
        total += alone.sum()
    print(f"\nconfused: {wrong / total:.1%}; as one speaker: {wrong_as_one_speaker / total:.1%}")
    assert wrong < 0.6 * wrong_as_one_speaker


def test_diarize_takes_only_its_own_recordings_speech_from_a_list_of_several(tmp_path):
    for name in ("a", "b"):
        soundfile.write(tmp_path / f"{name}.wav", toys.sound(3), 16000)
    turns = (f"SPEAKER {x} 1 {start} 1 <NA> <NA> s <NA> <NA>\n" for start, x in enumerate("ab"))
    (listed := tmp_path / "all.rttm").write_text("".join(turns))
    speech_ticks = runpy.run_path(str(EXAMPLES / "diarize.py"))["speech_ticks"]
    is_speech = speech_ticks(listed, tmp_path / "b.wav", 300)
    np.testing.assert_array_equal(np.flatnonzero(is_speech), np.arange(100, 200))


@pytest.mark.parametrize("example", ["near_duplicates.py", "word_timings.py"])
def test_a_name_or_a_word_is_not_written_as_a_formula(example):
    as_text = runpy.run_path(str(EXAMPLES / example))["as_text"]
    assert [*map(as_text, ["=A1", "-ish", "'@a", "'tis"])] == ["'=A1", "'-ish", "''@a", "'tis"]

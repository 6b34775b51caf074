"""Tests that run on every model family. tests/corpus/test_ray.py runs the families on Ray."""

import json
import pickle

import numpy as np
import pytest
import soundfile

import auricle
from auricle import models

from ..support import toys
from ..support.families import FAMILIES
from ..support.numpy_reference import error
from ..support.targets import every_target

# Only these families run on the emulated GPU, because each takes seconds to compile for it.
EMULATED = (
    "qwen2-audio",
    "wavlm",
    "w2v-bert, halved",
    "pyannote",
    "campplus",
    "ecapa",
    "parakeet-ctc",
)


class Case:
    def __init__(self, name, folder):
        self.name, self.family = name, FAMILIES[name]
        self.toy = self.family.make()
        self.path = self.toy.save(folder)
        self.encoder = auricle.load(self.path, device="cpu", precision="exact")
        # These tests check frames. test_speakers.py checks the speaker models' vectors.
        self.rate = {"sample_rate": self.family.sample_rate, "head": False}

    def sound(self, seconds, seed=0):
        return toys.sound(seconds, self.family.sample_rate, seed)

    def states(self, clip):
        return self.family.states(self.toy, clip)


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, tmp_path_factory):
    case = Case(request.param, tmp_path_factory.mktemp("family"))
    with case.encoder:
        yield case


def test_the_table_holds_every_family():
    assert {family.architecture for family in FAMILIES.values()} == models.FAMILIES.keys()


@every_target
def test_every_layer_of_clips_that_share_a_run(case, target):
    if target.device == "emulated" and case.name not in EMULATED:
        pytest.skip("another family has the same ops")
    # The clips' numbers of log-mel frames leave every possible remainder when divided by four.
    clips = [case.sound(s, seed) + 0.1 for seed, s in enumerate([0.7, 0.13, 0.44, 0.31])]
    with target.load(case.path) as encoder:
        results = list(encoder.encode_many(clips, layers="all", **case.rate))
    for clip, result in zip(clips, results, strict=True):
        assert error(result, case.states(clip)) < target.tolerance


def test_its_rates(case):
    assert case.encoder.frame_rate == case.family.frame_rate
    assert case.encoder.sample_rate == case.family.sample_rate


def test_windows_keep_an_unbroken_grid(case):
    clip, second = case.sound(4.73), case.family.sample_rate
    windows = [clip[at * second :][: 2 * second + case.family.overhang] for at in (0, 2, 4)]
    parts = [case.states(window)[-1] for window in windows]
    # ECAPA's frames are centred, so each window also gives the first frame of the next.
    expected = np.concatenate([parts[0], *(part[case.name == "ecapa" :] for part in parts[1:])])
    # Voxtral's windows share one log-mel, unless `hop` asks for each to be computed as it comes.
    apart = {"hop": 2, "end": 4} if case.name == "voxtral" else {"overlap": 0, "lookahead": 0}
    ours = case.encoder.encode(clip, window=2, **apart, **case.rate)
    assert error(ours, expected[: 200 if case.name == "voxtral" else None]) < 1e-5


@pytest.mark.parametrize(
    "options",
    [{"window": 1, "overlap": 0.2}, {"window": 1, "hop": 0.4, "lookahead": 0.2, "layers": [0, -1]}],
    ids=["overlap", "live"],
)
def test_a_stream_of_blocks_equals_the_whole(case, options):
    clip = case.sound(2.57)
    blocks = np.array_split(clip, 13)
    pieces = list(case.encoder.stream(iter(blocks), **options, **case.rate))
    whole = case.encoder.encode(clip, **options, **case.rate)
    assert len(pieces) > 2 and error(np.concatenate(pieces, -2), whole) < 1e-5
    assert whole.shape[-2] == case.encoder.encode(clip, window=2, **case.rate).shape[-2]


def test_a_span_lies_where_the_frame_rate_says(case):
    clip, rate = case.sound(1.9), case.family.frame_rate
    (vector,) = case.encoder.encode(
        clip, spans=[(0.4, 1.2)], pool="mean", center=False, **case.rate
    )
    assert (
        error(vector, case.states(clip)[-1, round(0.4 * rate) : round(1.2 * rate)].mean(0)) < 1e-5
    )


def test_bits_do_not_depend_on_threads_or_batching(case, tuned_kernels):
    clips = [case.sound(seconds) for seconds in (0.4, 1.01, 0.11)]
    with auricle.load(case.path, device="cpu", threads=1) as one:
        alone = [one.encode(clip, **case.rate) for clip in clips]
    with auricle.load(case.path, device="cpu", threads=3) as three:
        for pair in zip(alone, three.encode_many(clips, **case.rate), strict=True):
            np.testing.assert_array_equal(*pair)


@pytest.mark.slow
def test_a_corpus_job_that_resumes(case, tmp_path):
    (tmp_path / "in").mkdir()
    clips = {f"{n}": case.sound(0.5 + 0.33 * n, n) for n in range(3)}
    for name, clip in clips.items():
        soundfile.write(tmp_path / f"in/{name}.wav", clip, case.family.sample_rate, "FLOAT")
    job = {"model": case.path, "precision": "exact", "device": "cpu", "head": False}
    assert auricle.embed(tmp_path / "in", tmp_path / "out", **job).embedded == 3
    assert auricle.embed(tmp_path / "in", tmp_path / "out", **job).skipped == 3
    results = auricle.read(tmp_path / "out")
    assert max(error(results[name], case.states(x)[-1]) for name, x in clips.items()) < 1e-5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*needs rows divisible")
@pytest.mark.parametrize(("dtype", "most"), [("q8_0", 3e-2), ("q4_0", 0.4)])
def test_convert_and_info(case, cli, tmp_path, dtype, most):
    file, clip = tmp_path / "a.gguf", case.sound(0.9)
    status, _, said = cli("convert", case.path, "-o", file, "--dtype", dtype)
    assert status == 0 and f"{dtype} changes the" in said
    # A ResNet has only convolutions, which are never quantised.
    dtype, most = ("f16", 3e-3) if "resnet" in case.family.architecture else (dtype, most)
    with auricle.load(file, device="cpu", precision="exact") as encoder:
        assert most / 100 < error(encoder.encode(clip, **case.rate), case.states(clip)[-1]) < most
    summary = json.loads(cli("info", file, "--json")[1])
    assert summary["architecture"] == case.family.architecture and dtype in summary["types"]


@pytest.mark.slow
def test_bench_and_plot(case, cli, tmp_path):
    flags = ("--runs", 1, "--device", "cpu", "--precision", "exact", "--threads", 1, "--json")
    status, printed, _ = cli("bench", case.path, *flags)
    assert status == 0 and json.loads(printed)["results"][0]["gops"] > 0
    assert cli("plot", toys.SAMPLE, "-m", case.path, "--end", 1, "-o", tmp_path / "a.png")[0] == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_pickling(case):
    clip = case.sound(0.5)
    with pickle.loads(pickle.dumps(case.encoder)) as encoder:
        assert error(encoder.encode(clip, **case.rate), case.states(clip)[-1]) < 1e-5

"""`auricle.read`, the metadata of safetensors files, and resuming jobs of version 0.1."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from safetensors import safe_open

import auricle
from auricle import AuricleWarning, CorpusError
from auricle.corpus import stores

from ..support import corpora, toys
from ..support.audio_files import by_ffmpeg, by_soundfile, film
from ..support.corpora import write

OUTPUTS = {
    "npy": {"layers": [0, 2]},
    "safetensors": {"format": "safetensors", "dtype": "float16", "pool": 4},
    **{f"t.{suffix}": {"pool": "mean", "layers": [0, 1]} for suffix in ("npz", "jsonl", "parquet")},
}
IDS = [f"wavs/{name}_{start:g}-{end:g}" for name, start, end in corpora.ROWS]


def stop_after(count):
    def progress(report):
        if report.embedded == count:
            raise KeyboardInterrupt

    return progress


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_job_is_read_finished_or_not(laid_out, encoder, output, monkeypatch):
    options = OUTPUTS[output]
    with pytest.raises(KeyboardInterrupt):
        auricle.embed("clips.csv", output, model=encoder, progress=stop_after(3), **options)
    assert list(auricle.read(output)) == IDS[:3]
    auricle.embed("clips.csv", output, model=encoder, **options)
    results = pickle.loads(pickle.dumps(auricle.read(output)))
    assert list(results) == IDS and "nope" not in results and results.get("nope") is None
    assert results.settings["pool"] == options.get("pool") and "model" in results.settings
    asked = {name: options[name] for name in options.keys() & {"layers", "pool"}}
    for name, (audio, start, end) in zip(IDS, corpora.ROWS, strict=True):
        expected = encoder.encode(f"wavs/{audio}.wav", start=start, end=end, **asked)
        assert results[name].dtype == options.get("dtype", "float32")
        np.testing.assert_allclose(results[name], expected, atol=4e-3)
        with monkeypatch.context() as patch:
            patch.delattr(stores, "read_array"), patch.delattr(stores, "read_shape")
            assert results.shapes[name] == expected.shape
    with pytest.raises(TypeError):
        results["new"] = 1
    if "." in output:
        lone = auricle.read(shutil.copy(output, f"moved{Path(output).suffix}"))
        assert dict(lone.shapes) == dict(results.shapes)
        assert lone.settings == ({} if output == "t.jsonl" else results.settings)
        np.testing.assert_array_equal(lone[IDS[1]], results[IDS[1]])


def test_only_what_counts_is_there(laid_out, encoder):
    auricle.embed("clips.csv", "out", model=encoder)
    results = auricle.read("out")
    Path(f"out/{IDS[0]}.npy").unlink()
    write(f"out/{IDS[1]}.npy", b"changed"), write("out/mine.npy", b"")
    assert list(auricle.read("out")) == IDS[2:]
    with pytest.raises(CorpusError, match=f"the result for {IDS[1]} cannot be read"):
        results[IDS[1]]

    table = {"model": encoder, "pool": "max"}
    auricle.embed("clips.csv", "t.npz", **table)
    with pytest.warns(AuricleWarning, match="this run's inputs only"):
        auricle.embed("wavs/b.wav", "t.npz", **table)
    with pytest.raises(KeyboardInterrupt):
        auricle.embed("wavs/a.wav", "t.npz", progress=stop_after(1), **table)
    assert list(auricle.read("t.npz")) == ["b", "a"]
    for wrong in ("wavs", "nowhere", "wavs/a.wav", "nowhere.npz"):
        with pytest.raises(CorpusError, match=rf"{wrong}: .* folder or table"):
            auricle.read(wrong)


def test_a_safetensors_file_says_how_it_was_made(laid_out, toy, cli):
    flags = ["-m", toy.path, "--pool", 5, "--layers", 1, "--format", "safetensors"]
    assert cli("embed", "clips.csv", "-o", "out", *flags)[0] == 0
    segment = ["--start", 0.5, "--end", 1.25]
    assert cli("embed", "wavs/a.wav", "-o", "one.safetensors", *segment, *flags)[0] == 0
    for path in ("one.safetensors", f"out/{IDS[0]}.safetensors"):
        with safe_open(path, "numpy") as file:
            notes, frames = file.metadata(), len(file.get_tensor("features"))
        settings = json.loads(notes["settings"])
        assert (notes["model"], float(notes["frame_rate"]), frames) == (str(toy.path), 10, 8)
        assert (settings["layers"], settings["start"], settings["precision"]) == (1, 0.5, "fast")
        assert settings["model_sha256"] == auricle.read("out").settings["model_sha256"]


def test_a_loaded_encoder_is_the_same_model_and_stays_open(laid_out, encoder, toy):
    auricle.embed("wavs", "out", model=encoder, precision="exact")
    assert auricle.embed("wavs", "out", model=toy.path, precision="exact").skipped == 2
    assert len(encoder.encode("wavs/a.wav")) == 150
    with pytest.raises(ValueError, match="precision cannot be given with an Encoder"):
        auricle.embed("wavs", "other", model=encoder, precision="draft")


def as_the_first_release_left_it(state, seconds):
    """Imitates version 0.1, whose journal has no channel or `decoding`, and the seconds it read."""
    for journal in Path(state).glob("done-*.jsonl"):
        records = list(map(json.loads, journal.read_text().splitlines()))
        for record in records:
            record.pop("decoding", None)
            record["seconds"] = seconds.get(record["id"], record["seconds"])
            record["input"] = record["input"].replace(",channel=1", "")
        journal.write_text(corpora.lines(records))


@pytest.mark.filterwarnings("ignore::auricle.AuricleWarning")
@pytest.mark.parametrize("output", ["out", "t.npz"])
def test_what_the_first_release_misread_is_made_again(laid_out, encoder, output):
    def run():
        return auricle.embed("m.csv", output, model=encoder, pool="mean")

    sound = toys.sound(3)
    soundfile.write("call.wav", np.stack([sound, sound / 2], 1), 16000)
    write("gap.mp4", film("mp4", "aac", [[(0, sound), (3, sound)]]))
    write("film.mp4", film("mp4", "aac", [[(0, sound)]], picture_seconds=3))
    write("chain.ogg", by_soundfile(sound, format="OGG") * 2)
    names = ["wavs/a.wav", "film.mp4", "gap.mp4", "chain.ogg"]
    write("m.csv", "path,channel\ncall.wav,1\n" + "".join(f"{name},\n" for name in names))
    run()
    as_the_first_release_left_it(
        f"{output}.auricle" if "." in output else "out/.auricle", {"gap": 2}
    )
    assert [(report.skipped, report.embedded) for report in (run(), run())] == [(2, 3), (5, 0)]


def misread_files(folder):
    """Returns files that an earlier release read short, with the seconds that it read of each."""
    sound = toys.sound(3)
    m4a = by_ffmpeg(folder / "a", sound, 16000, "ipod", "alac")
    return {
        "long.aiff": (by_soundfile(sound, format="AIFF") + b"samples" * 999, 3),
        "joined.m4a": (m4a * 2, 3),
        "joined.flac": (by_soundfile(sound, format="FLAC") * 2, 3),
        "alac.caf": (by_ffmpeg(folder / "a", sound, 16000, "caf", "alac"), 2.928),
        "cut.wav": (by_soundfile(sound)[:32044], 1),
    }


@pytest.mark.parametrize("is_shard", [False, True])
def test_what_was_read_short_is_made_again_or_fails(tmp_path, encoder, is_shard):
    files = misread_files(tmp_path) | {"whole.mp3": (by_soundfile(toys.sound(3), format="MP3"), 3)}
    (corpus := tmp_path / "in").mkdir()
    for name, (data, _) in files.items():
        (corpus / name.replace(".", "_", 1)).with_suffix(Path(name).suffix).write_bytes(data)
    if is_shard:
        corpus = shutil.make_archive(tmp_path / "shard", "tar", corpus)
    seconds = {name.replace(".", "_"): read for name, (_, read) in files.items()}
    with pytest.warns(auricle.AuricleWarning):
        auricle.embed(corpus, out := tmp_path / "out", model=encoder, partial=True)
    record = json.loads((job := out / ".auricle/job.json").read_text())
    del record["settings"]["partial"]
    job.write_text(json.dumps(record))
    ids = {name: seconds[Path(name).name] for name in auricle.read(out)}
    as_the_first_release_left_it(out / ".auricle", ids)

    report = auricle.embed(corpus, out, model=encoder)
    assert (report.skipped, report.embedded, len(report.failures)) == (1, 3, 2)
    frames = {Path(name).name: len(x) for name, x in auricle.read(out).items()}
    assert frames == {"whole_mp3": 150, "alac_caf": 150, "joined_flac": 300, "joined_m4a": 300}


@pytest.mark.filterwarnings("ignore::auricle.AuricleWarning")
def test_a_segment_after_a_short_gap_is_made_again(laid_out, encoder):
    sound = toys.sound(6)
    write("gap.mkv", film("matroska", "flac", [[(0, sound), (2.1, sound)]]))
    write("m.csv", "path,start,end\ngap.mkv,2.5,3\nwavs/a.wav,0,1\n")
    auricle.embed("m.csv", "out", model=encoder)
    as_the_first_release_left_it("out/.auricle", {})
    report = auricle.embed("m.csv", "out", model=encoder)
    assert (report.skipped, report.embedded) == (1, 1)

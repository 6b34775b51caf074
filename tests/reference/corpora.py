"""Lists and shards from the toolkits' own writers. Runs in the peers' environment.

Each finds call.wav, which is stereo, and talk.flac in its folder, both at 16 kHz. It returns what
it wrote, and each row's samples.
"""

import csv
import io
import json

import numpy as np
import soundfile


def _read(path, start=0, end=None):
    return soundfile.read(path, start=round(start * 16000), stop=end and round(end * 16000))[0]


def lhotse_recordings(folder):
    from lhotse import Recording, RecordingSet

    recordings = RecordingSet.from_recordings(
        Recording.from_file(folder / name) for name in ("call.wav", "talk.flac")
    )
    recordings.to_file(listed := folder / "recordings.json")
    return listed, [recording.load_audio().mean(0) for recording in recordings]


def _supervised(folder):
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet

    recordings = RecordingSet.from_recordings([Recording.from_file(folder / "call.wav")])
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"turn{n}", "call", 0.25 + n, 0.875, n % 2, f"text {n}", speaker="007")
        for n in range(3)
    )
    return recordings, supervisions


def lhotse_cuts(folder):
    from lhotse import CutSet

    whole = CutSet.from_manifests(*_supervised(folder))
    cuts = (whole.trim_to_supervisions(keep_overlapping=False).to_eager() + whole).to_eager()
    cuts.to_file(listed := folder / "cuts.jsonl.gz")
    return listed, [cut.load_audio().mean(0) for cut in cuts]


def kaldi(folder):
    from lhotse import Recording, RecordingSet, SupervisionSegment, SupervisionSet
    from lhotse.kaldi import export_to_kaldi

    soundfile.write(wav := folder / "talk.wav", _read(folder / "talk.flac"), 16000)
    turns = [
        SupervisionSegment(f"u{n}", "talk", n + 0.5, 1.25, text="a", speaker="s") for n in (0, 1)
    ]
    recordings = RecordingSet.from_recordings([Recording.from_file(wav)])
    export_to_kaldi(recordings, SupervisionSet.from_segments(turns), folder / "data")
    return folder / "data/wav.scp", [_read(wav, turn.start, turn.end) for turn in turns]


_SPEECHBRAIN_CUTS = [(0, 16000), (12345, 40000), (8000, 8000)]


def speechbrain_csv(folder):
    """Its recipes write these themselves, so it is its reader that says what they mean."""
    from speechbrain.dataio.dataio import load_data_csv, read_audio

    with (listed := folder / "train.csv").open("w", newline="") as file:
        rows = [(n, 4.0, "$data_root/talk.flac", *cut) for n, cut in enumerate(_SPEECHBRAIN_CUTS)]
        csv.writer(file).writerows([("ID", "duration", "wav", "start", "stop"), *rows])
    loaded = load_data_csv(listed, {"data_root": str(folder)}).values()
    cuts = ({"file": r["wav"], "start": int(r["start"]), "stop": int(r["stop"])} for r in loaded)
    return listed, [read_audio(cut).numpy() for cut in cuts]


def speechbrain_json(folder):
    from speechbrain.dataio.dataio import load_data_json, read_audio

    file = "{data_root}/talk.flac"
    rows = [file, *({"file": file, "start": a, "stop": b} for a, b in _SPEECHBRAIN_CUTS)]
    document = {f"u{n}": {"wav": wav, "length": 4.0} for n, wav in enumerate(rows)}
    (listed := folder / "train.json").write_text(json.dumps(document, indent=2))
    loaded = load_data_json(listed, {"data_root": str(folder)}).values()
    return listed, [read_audio(row["wav"]).numpy() for row in loaded]


def rttm(folder):
    from pyannote.core import Annotation, Segment

    turns = Annotation(uri="call")
    turns[Segment(0.5, 1.75)], turns[Segment(1.5, 3.125)] = "one", "two"
    with (listed := folder / "turns.rttm").open("w") as file:
        turns.write_rttm(file)
    return listed, [_read(folder / "call.wav", *turn).mean(1) for turn in turns.itersegments()]


def _textgrid(folder, form):
    from praatio import textgrid

    words = [(0.5, 1.25, 'say "1" [2]\n3'), (2, 3.5, "語 ! x")]
    grid = textgrid.Textgrid()
    grid.addTier(textgrid.PointTier("tones", [(1, "H*")], 0, 4))
    grid.addTier(textgrid.IntervalTier("words", words, 0, 4))
    grid.save(str(listed := folder / "talk.TextGrid"), form, includeBlankSpaces=True)
    return listed, [_read(folder / "talk.flac", *word[:2]) for word in words]


def long_textgrid(folder):
    return _textgrid(folder, "long_textgrid")


def short_textgrid(folder):
    return _textgrid(folder, "short_textgrid")


def webdataset(folder):
    from webdataset import TarWriter

    with TarWriter(str(listed := folder / "shard-000.tar.gz")) as shard:
        for name in ("call.wav", "talk.flac"):
            key, extension = name.split(".")
            audio = (folder / name).read_bytes()
            shard.write({"__key__": f"x/{key}", extension: audio, "json": {"n": 1}, "txt": "a"})
    return listed, [_read(folder / "call.wav").mean(1), _read(folder / "talk.flac")]


def datasets_parquet(folder):
    import datasets
    import pyarrow

    files = [{"bytes": (folder / n).read_bytes(), "path": n} for n in ("call.wav", "talk.flac")]
    # Encoding a row would need torchcodec, and casting a column does not.
    rows = datasets.Dataset(pyarrow.table({"audio": files, "cover": files, "label": [3, 4]}))
    rows = rows.cast_column("audio", datasets.Audio(decode=False))
    rows.cast_column("cover", datasets.Image(decode=False)).to_parquet(folder / "train-0.parquet")
    samples = [np.atleast_2d(_read(io.BytesIO(file["bytes"])).T).mean(0) for file in files]
    return folder / "train-0.parquet", samples

"""Each row of a manifest gives its own audio and keeps its place, or the manifest is refused."""

import json
import os
import random
import shutil
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import auricle
from auricle import CorpusError, Segment
from auricle.audio import decoder_cache
from auricle.audio.mixing import Mixer
from auricle.audio.segment import path_of
from auricle.corpus.sharing import by_recording, tasks_of

from ..encoding.test_spans import BY_HAND, SPANS, pooled_by_hand
from ..support import corpora, toys
from ..support.audio_files import film
from ..support.corpora import lines, write
from ..support.numpy_reference import error


@pytest.fixture
def rows(table):
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    return lambda text, **options: table(write("m.csv", text.replace(" / ", "\n")), **options)


def segments(found):
    return [(row.get("start", 0), round(row["duration"], 3)) for row in found]


@pytest.mark.parametrize(
    ("heading", "cells", "columns"),
    [
        ("onset,offset", "1,2 / 2,2.5", {}),
        ("Begin,End", "1,2 / 2,2.5", {}),
        ("start,stop,duration", "1,2,3 / 2,2.5,3", {"duration": ""}),
        ("start,end,duration", "1,9,1 / 2,9,.5", {"end": ""}),
        ("tmin,tmax", "1,2 / 2,2.5", {}),
        ("onset,duration", "1,1 / 2,.5", {}),
        ("start_sample,end_sample", "16000,32000 / 32000,40000", {}),
        ("start_sec,end_sec,age,up_votes", "1,2,31,2 / 2,2.5,47,9", {}),
        ("von,bis", "1,2 / 2,2.5", {"start": "Von", "end": 3}),
        ("onset,length", "1,1 / 2,.5", {"start": "onset", "duration": "length"}),
        ("start,end", "1000,2000 / 2000,2500", {"start_ms": "start", "end_ms": "end"}),
        ("at,n", "16000,16000 / 32000,8000", {"start_sample": "at", "duration_sample": "n"}),
        ("start,end,a,b", "7,8,1,2 / 7,8,2,2.5", {"start": "a", "end": "b"}),
    ],
)
def test_times_under_other_headings(rows, heading, cells, columns):
    text = f"path,{heading} / " + " / ".join(f"call.wav,{row}" for row in cells.split(" / "))
    assert segments(rows(text, columns=columns)) == [(1, 1), (2, 0.5)]


@pytest.mark.parametrize(
    ("heading", "cells", "named"),
    [
        ("start,end,File Offset (s)", "1,2,1 / 2,2.5,0", "File Offset"),
        ("segStart,segEnd", "0,2 / 0,2.5", "segStart and segEnd"),
        ("von,bis", "1,2 / 2,2.5", "von and bis"),
        ("start,len", "1,1.5", "'start': 'start', 'duration': 'len'"),
        (
            "start_sample,num_samples",
            "0,16000",
            "'start_sample': 'start_sample', 'duration_sample': 'num_samples'",
        ),
        ("to_ms,from_ms", "2000,1000", "'start_ms': 'from_ms', 'end_ms': 'to_ms'"),
        ("Seg Start,Seg End", "1,2", "'start': 'Seg Start', 'end': 'Seg End'"),
        ("time,duration", "1,1", "'start': 'time', 'duration': 'duration'"),
        ("st,et", "1,2", "st and et"),
        ("clip_from,clip_to", "1m3s,1m5s", "clip_from and clip_to"),
        ("start1,uttend", "1,2", "start1 and uttend"),
        ("onset", "b", "onset 'b' is neither"),
        ("timecode", "0:01.0 --> 0:02.0", None),
        ("duration", "1 / 2", "is in 2 rows"),
        ("caption", "a dog / a cat", "is in 2 rows"),
        ("id", "a / b", "is in 2 rows"),
        ("at", '"[0.5, 1]" / "[1, 2]"', None),
        ("from,to", "0.5s,1s / 1s,2s", "from and to"),
        ("in,out", "0:01,0:02 / 0:02,0:03", "in and out"),
        ("a,b", "0,16000 / 16000,40000", "is in 2 rows"),
        ("start,end", "1,2 / 480,1500 / 1500,2900", "start and end are large"),
        ("start,finish", "1,2", "finish may hold times"),
        ("from,end", "1,2", "from may hold times"),
        ("start,end", "0,16000 / 16000,48000", "start and end are large"),
        ("offset,duration", "1000,500", "offset and duration are large"),
        ("side", "agent / caller", None),
        ("channel", "1 / 2", "has no 0, and a 2"),
        ("channel", "agent / caller", "channel 'agent'"),
        ("channel", "0 / 1 / front", "line 4: channel 'front'"),
        ("start,end,mic_channel", "1,2,0 / 2,3,1", "mic_channel may hold a channel"),
        ("channel", "2", "has no 0, and a 2"),
    ],
)
def test_what_is_ambiguous_is_refused_before_any_work(rows, heading, cells, named):
    text = f"path,{heading} / " + " / ".join(f"call.wav,{row}" for row in cells.split(" / "))
    with pytest.raises(CorpusError, match=rf"m\.csv.*{named or heading}.*columns="):
        rows(text)
    assert not Path("t.jsonl.auricle").exists()


def test_the_command_advises_a_flag_that_a_shell_takes(cli, rows):
    status, _, said = cli("list", write("m.csv", "path,Seg Start,Seg End\ncall.wav,1,2"))
    assert status and "--columns start='Seg Start',end='Seg End' " in said
    assert "--columns start=,end=" in said and "columns={" not in said


def test_ordinary_labels_are_no_cause_for_a_refusal(rows):
    for text in [
        "path,start_date,end_reason / wavs/a.wav,2020-01-01,hung up / wavs/b.wav,,",
        "path,age,down_votes,up_votes,segment / wavs/a.wav,25,0,2, / wavs/b.wav,60,1,3,7",
        "path,time,response_time,length / wavs/a.wav,14:30:00,1.5,3 / wavs/b.wav,09:00:00,2.5,3",
        "path,start,end / wavs/a.wav,0,9999 / wavs/b.wav,0,9999",
        "path,start,end / wavs/a.wav,0,300 / wavs/b.wav,0,300",
        "path,start,end,text_len / wavs/a.wav,0,end,5 / wavs/b.wav,0,end,7",
        "path,duration,channels / wavs/a.wav,1,2 / wavs/b.wav,1,2",
        "id,path,caption / a,wavs/a.wav,a dog / a,wavs/a.wav,a cat",
    ]:
        assert segments(rows(text)) == [(0, 3), (0, 3)]


def test_columns_says_that_rows_are_whole_files(rows):
    for text in [
        "path,von,bis / wavs/a.wav,60,63 / wavs/b.wav,70,73",
        "path,rater,score / wavs/a.wav,7,4 / wavs/a.wav,9,5",
        "path,channel / wavs/a.wav,BBC / wavs/b.wav,UC123",
        "path,channel / call.wav,2 / wavs/b.wav,1",
    ]:
        with pytest.raises(
            CorpusError, match=r"columns=\{('start': None, 'end'|'channel'): None\}$"
        ):
            rows(text)
        unset = {"start": "", "end": None, "channel": ""}
        assert segments(rows(text, columns=unset)) == [(0, 3), (0, 3)]


def test_a_lists_meaning_does_not_depend_on_its_audio(rows, table):
    """Each file is as long as its row, as if it had been cut already."""
    text = "path,start,end,channel / wavs/a.wav,0.5,3.5,A / wavs/b.wav,50,53,A / wavs/b.wav,0,3,B"
    assert segments(rows(text)) == [(0.5, 2.5)] and len(table.report.failures) == 2
    (note,) = auricle.read("t.jsonl").notes["wavs/a_0.5-3.5"]
    assert note.endswith("a.wav: ends at 3.00 s, before end=3.5")
    listed = list(auricle.segments("m.csv"))
    shutil.rmtree("wavs")
    assert list(auricle.segments("m.csv")) == listed


@pytest.mark.parametrize(
    ("heading", "values", "columns"),
    [
        ("channel", "0 1", {}),
        ("Channel", "A b", {}),
        ("channel", "ch0 CH1", {}),
        ("channel_selector", "left 1.0", {}),
        ("channel_id", "0 1", {}),
        ("track", "1 2", {"channel_from_1": "track"}),
    ],
)
def test_each_side_of_a_call(rows, encoder, heading, values, columns):
    text = f"path,start,end,{heading} / " + " / ".join(f"call.wav,1,2,{x}" for x in values.split())
    found = rows(text, columns=columns)
    assert [(row["id"], row["channel"]) for row in found] == [
        (f"call_1-2_ch{n}", n) for n in (0, 1)
    ]
    for row, name in zip(found, "ab", strict=True):
        expected = encoder.encode(f"wavs/{name}.wav", start=1, end=2, pool="stats")
        assert error(np.array(row["features"]), expected) < 1e-5
    with pytest.raises(ValueError, match="names other channels"):
        rows(text, columns=columns, channel=0)


def test_a_row_that_fails_does_so_alone(rows, table):
    found = rows("path,start,channel / call.wav,1,0 / call.wav,1,5 / call.wav,9,1 / call.wav,2,1")
    assert segments(found) == [(1, 2), (2, 1)]
    assert {f.error.split(": ")[1][:19] for f in table.report.failures} == {
        "there is no channel",
        "start=9 is past the",
    }


@pytest.mark.parametrize(
    ("columns", "complaint"),
    [
        ({"start": "nope"}, "has no column nope for start, only path, a"),
        ({"path": "nope"}, "no header with a column named nope"),
        ({"begin": "a"}, "there is no role 'begin'"),
        ({"start": "a", "start_ms": "a"}, "not both"),
        ({"path": 0}, "they count from 1"),
        ("path=a", "must be a dict"),
    ],
)
def test_columns_that_cannot_be(rows, columns, complaint):
    with pytest.raises((CorpusError, ValueError, TypeError), match=complaint):
        rows("path,a / call.wav,1", columns=columns)


@pytest.mark.parametrize(
    ("heading", "columns", "complaint"),
    [
        ("von,bis", {"start": "von"}, "bis may hold times.*'start': 'von', 'end': 'bis'"),
        ("at,length", {"start": "at"}, "length may hold times"),
        ("start,end", {"start_sample": "start"}, "start is not in seconds, so end may not be"),
        ("start,duration", {"start_ms": "start"}, "so duration may not be"),
    ],
)
def test_naming_one_edge_leaves_the_other_in_doubt(rows, heading, columns, complaint):
    with pytest.raises(CorpusError, match=complaint):
        rows(f"path,{heading} / call.wav,1,2", columns=columns)
    assert (
        len(rows(f"path,{heading} / call.wav,1,2", columns=columns | {"end": "", "duration": ""}))
        == 1
    )


def test_long_rows_take_one_pass_for_each_channel():
    listed = [Segment("/a.mp3", at, at + 200, n) for at in range(0, 2000, 200) for n in range(8)]
    (ordered,) = by_recording(listed)
    assert sum(b.start < a.end for a, b in pairwise(ordered)) == 7


@pytest.mark.parametrize("suffix", ["jsonl", "npz", "parquet"])
def test_a_table_has_every_row_with_its_labels_as_they_were(laid_out, encoder, suffix):
    def written(manifest):
        auricle.embed(manifest, output := f"{manifest}.{suffix}", model=encoder, pool="mean")
        if suffix == "npz":
            return {name: values.tolist() for name, values in np.load(output).items()}
        if suffix == "parquet":
            return pytest.importorskip("pyarrow.parquet").read_table(output).to_pydict()
        found = list(map(json.loads, Path(output).read_text().splitlines()))
        return {name: [row[name] for row in found] for name in found[0]}

    labels = ["007", "=1+1", "1e5"]
    text = "path,start,end,Speaker ID,features,../x\n"
    text += "".join(f"wavs/{n}.wav,1,2,{x},f,é\n" for n, x in zip("aba", labels, strict=True))
    found = written(write("m.csv", text))
    assert found["id"] == ["wavs/a_1-2", "wavs/b_1-2", "wavs/a_1-2"] and found["end"] == [2] * 3
    assert (found["Speaker ID"], found["manifest_features"][0], found[".._x"][0]) == (
        labels,
        "f",
        "é",
    )
    assert found["features"][0] == found["features"][2] != found["features"][1]
    assert written(write("m.csv", text.replace("007", "008")))["Speaker ID"][0] == "008"

    cells = [
        {"n": 1, "x": 0.5, "ok": True, "mixed": "1"},
        {"n": 2, "x": 2, "ok": False, "mixed": [1]},
    ]
    found = written(write("m.json", lines({"path": "wavs/a.wav", "end": 1} | c for c in cells)))
    assert (found["n"], found["x"], found["ok"]) == ([1, 2], [0.5, 2], [True, False])
    assert found["mixed"] == ["1", [1] if suffix == "jsonl" else "[1]"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["long.mp3", "long.flac"])
def test_a_recording_is_decoded_once_for_all_its_rows(laid_out, encoder, monkeypatch, name):
    sides = [np.resize(toys.sound(7, seed=seed), 60 * 22050) for seed in (0, 1)]
    soundfile.write(name, np.stack(sides, 1), 22050)
    os.utime(name, (1e9, 1e9))
    listed = [(f"{name},{at},{at + 3},{at % 4 // 2}", at, at + 3) for at in range(0, 58, 2)]
    listed += [(f"{name},5,50,0", 5, 50), *(("wavs/a.wav,0,1,0", 0, 1),) * 3]
    random.Random(0).shuffle(listed)
    write("m.csv", lines(["path,start,end,channel", *(row for row, *_ in listed)]))
    real, seconds = Mixer.__call__, []
    with monkeypatch.context() as patch:
        patch.setattr(Mixer, "__call__", lambda m, b: seconds.append(b.seconds) or real(m, b))
        auricle.embed("m.csv", "out", model=encoder, layers=0)
    assert 2 * 59 < sum(seconds) <= 2 * 60 + 3.01
    # With too little memory for the long row, the results are the same.
    monkeypatch.setattr(decoder_cache, "SAMPLES_KEPT", 16000)
    auricle.embed("m.csv", "forgetful", model=encoder, layers=0)
    for row, start, end in listed:
        path, channel = row.split(",")[0], int(row[-1])
        expected = encoder.encode(path, start=start, end=end, channel=channel, layers=0)
        for output in ("out", "forgetful"):
            assert (
                error(np.load(f"{output}/{path.split('.')[0]}_{start}-{end}.npy"), expected) < 1e-6
            )


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(spans=SPANS, pool=st.sampled_from(list(BY_HAND)))
def test_in_context_equals_pooling_the_frames_by_hand(table, encoder, spans, pool):
    sides = np.stack([toys.sound(5.013, seed=seed) for seed in (0, 1)], 1)
    soundfile.write("call.wav", sides, 16000, "FLOAT")
    listed = [
        {
            "id": n,
            "path": "call.wav",
            "start": start,
            "end": max(end, start + 1e-3),
            "channel": n % 2,
        }
        for n, (start, end) in enumerate(spans)
    ]
    options = {"window": 1, "lookahead": 0.1}
    found = table(write("m.jsonl", lines(listed)), in_context=True, pool=pool, **options)
    for ours, row in zip(found, listed, strict=True):
        frames = encoder.encode("call.wav", channel=row["channel"], center=True, **options)
        expected = pooled_by_hand(frames, row["start"], row["end"], pool)
        np.testing.assert_allclose(ours["features"], expected, atol=2e-5)


def test_in_context_resumes_splits_and_spares_the_other_rows(laid_out, encoder):
    def run(output="out", **options):
        return auricle.embed("m.csv", output, model=encoder, **{"pool": "max"} | options)

    write("m.csv", "path,start,end\nwavs/a.wav,1,2\nwavs/a.wav,3,9\ngone.wav,1,2\ngone.wav,2,3\n")
    report = run(in_context=True)
    assert (report.embedded, len(report.failures), report.audio_seconds) == (1, 3, 1)
    write(
        "m.csv", "path,start,end\nwavs/a.wav,1,2\nwavs/a.wav,2,end\nwavs/a.wav,,\nwavs/b.wav,0,1\n"
    )
    assert (run(in_context=True).skipped, run(in_context=True).skipped) == (1, 4)
    whole = encoder.encode("wavs/a.wav", center=True)
    np.testing.assert_allclose(auricle.read("out")["wavs/a_2-end"], whole[100:].max(0), atol=1e-5)
    totals = [run("t.npz", in_context=True, shard=(n, 5)).total for n in range(5)]
    assert sorted(totals)[-1] >= 3 and sum(totals) == len(auricle.read("t.npz")) == 4
    with pytest.raises(CorpusError, match="in_context=True, not False"):
        run()
    for options in ({"pool": None}, {"spans": [(0, 1)]}, {"start": 1}):
        with pytest.raises(ValueError, match="in_context"):
            run(in_context=True, **options)


def test_under_ray_a_recordings_rows_stay_together(tmp_path):
    shard = str(write(tmp_path / "s.tar", corpora.tar_of((f"{n}.wav", b"") for n in range(700))))
    listed = [Segment(f"/{n % 7}.mp3", n, n + 1, id=f"{n}") for n in range(700)]
    listed += auricle.segments(shard)
    tasks = list(tasks_of(listed, workers=2, least=32))
    assert sorted(item.id for task in tasks for item in task) == sorted(item.id for item in listed)
    holders = [
        sum(any(path_of(item) == p for item in task) for task in tasks) for p in ("/3.mp3", shard)
    ]
    assert holders == [1, 4]


def test_a_folder_search_finds_whatever_can_be_read(laid_out, encoder):
    stream = film("mpegts", "aac", [[(0, toys.sound(3))]])
    wav = Path("wavs/a.wav").read_bytes()
    audio = {"a.wav": wav, "a.ts": stream, "b.m2ts": stream, "bare": wav, "a": wav, "c.001": wav}
    other = {"code.ts": b"let x = 1", "d.wav.part": wav, "README": b"hi", "e.tar": b"x" * 999}
    for name, data in (audio | other).items():
        write(f"in/{name}", data)
    for name in ("s.wv1", "s.wv2"):
        soundfile.write(f"in/{name}", toys.sound(1), 16000, format="NIST")
    assert not auricle.embed("in", "out", model=encoder).failures
    assert list(auricle.read("out")) == ["a", "a.audio", "a.ts", "b", "bare", "c", "s.wv1", "s.wv2"]


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("m.jsonl", '{"audio": "a.wav", "segments": [{"start": 0, "end": 1}]}', None),
        ("m.jsonl", '{"audio": "a.wav", "turns": [[0.5, 1.0], [1.5, 2]]}', None),
        ("m.jsonl", '{"audio": "a.wav", "segment": {"start": 0, "end": 1}}', None),
        ("m.txt", "a.wav,1.0,2.0", {"path": 1}),
    ],
)
def test_times_that_are_nested_or_have_no_headings_are_noticed(tmp_path, name, text, columns):
    with pytest.raises(CorpusError, match="may hold times"):
        list(auricle.segments(write(tmp_path / name, text), columns=columns))


@pytest.mark.parametrize(("start", "end"), [(2, 2.5), (0, 2.5), ("start", 2.5)])
def test_a_row_that_gains_an_end_is_done_again(laid_out, encoder, start, end):
    for cell in ("end", end):
        write("m.csv", f"id,path,start,end\nu,wavs/a.wav,{start},{cell}")
        assert auricle.embed("m.csv", "out", model=encoder).embedded == 1


def test_a_row_in_context_that_ends_past_its_file_is_noted(rows):
    rows("id,path,start,end / a,wavs/a.wav,1,9 / b,wavs/a.wav,1,2", in_context=True)
    assert list(auricle.read("t.jsonl").notes) == ["a"]


@pytest.mark.parametrize("role", ["path", "id"])
def test_a_dict_must_have_the_column_that_is_named(role):
    with pytest.raises(CorpusError, match=f"input 0: has no column typo for {role}, only path, x"):
        list(auricle.segments([{"path": "a.wav", "x": "b.wav"}], columns={role: "typo"}))


@pytest.mark.parametrize("times", [[0.5, 1], np.array([0.5, 1]), np.array([[0.5, 1], [1, 2]])])
def test_times_in_a_dict_are_noticed_in_any_container(times):
    with pytest.raises(CorpusError, match="at may hold a time"):
        list(auricle.segments([{"audio": "a.wav", "at": times}]))

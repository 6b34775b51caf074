"""Other toolkits' lists. tests/reference checks lists that the toolkits themselves wrote."""

import contextlib
import json
import os
import re
import shlex
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import auricle
from auricle import AuricleWarning, CorpusError
from auricle.audio.segment import path_of
from auricle.lists.kinds import KINDS, kind_of
from auricle.lists.list_file import ListFile
from auricle.lists.list_options import ListOptions

from ..support import corpora, toys
from ..support.corpora import ROWS, WHOLE, lines, recording, write
from ..support.numpy_reference import error

PAGE = (toys.DATA.parents[1] / "docs/corpus.md").read_text()
COMMANDS = re.findall(r"`(auricle embed [^`]+)`", PAGE.split("## Inputs")[1].split("\n## ")[0])
TEXTS = corpora.texts()
MEANT = {path: rows for path, (_, rows) in TEXTS.items()} | {"aligned/*.TextGrid": ROWS}
MEANT |= dict.fromkeys(["wavs/", "wavs/**/*.wav", "shards/*.tar", "hub/*.parquet"], WHOLE)
READINGS = {
    "words.csv": {"root": "wavs", "columns": {"start": "from", "end": "to"}},
    "filelist.txt": {"columns": {"path": 1}},
    "speechbrain.csv": {"root": "wavs"},
    **{f"aligned/{name}.TextGrid": {"root": "wavs"} for name in corpora.NAMES},
}


def meant_by(path, **reading):
    reading = READINGS.get(str(path), {}) | reading
    rows = list(auricle.segments(path, **reading))
    assert all(os.path.exists(row.audio) for row in rows)
    return [(Path(row.audio).stem, row.start or 0, row.end or 3) for row in rows]


def test_the_docs_show_every_kind(laid_out):
    lists = [*TEXTS, "shards/000.tar", "hub/train-0.parquet"]
    assert {kind_of(ListFile(path, ListOptions())) for path in lists} == {*KINDS}
    shown = {shlex.split(command)[2] for command in COMMANDS}
    assert MEANT.keys() - shown <= {
        "data/train/segments",
        "aligned/a.TextGrid",
        "aligned/b.TextGrid",
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_in_the_docs(command, laid_out, cli, toy, encoder):
    _, *arguments = shlex.split(command)
    status, _, said = cli(*arguments, "-m", toy.path, "--precision", "exact", "--device", "cpu")
    assert status == 0 and "warning" not in said, said
    results = auricle.read(arguments[arguments.index("-o") + 1])
    pool = results.settings["pool"]
    for ours, (name, start, end) in zip(results.values(), MEANT[arguments[1]], strict=True):
        audio = {"array": corpora.sound_of(name), "sampling_rate": 16000}
        if "--in-context" in arguments:
            (expected,) = encoder.encode(audio, spans=[(start, end)], pool=pool)
        else:
            expected = encoder.encode(audio, start=start, end=end, pool=pool)
        assert error(ours, expected) < 1e-5


def with_separator(path, text, separator):
    if path.endswith((".csv", ".tsv")) and not path.startswith("wavs"):
        return re.sub("[,\t]", separator, text)
    has_spaces = path.endswith((".scp", "segments", ".rttm", ".ctm"))
    return text.replace(" ", {";": "  ", ",": " \t"}.get(separator, "\t")) if has_spaces else text


def in_capitals(path, text):
    first, _, rest = text.partition("\n")
    if path.endswith((".csv", "validated.tsv")):
        return f"{first.upper()}\n{rest}"
    if path.endswith("nemo.json"):
        return re.sub(r'"\w+":', lambda key: key[0].upper(), text)
    return text.replace("SPEAKER", "speaker").replace("IntervalTier", "INTERVALTIER")


@pytest.mark.parametrize("path", TEXTS)
def test_each_list_saved_in_other_ways(path, laid_out):
    clean = lines(TEXTS[path][0])
    spellings = [with_separator(path, clean, separator) for separator in "\t;,"]
    spellings += [clean.replace("\n", end) for end in ("\r\n", "\r")]
    # A blank line ends a cue.
    spellings += [] if path.endswith((".srt", ".vtt")) else [clean.replace("\n", "\n \n")]
    spellings += [in_capitals(path, clean), clean.rstrip("\n"), "\n" + clean]
    for text in spellings:
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be"):
            write(path, text.encode(encoding))
            assert meant_by(path) == TEXTS[path][1], (encoding, text)
    write(path, (clean + "é").encode("cp1252"))
    with pytest.raises(CorpusError, match="save it as UTF-8"):
        meant_by(path)


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(path=st.sampled_from(sorted(TEXTS)), data=st.data())
def test_a_damaged_list_gives_rows_or_a_clear_error(laid_out, path, data):
    parts = re.split(r"([\s,:\[\]{}]+)", clean := lines(TEXTS[path][0]))
    strange = ["", "null", "-1", "1e999", "[]", "{}", '"x"', "true", "\n", "\0", '"', "9" * 400]
    for _ in range(data.draw(st.integers(1, 3))):
        parts[data.draw(st.integers(0, len(parts) - 1))] = data.draw(st.sampled_from(strange))
    write(path, "".join(parts))
    with contextlib.suppress(CorpusError), warnings.catch_warnings():
        warnings.simplefilter("ignore", AuricleWarning)
        for row in auricle.segments(path, columns=READINGS.get(path, {}).get("columns")):
            assert "\0" not in path_of(row) and 0 <= (row.start or 0) <= (row.end or np.inf)
    write(path, clean)


def test_labels_come_along(table):
    write("data/train/text", "a0.5 Hello,  world\nb1.5\n")
    write("data/train/utt2spk", lines(f"{name}{start} 007" for name, start, _ in ROWS))
    rows = table("data/train")
    assert [row["id"] for row in rows] == ["a0.5", "a1.5", "b0.5", "b1.5"]
    assert [row["text"] for row in rows] == ["Hello,  world", None, None, ""]
    assert {row["speaker"] for row in rows} == {"007"}
    assert {r["id"]: r["sentence"] for r in table("cv/validated.tsv")}["a"] == '"Quoted."'
    assert [row["speaker"] for row in table("wavs/turns.rttm")] == ["s0.5", "s1.5"] * 2
    for name in ("a.srt", "a.en.vtt", "a.json", "a.txt"):
        assert [row["text"].strip() for row in table(f"wavs/{name}")] == ["one", "two & 2"]
    assert [row["speaker"] for row in table("wavs/a.en.vtt")] == ["Ann", None]
    assert [row["text"] for row in table("wavs/words.ctm")] == ["at0.5", "at1.5"] * 2
    words = table("aligned/a.TextGrid", root="wavs")
    assert [(r["tier"], r["text"]) for r in words] == [("words", "one"), ("words", 'say "two"')]
    assert table("filelist.txt", columns={"path": 1})[0]["column_3"] == '"Well, a," he said.'
    supervision = {"id": "s", "start": 0, "text": "hi", "custom": {"age": 3}}
    cut = TEXTS["cuts.jsonl.gz"][0][0] | {"supervisions": [supervision]}
    (row,) = table(write("cut.jsonl", lines([cut])))
    assert (row["text"], row["age"], row["start"]) == ("hi", 3, 0.5)


def test_a_command_is_refused_and_never_run(table):
    command = "touch ran && cat wavs/a.wav"
    source = {"type": "command", "channels": [0], "source": command}
    for path, text in {
        "x/wav.scp": f"a wavs/a.wav\nb {command} |\n",
        "r.jsonl": lines([recording("a"), recording("b") | {"sources": [source]}]),
    }.items():
        with pytest.raises(CorpusError, match=r"line 2: .* is a command, and commands are never"):
            table(write(path, text))
    assert not Path("ran").exists() and not Path("t.jsonl.auricle").exists()


CUT = TEXTS["cuts.jsonl.gz"][0][0]
SPEED = {"transforms": [{"name": "Speed", "kwargs": {"factor": 1.1}}]}


@pytest.mark.parametrize(
    ("path", "rows", "complaint"),
    [
        ("x/wav.scp", ["a data.ark:17"], "in a Kaldi archive"),
        ("x/wav.scp", ["a wavs/a.wav", "a wavs/b.wav"], "line 2: a is on line 1 too"),
        ("data/train/segments", ["u c 0 1"], "the recording c is not in"),
        ("data/train/segments", ["u a 0"], "expected an utterance"),
        ("c.jsonl", [{"id": "m", "tracks": [], "type": "MixedCut"}], "a MixedCut that is not"),
        ("c.jsonl", [CUT | {"recording": recording("a") | SPEED}], "the transform Speed"),
        ("c.jsonl", [CUT | {"channel": 1}], r"channels \[1\] are neither"),
        (
            "s.jsonl",
            [{"id": "s", "recording_id": "a", "start": 0, "duration": 1, "channel": 0}],
            "is a supervision",
        ),
        ("wavs/t.rttm", ["SPEAKER,a,1,0.5,1,<NA>,<NA>,s,<NA>,<NA>"], "spaces or tabs between"),
        ("wavs/t.rttm", ["SPEAKER a 1 1 0.5 1 <NA> <NA> s <NA> <NA>"], "cannot hold a space"),
        ("wavs/t.rttm", ["SPEAKER a 1 1 0.5 1 <NA> <NA> s"], "cannot hold a space"),
        ("wavs/t.rttm", ["SPEAKER a 1 0.5 1 <NA> <NA> Speaker 2 <NA>"], "cannot hold a space"),
        ("wavs/t.rttm", ["SPEAKER a 1 0.5 1 <NA> <NA> Speaker 1"], "line 1: 'Speaker 1' may be"),
        ("wavs/t.rttm", ["SPEAKER a 1 0.5 1 <NA> <NA> Speaker 1 <NA>"], "cannot hold a space"),
        ("wavs/t.rttm", ["SPEAKR a 1 0.5 1 <NA> <NA> s <NA> <NA>"], "line 1: expected SPEAKER"),
        ("wavs/t.ctm", ["a 1 1 0.50 0.25 word"], "cannot hold a space"),
        ("wavs/t.ctm", ["a 1 0.1 0.2 route 66"], "cannot hold a space"),
        (
            "wavs/a.srt",
            ["1", "00:00:00,500 --> 00:00:01,000", "a", "", "2", "00:00:01 -> 00:00:02", "b"],
            "only 1 of its 2",
        ),
        ("wavs/a.srt", ["1", "00:00:00,50 --> 00:00:01,25", "a"], "write three decimals"),
        ("wavs/a.srt", ["1", "0:0:0,5 --> 0:0:1,25", "a"], "write three decimals"),
        ("wavs/a.vtt", ["WEBVTT\n", "00:00.500 --> 00:01.25 line:0", "a"], "three decimals"),
        ("wavs/t.rttm", ["SPEAKER a X 0 1 <NA> <NA> s"], "nor A, B, left or right$"),
        ("wavs/a.vtt", ["00:00.500 --> 00:01.000", "a"], "not a valid .vtt"),
        ("wavs/a.txt", ["0.5\t1\tone", "2\tlater\ttwo"], "line 2: expected a start"),
        ("wavs/a.json", [{"segments": [{"start": 1, "text": "a"}]}], "segment 1: end None"),
        ("wavs/a.TextGrid", [corpora.textgrid()[:-30]], "is cut off"),
        ("wavs/a.TextGrid", [corpora.textgrid().replace("size = 4", "size = 3")], "goes on after"),
        ("wavs/a.TextGrid", [corpora.textgrid().replace("min = 0.5", "min = -0.5")], "zero or"),
        ("wavs/c.TextGrid", [corpora.textgrid()], "where its paths start with root="),
        ("filelist.txt", ["wavs/a.wav|0|hello"], "give columns={'path': 1}"),
    ],
)
def test_what_cannot_be_read_as_it_is_meant(table, path, rows, complaint):
    with pytest.raises(CorpusError, match=complaint):
        table(write(path, lines(rows)))


@pytest.mark.parametrize(
    ("source", "target", "is_read"),
    [(48000, 16000, True), (48000, 8000, False), (8000, 11025, True)],
)
def test_lhotses_resampling_must_keep_what_the_model_hears(laid_out, source, target, is_read):
    rates = {"source_sampling_rate": source, "target_sampling_rate": target}
    resampled = recording("a") | {"transforms": [{"name": "Resample", "kwargs": rates}]}
    with nullcontext() if is_read else pytest.raises(CorpusError, match="transform Resample"):
        assert list(auricle.segments(write("r.jsonl", lines([resampled]))))


def test_where_paths_start(table, monkeypatch):
    os.rename("wavs", "moved")
    assert [row["id"] for row in table("fairseq/train.tsv", root="moved")] == ["a", "b"]
    os.rename("moved", "wavs")
    monkeypatch.chdir("cv")
    assert len(table("../data/train/wav.scp")) == 4
    soundfile.write(write("wavs/a.wav", b""), toys.sound(3, seed=9), 16000)
    with pytest.raises(CorpusError, match=r"could be .*a\.wav or .*a\.wav; say which with root="):
        table("../recordings.jsonl")
    with pytest.raises(CorpusError, match="nowhere: there is no such folder"):
        table("../recordings.jsonl", root="nowhere")
    with pytest.raises(ValueError, match="root is for manifests"):
        table("clips", root="clips")


def test_an_annotations_audio_is_found_by_name(table):
    for speaker, name in (("s1", "a"), ("s2", "b")):
        write(f"audio/{speaker}/001.wav", Path(f"wavs/{name}.wav").read_bytes())
        write(f"grids/{speaker}/001.TextGrid", corpora.textgrid())
    rows = table("grids/**/*.TextGrid", root="audio")
    assert [row["id"] for row in rows[::2]] == ["s1/001_0.5-1.25", "s2/001_0.5-1.25"]
    os.remove("audio/s2/001.wav")
    assert {row["id"][:2] for row in table("grids", root="audio")} == {"s1"}
    assert len(table.report.failures) == 2
    for missing in ("audio/s2", "grids/s1/001.TextGrid"):
        (os.rmdir if missing == "audio/s2" else os.remove)(missing)
        with pytest.raises(CorpusError, match="no such file"):
            table("grids/s2/001.TextGrid", root="audio")
    write("wavs/a.mp3", b"")
    with pytest.raises(CorpusError, match=r"its audio could be .*a\.mp3 or .*a\.wav"):
        table("wavs/turns.rttm")


@pytest.mark.parametrize("score", ["1", "1.", ".5", "1e-05", "1E-5", "1.0e+00", "-2.5"])
def test_nists_confidences_in_any_spelling(laid_out, score):
    (word,) = auricle.segments(write("wavs/t.ctm", f"a 1 0.1 0.2 3.5 {score}"))
    rows = [f"SPEAKER a 1 {n} 1 <NA> <NA> {name} {score} <NA>" for n, name in enumerate("st")]
    turn, _ = auricle.segments(write("wavs/t.rttm", lines(rows)))
    assert (word.labels["text"], turn.labels) == ("3.5", {"speaker": "s"})


def test_a_lone_1_among_other_confidences_is_a_confidence(laid_out):
    rows = [f"SPEAKER a 1 {n} 1 <NA> <NA> {end}" for n, end in enumerate(["Ann 1", "Bob 0.9"])]
    turns = auricle.segments(write("wavs/t.rttm", lines(rows)))
    assert [turn.labels for turn in turns] == [{"speaker": "Ann"}, {"speaker": "Bob"}]


def test_every_voice_of_a_cue_is_kept(laid_out):
    cue = "00:00.500 --> 00:01.250\n- <v Ann>one</v>\n- <v.very-loud R&amp;D>two</v> <v Ann>three"
    (segment,) = auricle.segments(write("wavs/a.vtt", f"WEBVTT\n\n{cue}\n"))
    assert segment.labels["speaker"] == "Ann, R&D"


@pytest.mark.parametrize(("side", "channel"), [("A", 0), ("left", 0), ("B", 1), ("1", None)])
def test_one_named_side_of_a_call_is_not_mixed_with_the_other(laid_out, side, channel):
    (word,) = auricle.segments(write("wavs/t.ctm", f"a {side} 0.1 0.2 hello"))
    assert word.channel == channel


def test_rttm_channels_count_from_1_where_there_are_two(table):
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    for written, meant in [("11", None), ("12", [0, 1]), ("BA", [1, 0]), ("01", [0, 1])]:
        turns = [f"SPEAKER call {c} {n} 1 <NA> <NA> s <NA> <NA>" for n, c in enumerate(written)]
        rows = table(write("x.rttm", lines([";; a note", *turns, "SPEAKER call 1 2 0 _ _ s"])))
        assert [row.get("channel") for row in rows] == (meant or [None, None])
        assert [failure.error.split(": ")[1] for failure in table.report.failures] == [
            "the segment at 2 s is empty"
        ]


def test_lhotse_channels_in_files_of_their_own(table):
    sources = [recording(name)["sources"][0] | {"channels": [n]} for n, name in enumerate("ab")]
    meeting = recording("a") | {"id": "m", "sources": sources}
    rows = table(write("r.json", json.dumps([meeting], indent=1)))
    assert [(row["id"], Path(row["path"]).stem) for row in rows] == [("m_ch0", "a"), ("m_ch1", "b")]
    (row,) = table(write("c.jsonl", lines([CUT | {"recording": meeting, "channel": 1}])))
    assert Path(row["path"]).stem == "b" and "channel" not in row


def test_lists_that_only_look_like_speechbrains(table):
    for text in (
        "a,wavs/a.wav,0,2\nb,wavs/a.wav,2,3",
        "a,wavs/a.wav,0.0,2.0\nb,wavs/a.wav,1.5,2.5",
    ):
        rows = table(write("m.csv", "id,wav,start,stop\n" + text))
        assert [row["duration"] for row in rows] == [2, 1]


def test_kaldis_sides_of_a_call_and_an_empty_segment(table):
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    write("k/wav.scp", "c-A call.wav\nc-B call.wav\n")
    write("k/reco2file_and_channel", "c-A call A\nc-B call B\n")
    write("k/segments", "u1 c-A 0 1\nu2 c-B 0 1\nu3 c-B 2 2\n")
    assert [row["channel"] for row in table("k")] == [0, 1] and len(table.report.failures) == 1


def test_one_side_of_a_call_keeps_its_channel_in_a_subset(table, encoder):
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    write("k/reco2file_and_channel", "c-A call A\nc-B call B\n")
    for file in ("call.wav", "wavs/b.wav"):
        (row,) = table(write("k/wav.scp", f"c-B {file}\n"))
        assert error(np.array(row["features"]), encoder.encode("wavs/b.wav", pool="stats")) < 1e-5


@pytest.mark.parametrize("named", ["segments.gz", "wav.scp.gz"])
def test_a_gzipped_kaldi_folder_gives_its_segments(laid_out, named):
    texts = {"wav.scp": "a wavs/a.wav\n", "segments": "u a 0.5 1\n", "utt2spk": "u Ann\n"}
    for name, text in texts.items():
        write(f"k/{name}.gz", text)
    (segment,) = auricle.segments(f"k/{named}")
    assert (segment.id, segment.start, segment.end) == ("u", 0.5, 1)
    assert segment.labels == {"speaker": "Ann"}


def test_a_table_among_its_annotations_resumes(laid_out, encoder):
    Path("turns").mkdir(), os.rename("wavs/turns.rttm", "turns/turns.rttm")
    options = {"model": encoder, "root": "wavs", "pool": "mean"}
    reports = [auricle.embed("turns", "turns/t.parquet", **options) for _ in range(2)]
    assert [(report.embedded, report.skipped) for report in reports] == [(4, 0), (0, 4)]


def test_an_empty_list_among_others(table):
    with pytest.warns(AuricleWarning, match=r"none\.rttm: has no rows"):
        assert len(table(["wavs/turns.rttm", write("wavs/none.rttm", "")])) == 4


def test_kaldi_reads_the_first_channel(table, encoder):
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    for name, options in (("a", {}), ("b", {"channel": 1})):
        (row,) = table(write("k/wav.scp", "call call.wav\n"), **options)
        assert (
            error(np.array(row["features"]), encoder.encode(f"wavs/{name}.wav", pool="stats"))
            < 1e-5
        )


@pytest.mark.parametrize(
    ("rows", "meant"),
    [
        ([{"duration": 2}], [("a", None, 2)]),
        ([{"duration": 1}, {"offset": 1, "duration": 1}], [("a_0-1", None, 1), ("a_1-2", 1, 2)]),
        ([{"offset": 1, "duration": None}], [("a_1-end", 1, None)]),
        ([{"id": "x"}, {"duration": 1}], [("x", None, None), ("a_0-1", None, 1)]),
        ([{"duration": 0}], [("a", None, None)]),
        ([{"duration": 2, "id": "x_y"}], [("x_y", None, 2)]),
    ],
)
def test_nemo_reads_its_duration_from_its_offset_or_from_0(tmp_path, rows, meant):
    listed = write(tmp_path / "m.json", lines({"audio_filepath": "a.wav"} | row for row in rows))
    assert [(x.id, x.start, x.end) for x in auricle.segments(listed)] == meant
    write(listed, lines({"audio_filepath": "a.wav", "start": 1, "end": 1.5} | row for row in rows))
    with pytest.raises(CorpusError, match=r"start and end may hold times.*'duration': 'duration'"):
        list(auricle.segments(listed))
    as_nemos = auricle.segments(listed, columns={"start": "offset", "duration": "duration"})
    assert [(x.id, x.start, x.end) for x in as_nemos] == meant


def test_nemos_ids_from_another_column_are_kept(tmp_path):
    listed = write(
        tmp_path / "m.json", lines([{"audio_filepath": "a.wav", "duration": 1, "u": "s_1"}])
    )
    assert [x.id for x in auricle.segments(listed, columns={"id": "u"})] == ["s_1"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("k/wav.scp", "a wavs/a.wav\ncall call.wav\n"),
        (
            "m.json",
            lines(
                {"audio_filepath": f, "duration": d}
                for f, d in [("wavs/a.wav", 3), ("call.wav", 2)]
            ),
        ),
    ],
)
def test_an_earlier_job_keeps_what_is_read_as_it_was(laid_out, encoder, name, text):
    """Earlier releases mixed the channels of Kaldi's files, and ignored NeMo's durations."""
    soundfile.write("call.wav", np.stack(list(map(corpora.sound_of, "ab")), 1), 16000)
    first = "a" if name.endswith("scp") else "wavs/a"
    auricle.embed(
        write("m.csv", f"id,path\n{first},wavs/a.wav\ncall,call.wav"), "out", model=encoder
    )
    report = auricle.embed(write(name, text), "out", model=encoder)
    assert (report.skipped, report.embedded) == (1, 1)


def test_nemos_paths_may_start_from_the_working_folder(laid_out):
    listed = write("lists/m.json", lines([{"audio_filepath": "wavs/a.wav", "duration": 3}]))
    assert [(x.id, x.audio) for x in auricle.segments(listed)] == [
        ("wavs/a", os.path.abspath("wavs/a.wav"))
    ]
    # Another clip of the same size and date is still another file.
    other = write("lists/wavs/a.wav", Path("wavs/b.wav").read_bytes())
    for path in (other, "wavs/a.wav"):
        os.utime(path, (1e9, 1e9))
    with pytest.raises(CorpusError, match="its path could be"):
        list(auricle.segments(listed))


def test_a_folder_that_is_also_reached_by_a_link_is_one_folder(laid_out):
    os.symlink(".", "link")
    assert [x.id for x in auricle.segments(write("link/f.tsv", "wavs\na.wav\t48000\n"))] == ["a"]


def test_a_folder_search_sees_gzipped_kaldi_files(laid_out):
    write("k/wav.scp.gz", "a wavs/a.wav\n"), write("k/segments.gz", "u a 0.5 1\n")
    assert [x.id for x in auricle.segments("k")] == ["u"]
    write("k/a.wav", b"")
    with pytest.raises(CorpusError, match="holds audio files, and Kaldi's segments"):
        list(auricle.segments("k"))


@pytest.mark.parametrize("blank", [" ", "<i></i>"])
@pytest.mark.parametrize(("name", "head", "mark"), [("a.srt", "", ","), ("a.vtt", "WEBVTT", ".")])
def test_a_cue_without_a_text_is_no_segment(laid_out, name, head, mark, blank):
    cues = [
        f"{n + 1}\n00:00:0{n}{mark}000 --> 00:00:0{n + 1}{mark}000\n{text}\n"
        for n, text in enumerate([blank, "word"])
    ]
    listed = write(f"wavs/{name}", lines([head, "", *cues]))
    assert [x.id for x in auricle.segments(listed)] == ["a_1-2"]

"""Results that carry their recipe: `encode`, `matrix`, `columns`, `search` and its command."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from scipy.spatial.distance import cdist

import auricle
from auricle import AuricleWarning, CorpusError, ModelError, Segment
from auricle.corpus import stores, table_reader, tables

from ..support import corpora, speakers, toys
from .jobs import write_clip
from .test_results import stop_after

TABLES = ["t.parquet", "t.npz", "t.jsonl"]
IDS = list("abcd")


@pytest.fixture
def job(tmp_path, monkeypatch, toy):
    """Embeds a manifest of four clips, with a model that is named by a relative path."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy.path, "model")
    for seed, name in enumerate(IDS):
        write_clip(f"in/{name}.wav", 1 + seed, 50 * seed)
    list_only(IDS)

    def run(output, inputs="in/m.csv", **options):
        return auricle.embed(inputs, output, **{"model": "model", "pool": "mean"} | options)

    return run


def list_only(names):
    Path("in/m.csv").write_text("path,who\n" + "".join(f"{x}.wav,{x.upper()}\n" for x in names))


def ids_near(output, name="a"):
    return sorted(match.id for match in auricle.read(output).search(id=name))


@pytest.mark.parametrize("output", ["t.parquet", "t.npz"])
@pytest.mark.parametrize(
    "options",
    [
        {"layers": [0, 1], "pool": "stats", "padding": 0.2, "final_norm": True, "dtype": "float16"},
        {"center": True, "window": 1, "overlap": 0.2, "end": 2.5, "precision": "exact"},
        {"spans": [(0, 0.5), (0.5, None)] * 800, "pool": "max"},
    ],
    ids=["layers", "windows", "a record too long for a zip comment"],
)
def test_a_copy_of_a_table_embeds_a_query_as_the_job_did(job, output, options, monkeypatch):
    job(output, **options)
    os.mkdir("elsewhere"), shutil.copy(output, "elsewhere"), monkeypatch.chdir("elsewhere")
    results = auricle.read(output)
    assert results.settings == auricle.read(f"../{output}").settings
    np.testing.assert_array_equal(results.encode("../in/c.wav"), results["c"], strict=True)
    best, *others = results.search("../in/c.wav", k=3)
    assert (best.id, best.labels["who"], len(others)) == ("c", "C", 2)
    assert best.score == pytest.approx(1, abs=1e-6) and best.path.endswith("c.wav")


def test_queries_in_context_in_sliding_windows_and_for_a_speaker_model(job, tmp_path):
    Path("in/m.csv").write_text("path,start,end\nd.wav,0.5,1\nd.wav,2.5,3\n")
    job("words.npz", in_context=True)
    (match,) = auricle.read("words.npz").search(Segment("in/d.wav", 2.5, 3), k=1)
    assert (match.start, match.end, match.score) == (2.5, 3, pytest.approx(1, abs=1e-6))

    job("windows.npz", "in", slide=(1, 1), layers=[1, 2])
    matches = auricle.read("windows.npz").search("in/b.wav", k=2)
    assert sorted(match.id for match in matches) == ["b_0-1", "b_1-2"]

    os.mkdir("voices")
    job("out", "in", model=speakers.campplus().save(tmp_path / "voices"), pool=None)
    results = auricle.read("out")
    np.testing.assert_array_equal(results.encode("in/b.wav"), results.matrix()[1])
    assert results.search(toys.sound(2, seed=50), sample_rate=16000)[0].id == "b"


def test_other_weights_are_refused_and_a_moved_model_can_be_named(job, encoder):
    job("t.npz")
    os.rename("model", "moved")
    with pytest.raises(ModelError, match=r"no such file.*model="):
        auricle.read("t.npz").encode("in/a.wav")
    assert auricle.read("t.npz", model="moved").search("in/b.wav")[0].id == "b"
    os.mkdir("model"), toys.whisper(seed=1).save(Path("model"))
    with pytest.raises(ModelError, match="other weights"):
        auricle.read("t.npz").encode("in/a.wav")
    with pytest.raises(ValueError, match="precision='fast'"):
        auricle.read("t.npz", model=encoder).encode("in/a.wav")
    assert job("t.npz", model="moved").skipped == 4
    assert auricle.read("t.npz").search("in/b.wav")[0].id == "b"


def test_a_setting_that_this_version_lacks_is_never_ignored(job):
    job("out")
    record = json.loads((path := Path("out/.auricle/job.json")).read_text())
    path.write_text(json.dumps(record | {"settings": record["settings"] | {"whiten": True}}))
    with pytest.raises(CorpusError, match="newer Auricle"):
        auricle.read("out").encode("in/a.wav")


@pytest.mark.parametrize("output", TABLES)
def test_the_matrix_and_the_columns_follow_the_mapping(job, output, monkeypatch):
    def check(names):
        results = auricle.read(output)
        assert list(results) == results.columns["id"] == names
        assert results.columns["who"] == [name.upper() for name in names]
        assert results.columns["duration"] == [1 + IDS.index(name) for name in names]
        np.testing.assert_array_equal(results.matrix(), [results[x].ravel() for x in names])
        assert ids_near(output, "c") == sorted(names)

    Path("in/m.csv").write_text(
        "id,path,who\n" + "".join(f"{x},{x}.wav,{x.upper()}\n" for x in "cdcccab")
    )
    with pytest.raises(KeyboardInterrupt):
        job(output, layers=[1, 2], progress=stop_after(2))
    check(["c", "d"])
    job(output, layers=[1, 2])
    check(list("cdab"))
    # A finished table is searched without its journal.
    monkeypatch.delattr(stores, "read_journals")
    assert [len(auricle.read(output).search(id="c", k=k)) for k in (1, 2, 9)] == [1, 2, 4]


def test_every_view_of_a_joined_table_takes_an_ids_first_row(job):
    job("one.parquet", layers=1), job("two.parquet", layers=2)
    parts = [parquet.read_table(f"{name}.parquet") for name in ("one", "two")]
    parquet.write_table(pyarrow.concat_tables(parts), "joined.parquet")
    results, expected = auricle.read("joined.parquet"), auricle.read("one.parquet").matrix()
    np.testing.assert_array_equal(results.matrix(), expected)
    np.testing.assert_array_equal(list(results.values()), expected)


def test_a_table_of_version_0_1_has_its_labels(job):
    job("t.npz")
    shutil.rmtree("t.npz.auricle/listings")
    note = Path("t.npz.auricle/table.txt")
    note.write_text(" ".join(note.read_text().split()[:3]))
    assert auricle.read("t.npz").search("in/b.wav")[0].labels == {"duration": 2, "who": "B"}


@pytest.mark.parametrize("output", TABLES)
@given(st.integers(1, 70), st.integers(1, 80))
def test_a_search_equals_sorting_every_cosine(tmp_path_factory, output, count, k):
    random, path = np.random.default_rng(count), tmp_path_factory.mktemp("table") / output
    vectors, query = np.float32(random.normal(size=(count, 8))), random.normal(size=8)
    columns = {"id": [*map(str, range(count))], "path": [""] * count, "n": [*range(count)]}
    record = json.dumps({"format_version": 1, "settings": {"format": "npz"}}).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "BYTES_AT_ONCE", 200)
        patch.setattr(table_reader, "_BLOCK_BYTES", 200)
        patch.setattr(table_reader, "_LINES_IN_A_BLOCK", 7)
        with path.open("wb") as file:
            tables.write_table(file, output[2:], columns, vectors.__getitem__, record)
        matches = auricle.read(path).search(query, k)
    cosines = 1 - cdist([query], vectors, "cosine")[0]
    best = np.argsort(-cosines)[:k].tolist()
    assert [(int(x.id), x.labels["n"]) for x in matches] == list(zip(best, best, strict=True))
    np.testing.assert_allclose([x.score for x in matches], cosines[best], atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*this run's inputs only")
@pytest.mark.parametrize("output", ["out", "t.npz"])
def test_a_result_whose_input_has_left_is_no_match(job, output):
    job(output)
    list_only("abc"), job(output)
    assert ids_near(output) == ["a", "b", "c"]
    list_only("acd"), write_clip("in/c.wav", seed=9)
    with pytest.raises(KeyboardInterrupt):
        job(output, progress=stop_after(1))
    assert "b" not in ids_near(output)
    job(output)
    assert ids_near(output) == ["a", "c", "d"]
    # The inputs are separate paths, as when a shell expands a glob.
    os.remove("in/c.wav"), job(output, ["in/a.wav", "in/d.wav"])
    assert ids_near(output) == ["a", "d"]


def test_a_clip_leaves_after_a_move_too_but_not_while_another_list_has_it(job):
    Path("in/other.csv").write_text("path\nd.wav\n")
    job("out"), job("out", "in/other.csv")
    list_only("abc"), job("out")
    assert ids_near("out") == IDS
    list_only("ab"), os.rename("in", "moved"), job("out", "moved/m.csv")
    assert ids_near("out") == ["a", "b", "d"] and auricle.read("out").departed == {"c"}


@pytest.mark.parametrize("table", ["t.parquet", "t.npz"])
def test_a_table_that_replaces_a_jobs_own_is_read_as_it_is_and_is_kept(job, table):
    job(table, layers=1), job(f"new{table}", layers=2)
    os.utime(table, (0, 0))
    assert job(table, layers=1).skipped == 4
    os.replace(f"new{table}", table)
    results, contents = auricle.read(table), Path(table).read_bytes()
    np.testing.assert_array_equal(results.encode("in/b.wav"), results.matrix()[1])
    with pytest.raises(CorpusError, match="has been changed since this job wrote it"):
        job(table, layers=1)
    assert results.settings["layers"] == 2 and Path(table).read_bytes() == contents


def test_other_inputs_add_to_a_folder_even_if_the_earlier_audio_has_gone(job):
    job("out", "in")
    shutil.rmtree("in"), write_clip("more/e.wav")
    job("out", "more")
    assert ids_near("out") == list("abcde")


def test_a_table_whose_inputs_now_fail_has_no_matches(job):
    job("t.npz", "in/a.wav")
    vector = auricle.read("t.npz")["a"]
    Path("in/a.wav").write_bytes(b"no longer audio")
    with pytest.warns(AuricleWarning, match="no input succeeded"):
        job("t.npz", "in/a.wav")
    assert auricle.read("t.npz").search(vector) == []


def test_what_a_search_refuses(job):
    job("frames", pool=None), job("t.jsonl"), job("t.parquet")
    with pytest.raises(CorpusError, match=r"frames: .*pool='mean'"):
        auricle.read("frames").search("in/a.wav")
    with pytest.raises(CorpusError, match="does not record how it was made"):
        auricle.read(shutil.copy("t.jsonl", "copy.jsonl")).search("in/a.wav")
    results = auricle.read("t.parquet")
    with pytest.raises(ValueError, match=r"16,000 values.*sample_rate"):
        results.search(toys.sound(1))
    with pytest.raises(ValueError, match="not all zeros"):
        results.search(np.zeros(32))
    with pytest.raises(CorpusError, match="no result with the id 'z'"):
        results.search(id="z")
    job("t.parquet", layers=1, overwrite=True)
    with pytest.raises(CorpusError, match="has changed since it was opened"):
        results.search("in/a.wav")
    Path("cut.parquet").write_bytes(Path("t.parquet").read_bytes()[:-9])
    with pytest.raises(CorpusError, match=r"cut\.parquet: .*damaged"):
        auricle.read("cut.parquet")


def test_the_command(job, cli):
    Path("in/m.csv").write_text("path,start,end,text\nc.wav,0,1,one\nd.wav,1,2.5,\x1b[2Jtwo\n")
    job("t.npz")
    status, printed, _ = cli("search", "t.npz", "in/d.wav", "--start", 1, "--end", 2.5, "-k", 1)
    assert status == 0 and [line.split() for line in printed.splitlines()] == [
        ["score", "id", "start", "end", "duration", "text"],
        ["1.0000", "d_1-2.5", "1.0", "2.5", "1.5", r"\x1b[2Jtwo"],
    ]
    matches = json.loads(cli("search", "t.npz", "--id", "c_0-1", "--json")[1])
    assert [(x["id"], x["end"]) for x in matches] == [("c_0-1", 1), ("d_1-2.5", 2.5)]
    assert cli("search", "t.npz", "absent.wav")[::2] == (
        1,
        "error: absent.wav: No such file or directory\n",
    )


def test_the_commands_json_has_null_for_a_label_that_is_not_finite(job, cli):
    labels = {"a": np.inf, "b": -np.inf, "c": np.nan, "d": 1.5}
    rows = [json.dumps({"path": f"{name}.wav", "snr": snr}) for name, snr in labels.items()]
    Path("in/m.jsonl").write_text("\n".join(rows))
    job("t.parquet", "in/m.jsonl")
    matches = json.loads(cli("search", "t.parquet", "--id", "a", "--json")[1])
    assert {x["id"]: x["labels"]["snr"] for x in matches} == dict.fromkeys("abc") | {"d": 1.5}


@pytest.mark.parametrize("table", ["t.parquet", "t.npz"])
@pytest.mark.parametrize("is_finished", [True, False])
def test_a_restored_backup_is_not_taken_for_the_jobs_latest_table(job, table, is_finished):
    job(table, layers=1)
    backup = Path(table).read_bytes()
    with suppress(KeyboardInterrupt):
        job(table, layers=2, overwrite=True, progress=None if is_finished else stop_after(1))
    Path(table).write_bytes(backup)
    results = auricle.read(table)
    assert results.settings["layers"] == 1
    np.testing.assert_array_equal(results.matrix(), list(results.values()))
    with pytest.raises(CorpusError, match="move it away"):
        job(table, layers=2)


def test_an_unfinished_job_spares_a_file_that_has_taken_its_tables_name(job):
    with pytest.raises(KeyboardInterrupt):
        job("t.jsonl", progress=stop_after(1))
    Path("t.jsonl").write_text("mine")
    with pytest.raises(CorpusError, match="move it away"):
        job("t.jsonl")
    assert Path("t.jsonl").read_text() == "mine"


@pytest.mark.parametrize("torn_line", ["", '{"id": "c", "inp'])
def test_a_table_that_was_finished_after_a_full_disk_is_read_itself(job, torn_line, monkeypatch):
    with pytest.raises(KeyboardInterrupt):
        job("t.npz", progress=stop_after(2))
    Path("t.npz.auricle/done-0.jsonl").write_text(torn_line)
    job("t.npz")
    monkeypatch.delattr(stores, "read_journals")
    assert ids_near("t.npz") == IDS


def test_a_clip_leaves_a_corpus_that_moved_in_an_earlier_run(job):
    job("out")
    os.rename("in", "moved"), job("out", "moved/m.csv")
    Path("moved/m.csv").write_text("path\na.wav\nb.wav\n"), job("out", "moved/m.csv")
    assert ids_near("out") == ["a", "b"]


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2), (2, 3), (2, 2)])
def test_a_clip_leaves_however_the_job_is_split(job, before, after):
    for task in range(before):
        job("out", shard=(task, before))
    list_only("ad")
    for task in range(after):
        job("out", shard=(task, after))
        assert auricle.read("out").departed <= {"b", "c"}
    assert ids_near("out") == ["a", "d"]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_shard_that_passes_to_another_array_task_has_not_left(job, order):
    for new_shards in ("bc", "a"):
        for name in new_shards:
            clip = Path(f"in/{name}.wav").read_bytes()
            corpora.write(f"shards/{name}.tar", corpora.tar_of([("x.wav", clip)]))
        for task in order:
            job("out", "shards", shard=(task, 2))
    assert ids_near("out", "a/x") == ["a/x", "b/x", "c/x"]


@pytest.mark.parametrize("is_in_memory", [False, True])
def test_an_unfinished_table_has_the_labels_of_segments(job, is_in_memory):
    audio = {x: Path(f"in/{x}.wav") for x in IDS}
    rows = [
        Segment(path.read_bytes() if is_in_memory else path, id=x, labels={"who": x.upper()})
        for x, path in audio.items()
    ]
    with pytest.raises(KeyboardInterrupt):
        job("t.npz", rows, progress=stop_after(2))
    assert auricle.read("t.npz").columns["who"] == ["A", "B"]
    for task in (0, 1):
        job("split.npz", rows, shard=(task, 3))
    results = auricle.read("split.npz")
    assert results.columns["who"] == [name.upper() for name in results]


def test_a_label_is_never_taken_for_a_matchs_time(job):
    Path("in/m.csv").write_text("path,start,end\na.wav,1990,1995\n")
    job("t.npz", columns={"start": None, "end": None})
    (match,) = auricle.read("t.npz").search(id="a")
    assert (match.start, match.end, match.labels["manifest_start"]) == (None, None, "1990")


def test_a_table_whose_lists_have_lost_their_fixed_size(job):
    """pandas writes such lists."""
    job("t.parquet", layers=[1, 2])
    expected = auricle.read("t.parquet").matrix()
    rows = parquet.read_table("t.parquet").to_pylist()
    parquet.write_table(pyarrow.Table.from_pylist(rows), "edited.parquet")
    np.testing.assert_array_equal(auricle.read("edited.parquet").matrix(), expected)
    # An outer join leaves some rows without a vector.
    for missing in (None, []):
        joined = pyarrow.table({"id": ["a", "b"], "features": [expected[0].tolist(), missing]})
        parquet.write_table(joined, "joined.parquet")
        with pytest.raises(CorpusError, match=r"joined\.parquet: .*missing, or differ in size"):
            auricle.read("joined.parquet").matrix()


def test_an_id_that_is_not_utf_8_can_be_searched_by(job):
    os.rename("in/a.wav", os.fsdecode(b"in/caf\xe9.wav"))
    job("t.parquet", "in")
    results = auricle.read("t.parquet")
    assert all(results.search(id=name)[0].score == pytest.approx(1) for name in results)

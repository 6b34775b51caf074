"""Tests that a file is either read in full or refused, unless `partial` is set."""

import io
import json
import struct
from itertools import permutations

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import AudioError, AuricleWarning

from ..support import toys
from ..support.audio_files import (
    FFMPEG_FORMATS,
    SOUNDFILE_FORMATS,
    by_ffmpeg,
    by_soundfile,
    film,
    samples_of,
)
from ..support.numpy_reference import error

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
WAV = by_soundfile(SPEECH)


def with_size(wav, size):
    field = struct.pack("<I", size)
    return wav[:4] + field + wav[8:40] + field + wav[44:]


def assert_a_cut_shows(data):
    cut = data[: len(data) // 2 + 7]
    with pytest.raises(AudioError, match=r"cut off or damaged.*partial=True"):
        samples_of(cut)
    with pytest.warns(AuricleWarning) as caught:
        count = len(samples_of(cut, partial=True))
    (warning,) = caught
    assert f"cut off or damaged; read {count / 16000:.2f} s" in str(warning.message)
    assert 0.3 < count / len(SPEECH) < 0.55
    np.testing.assert_array_equal(samples_of(cut, end=2), samples_of(data, end=2))
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(cut, start=1, end=8)


@pytest.mark.parametrize(("format", "subtype"), SOUNDFILE_FORMATS)
def test_a_file_cut_off_midway(format, subtype):
    assert_a_cut_shows(by_soundfile(SPEECH, 16000, format, subtype))


@pytest.mark.parametrize("name", FFMPEG_FORMATS)
def test_a_container_cut_off_midway(tmp_path, name):
    format, codec, options = FFMPEG_FORMATS[name]
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, format, codec, **options)
    # An M4A file's index comes last, and nothing can be read without the index.
    if name == "m4a":
        with pytest.raises(AudioError, match="cut off or damaged"):
            samples_of(data[: len(data) // 2], partial=True)
    else:
        assert_a_cut_shows(data)


@pytest.mark.parametrize("name", ["webm", "caf", "alac", "avi"])
def test_a_container_that_lacks_only_its_last_moment(tmp_path, name):
    format, codec, options = FFMPEG_FORMATS[name]
    data = by_ffmpeg(tmp_path / "a", toys.sound(2), 16000, format, codec, **options)
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(data[:-700])


@pytest.mark.parametrize("share", [0.2, 0.4])
@pytest.mark.parametrize("kind", [("OGG", "VORBIS"), ("OGG", "OPUS"), ("FLAC",)], ids=str)
def test_a_hole_in_the_middle(kind, share):
    data = by_soundfile(SPEECH, 16000, *kind)
    at = int(len(data) * share)
    holed = data[:at] + bytes(600) + data[at + 600 :]
    for segment in ({}, {"end": 7}):
        with pytest.raises(AudioError, match="cut off or damaged"):
            samples_of(holed, **segment)
    with pytest.warns(AuricleWarning, match="damaged"):
        assert_the_end_is_where_it_was(samples_of(holed, partial=True), samples_of(data))


def test_a_hole_in_a_webm_file_is_a_gap_like_any_other(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, "webm", "libopus")
    at = len(data) // 5
    with pytest.warns(AuricleWarning, match="damaged"):
        ours = samples_of(data[:at] + bytes(600) + data[at + 600 :], partial=True)
    assert_the_end_is_where_it_was(ours, samples_of(data))


def assert_the_end_is_where_it_was(ours, whole):
    assert len(ours) == pytest.approx(len(whole), abs=320)
    tail = slice(150_000, 170_000)
    assert min(error(np.roll(ours, lag)[tail], whole[tail]) for lag in range(-40, 40)) < 0.3


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(
    ("format", "codec", "quality"),
    [
        *((format, "libmp3lame", quality) for format in ("wav", "mp3") for quality in (None, 2)),
        ("wav", "pcm_s16le", None),
        ("wav", "adpcm_ms", None),
        ("aiff", "pcm_s16be", None),
        ("caf", "pcm_s16be", None),
        ("flac", "flac", None),
        ("webm", "libopus", None),
    ],
)
def test_imprecise_headers_give_no_warning(tmp_path, format, codec, quality, is_piped):
    data = by_ffmpeg(None if is_piped else tmp_path / "a", SPEECH, 16000, format, codec, quality)
    assert 0 <= len(samples_of(data)) - len(SPEECH) < 2000


@pytest.mark.parametrize(
    "data",
    [
        with_size(WAV, len(WAV)),
        with_size(WAV, len(WAV) - 8),
        WAV + bytes(5000),
        WAV + b"APETAGEX" + b"cover" * 999,
        by_soundfile(SPEECH, format="FLAC") + b"TAG".ljust(128),
    ],
    ids=["the file's size", "the RIFF size", "padding", "an APE tag", "an ID3v1 tag"],
)
def test_miscounts_padding_and_tags_give_no_warning(data):
    np.testing.assert_array_equal(samples_of(data), samples_of(WAV))


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS"])
def test_an_ogg_with_no_page_marked_as_its_last_gives_no_warning(codec):
    data = by_soundfile(SPEECH, 16000, "OGG", codec)
    assert len(samples_of(data[: data.rindex(b"OggS")])) > 0.8 * len(SPEECH)


def test_a_wav_whose_header_stops_short_of_its_samples():
    data = WAV[:40] + struct.pack("<I", 32000) + WAV[44:]
    with pytest.raises(AudioError, match=r"header covers 1.00 s.*320,000 more bytes"):
        samples_of(data)
    with pytest.warns(AuricleWarning, match="320,000 more bytes"):
        assert len(samples_of(data, partial=True)) == 16000


@given(
    cuts=st.lists(st.integers(0, 30_000), min_size=1, max_size=4),
    subtype=st.sampled_from(["PCM_16", "PCM_U8", "PCM_24"]),
    size=st.sampled_from([None, 0, 0xFFFFFFFF]),
    between=st.sampled_from([b"", b"LIST\x04\0\0\0INFO"]),
)
def test_wavs_end_to_end_are_read_on(cuts, subtype, size, between):
    # Without size fields, a padding byte looks like a sample, so keep the lengths even.
    cuts = sorted(cut if size is None else cut // 2 * 2 for cut in cuts)
    files = [by_soundfile(part, subtype=subtype) for part in np.split(SPEECH[:30_000], cuts)]
    joined = b"".join(wav + between if size is None else with_size(wav, size) for wav in files)
    expected = samples_of(by_soundfile(SPEECH[:30_000], subtype=subtype))
    np.testing.assert_array_equal(samples_of(joined), expected)


@pytest.mark.parametrize("format", ["WAV", "FLAC"])
@pytest.mark.parametrize("length", [65536, 70000])
def test_joined_files_may_differ_and_the_last_must_be_whole(format, length):
    first = by_soundfile(SPEECH[:length], 16000, format)
    second = by_soundfile(np.stack([SPEECH, SPEECH / 2], 1), 8000, format)
    expected = np.concatenate([samples_of(first), samples_of(second)])
    np.testing.assert_array_equal(samples_of(first + second), expected)
    with pytest.raises(AudioError, match=r"part 2 from 4\.\d\d s: the file is cut off"):
        samples_of(first + second[:-9000])


@pytest.mark.parametrize("mask", [0xFFFFFF, -1])
def test_24_bits_in_4_bytes_are_refused(mask):
    words = (SPEECH[:999] * 2**23).astype("<i4") & mask
    header = WAV[:20] + struct.pack("<HHIIHH", 1, 1, 16000, 64000, 4, 24) + b"data"
    with pytest.raises(AudioError, match=r"24-bit samples in 4 bytes.*S24_3LE"):
        samples_of(header + struct.pack("<I", words.nbytes) + words.tobytes(), partial=True)


def test_a_job_fails_a_cut_file_unless_it_is_partial(encoder, cli, toy, tmp_path):
    (corpus := tmp_path / "in").mkdir()
    (corpus / "cut.wav").write_bytes(WAV[:32044])
    (corpus / "whole.wav").write_bytes(WAV)
    for _ in range(2):
        status, _, said = cli("embed", corpus, "-o", tmp_path / "a", "-m", toy.path)
        assert status == 1 and "cut.wav: the file is cut off" in said
    assert list(auricle.read(tmp_path / "a")) == ["whole"]
    with pytest.warns(AuricleWarning, match="read 1.00 s"):
        auricle.embed(corpus, tmp_path / "b", model=encoder, partial=True)
    results = auricle.read(tmp_path / "b")
    assert results.settings["partial"] and len(results["cut"]) == 50


def test_a_cut_file_that_an_earlier_release_embedded_now_fails(encoder, tmp_path):
    (tmp_path / "cut.wav").write_bytes(WAV[:32044])
    with pytest.warns(AuricleWarning):
        auricle.embed(tmp_path / "cut.wav", out := tmp_path / "out", model=encoder, partial=True)
    record = json.loads((job := out / ".auricle/job.json").read_text())
    del record["settings"]["partial"], record["settings"]["reach_back"]
    job.write_text(json.dumps(record))
    (journal,) = out.glob(".auricle/done-*")
    journal.write_text(journal.read_text().replace('"decoding": 2', '"decoding": 1'))
    (failure,) = auricle.embed(tmp_path / "cut.wav", out, model=encoder).failures
    assert "cut off" in failure.error and not auricle.read(out)


def chunk(name, contents, order="<"):
    return name + struct.pack(f"{order}I", len(contents)) + contents


@pytest.mark.parametrize("format", ["RF64", "W64", "AIFF", "AU", "CAF"])
def test_samples_past_the_stated_size_in_other_formats(format):
    first = by_soundfile(SPEECH[:16000], format=format)
    with pytest.raises(AudioError, match=r"header covers 1.00 s, but [\d,]+ more bytes"):
        samples_of(first + WAV[-50_000:])
    with pytest.warns(AuricleWarning, match="more bytes"):
        assert len(samples_of(first + WAV[-50_000:], partial=True)) == 16000


def assert_joins_are_read_on(files):
    expected = np.concatenate([samples_of(file) for file in files])
    np.testing.assert_array_equal(samples_of(b"".join(files)), expected)


PIECES = np.split(SPEECH[:48000], [16000, 24000])
ID3 = b"ID3\3\0\0\0\0\0\x20" + bytes(0x20)


@pytest.mark.parametrize(
    "format",
    "RF64 W64 AIFF AU CAF NIST VOC IRCAM MAT4 MAT5 AVR PAF PVF SVX WVE XI MPC2K SDS".split(),
)
def test_soundfiles_other_formats_end_to_end_are_read_on(format):
    joined = b"".join(by_soundfile(piece, format=format) for piece in PIECES)
    whole = by_soundfile(np.concatenate(PIECES), format=format)
    np.testing.assert_array_equal(samples_of(joined), samples_of(whole))


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        *((format, "pcm_s16be", {}) for format in ("aiff", "au", "caf")),
        ("w64", "pcm_s16le", {}),
        ("wav", "pcm_s16le", {"rf64": "always"}),
        ("sox", "pcm_s32le", {}),
        ("tta", "tta", {}),
    ],
)
def test_ffmpegs_other_formats_end_to_end_are_read_on(tmp_path, format, codec, options, is_piped):
    path = None if is_piped else tmp_path / "a"
    assert_joins_are_read_on([by_ffmpeg(path, x, 16000, format, codec, **options) for x in PIECES])


@pytest.mark.parametrize("format", ["WAV", "AIFF", "AU"])
def test_files_behind_id3_tags_are_read_on(format):
    assert_joins_are_read_on([ID3 + by_soundfile(piece, format=format) for piece in PIECES])


@pytest.mark.parametrize("format", ["WAV", "W64", "AIFF", "AU"])
def test_a_cut_shows_behind_an_id3_tag(format):
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(ID3 + by_soundfile(SPEECH, format=format)[:99_000])


@pytest.mark.parametrize("format", "AVR SVX MAT4 MAT5 MPC2K SDS WVE".split())
def test_a_cut_shows_in_soundfiles_rare_formats(format):
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(by_soundfile(SPEECH, format=format)[:99_000])


@pytest.mark.parametrize(("format", "codec"), [("asf", "pcm_s16le"), ("sox", "pcm_s32le")])
def test_a_cut_shows_in_ffmpegs_rare_formats(tmp_path, format, codec):
    whole = by_ffmpeg(tmp_path / "a", SPEECH, 16000, format, codec)
    for data in (whole, by_ffmpeg(None, SPEECH, 16000, format, codec)):
        np.testing.assert_array_equal(samples_of(data), SPEECH)
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(whole[:99_000])


@pytest.mark.parametrize("length", [4096, 5000, 7000, 48000])
def test_alac_in_caf_keeps_its_last_samples(tmp_path, length):
    data = by_ffmpeg(tmp_path / "a", SPEECH[:length], 16000, "caf", "alac")
    np.testing.assert_array_equal(samples_of(data), SPEECH[:length])


@pytest.mark.parametrize(
    ("format", "subtype", "tags"),
    [
        ("WAV", None, chunk(b"(c) ", b"x" * 5000)),
        ("W64", None, b"bext" + bytes(12) + struct.pack("<Q", 5024) + b"x" * 5000),
        ("RF64", None, chunk(b"iXML", b"x" * 5000)),
        ("AIFF", None, chunk(b"(c) ", b"me", ">") + chunk(b"APPL", b"x" * 5000, ">")),
        ("AIFF", "IMA_ADPCM", chunk(b"ID3 ", b"x" * 5000, ">")),
        ("AU", None, bytes(5000)),
        ("CAF", None, b"info" + struct.pack(">q", 5000) + b"x" * 5000),
        ("FLAC", None, b"APETAGEX" + b"cover" * 9999),
    ],
    ids=lambda value: "tags" if isinstance(value, bytes) else None,
)
def test_tags_after_the_samples_of_other_formats_give_no_warning(format, subtype, tags):
    plain = by_soundfile(SPEECH, format=format, subtype=subtype)
    tagged = plain + tags
    if format == "AIFF":
        tagged = chunk(b"FORM", tagged[8:], ">")
    if format == "W64":
        tagged = tagged[:16] + struct.pack("<Q", len(tagged)) + tagged[24:]
    np.testing.assert_array_equal(samples_of(tagged), samples_of(plain))


def test_an_rf64_whose_sizes_were_never_filled_in():
    data = by_ffmpeg(None, SPEECH, 16000, "wav", "pcm_s16le", rf64="always")
    np.testing.assert_array_equal(samples_of(data), SPEECH)


@pytest.mark.parametrize(
    ("format", "codec", "options", "is_piped"),
    [
        ("ipod", "alac", {}, False),
        ("mp4", "aac", {"movflags": "frag_keyframe+empty_moov"}, True),
        *(
            (format, codec, {}, is_piped)
            for format, codec in [
                ("matroska", "flac"),
                ("avi", "pcm_s16le"),
                ("asf", "pcm_s16le"),
                ("flv", "aac"),
            ]
            for is_piped in (False, True)
        ),
    ],
)
def test_containers_end_to_end_are_read_on_at_each_ones_rate(
    tmp_path, format, codec, options, is_piped
):
    path, rates = None if is_piped else tmp_path / "a", (16000, 24000, 16000)
    pairs = zip(PIECES, rates, strict=True)
    assert_joins_are_read_on([by_ffmpeg(path, *pair, format, codec, **options) for pair in pairs])


@pytest.mark.parametrize("is_piped", [False, True])
def test_many_joined_webm_files_are_all_read(tmp_path, is_piped):
    data = by_ffmpeg(None if is_piped else tmp_path / "a", PIECES[0], 16000, "webm", "libopus")
    assert len(samples_of(data * 5)) == 5 * 16000


def test_joined_films_whose_sound_starts_late_need_a_track():
    late = film("matroska", "aac", [[(1, SPEECH[:48000])]], picture_seconds=2)
    with pytest.raises(AudioError, match=r"part 1 .* starts 1.00 s after its picture.*track=0"):
        samples_of(late * 2)
    assert len(samples_of(late * 2, track=0)) == pytest.approx(
        2 * len(samples_of(late, track=0)), abs=1
    )


def test_files_of_different_formats_end_to_end_are_refused(tmp_path):
    piece = SPEECH[:8000]
    files = [by_soundfile(piece, format=x) for x in "WAV AIFF NIST FLAC OGG MP3".split()]
    files += [by_ffmpeg(tmp_path / "a", piece, 16000, x, "aac") for x in ("ipod", "matroska")]
    for first, second in permutations(files, 2):
        with pytest.raises(AudioError, match="different formats were joined"):
            samples_of(first + ID3 + second)


@pytest.mark.parametrize("format", ["WAV", "RF64", "AIFF"])
def test_samples_behind_a_final_tag_are_not_taken_for_the_tag(format):
    with pytest.raises(AudioError, match="50,000 more bytes"):
        samples_of(by_soundfile(SPEECH[:16000], format=format) + ID3 + WAV[-50_000:])


def test_a_cut_shows_in_an_aiff_with_long_tags():
    # The tags fill libsndfile's log, which is where it would report the cut.
    tags = b"".join(chunk(name, b"x" * 900, ">") for name in (b"NAME", b"AUTH", b"ANNO"))
    plain = by_soundfile(SPEECH, format="AIFF")
    assert_a_cut_shows(chunk(b"FORM", b"AIFF" + tags + plain[12:], ">"))


def test_a_cut_shows_in_a_flac_that_another_follows():
    flac = by_soundfile(SPEECH, format="FLAC")
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(flac[: len(flac) // 2] + flac)


def test_an_m4a_behind_an_id3_tag(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, "ipod", "alac")
    np.testing.assert_array_equal(samples_of(ID3 + data), SPEECH)


@pytest.mark.parametrize("seconds", [[20, 20], [20, 13, 29], [20, 0.26]], ids=str)
def test_flacs_whose_frames_were_copied_into_one_are_read_in_full(tmp_path, seconds):
    """`ffmpeg -f concat -c copy` keeps the first file's length, and each file's frame numbers."""
    random = np.random.default_rng(0)
    pieces = [random.integers(-999, 999, round(16000 * s), np.int16) for s in seconds]
    with av.open(str(path := tmp_path / "a.flac"), "w") as new:
        track, time = None, 0
        for piece in pieces:
            with av.open(io.BytesIO(by_soundfile(piece, format="FLAC"))) as old:
                track = track or new.add_stream_from_template(old.streams.audio[0])
                for packet in list(old.demux())[:-1]:
                    packet.stream, packet.pts, packet.dts = track, time, time
                    time += packet.duration
                    new.mux(packet)
    expected = np.concatenate(pieces) / 32768
    np.testing.assert_array_equal(samples_of(path), expected)
    for start in (11, 19):
        np.testing.assert_array_equal(samples_of(path, start=start), expected[start * 16000 :])


def test_the_tags_of_an_empty_wav_are_not_samples():
    empty = by_soundfile(SPEECH[:0]) + chunk(b"LIST", b"INFO" + chunk(b"ICMT", b"x" * 999)) + b"\0"
    empty = chunk(b"RIFF", empty[8:])
    with pytest.raises(AudioError, match="holds no samples"):
        samples_of(empty)
    np.testing.assert_array_equal(samples_of(WAV + empty + WAV), np.tile(SPEECH, 2))


@pytest.mark.parametrize("padding", [b"\0", b" ", b"\xff"])
def test_a_chunks_padding_byte_need_not_be_zero(padding):
    data = chunk(b"RIFF", WAV[8:36] + chunk(b"iXML", b"odd") + padding + WAV[36:])
    np.testing.assert_array_equal(samples_of(data), SPEECH)
    assert_a_cut_shows(data)


@pytest.mark.parametrize("codec", ["VORBIS", "OPUS"])
def test_an_ogg_behind_an_id3_tag_is_checked_too(codec):
    plain = by_soundfile(SPEECH, 16000, "OGG", codec)
    tagged = ID3 + plain
    np.testing.assert_array_equal(samples_of(tagged), samples_of(plain))
    assert_a_cut_shows(tagged)

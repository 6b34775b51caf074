"""Tests that a file is either read in full or refused, unless `partial` is set."""

import json
import struct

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
    ID3,
    ID3V1,
    SOUNDFILE_FORMATS,
    by_ffmpeg,
    by_soundfile,
    samples_of,
    with_size,
)
from ..support.numpy_reference import error

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
WAV = by_soundfile(SPEECH)


def assert_a_cut_shows(data, spares_earlier_segments=False):
    cut = data[: len(data) // 2 + 7]
    with pytest.raises(AudioError, match=r"cut off or damaged.*partial=True"):
        samples_of(cut)
    with pytest.warns(AuricleWarning) as caught:
        count = len(samples_of(cut, partial=True))
    (warning,) = caught
    assert f"cut off or damaged; read {count / 16000:.2f} s" in str(warning.message)
    assert 0.3 < count / len(SPEECH) < 0.55
    if spares_earlier_segments:
        earlier = samples_of(cut, end=2)
    else:
        with pytest.raises(AudioError, match=r"cut off or damaged.*partial=True"):
            samples_of(cut, end=2)
        with pytest.warns(AuricleWarning, match="cut off or damaged"):
            earlier = samples_of(cut, end=2, partial=True)
    np.testing.assert_array_equal(earlier, samples_of(data, end=2))
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(cut, start=1, end=8)


@pytest.mark.parametrize(("format", "subtype"), SOUNDFILE_FORMATS)
def test_a_file_cut_off_midway(format, subtype):
    data = by_soundfile(SPEECH, 16000, format, subtype)
    assert_a_cut_shows(data, spares_earlier_segments=format in ("FLAC", "OGG"))


@pytest.mark.parametrize("name", FFMPEG_FORMATS)
def test_a_container_cut_off_midway(tmp_path, name):
    format, codec, options = FFMPEG_FORMATS[name]
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, format, codec, **options)
    # An M4A file's index comes last, and nothing can be read without the index.
    if name == "m4a":
        with pytest.raises(AudioError, match="cut off or damaged"):
            samples_of(data[: len(data) // 2], partial=True)
    else:
        states_no_size = name in ("adts", "wavpack", "mp3 with no header", "flac in ogg")
        assert_a_cut_shows(data, spares_earlier_segments=states_no_size)


@pytest.mark.parametrize("format", ["w64", "wav"])
def test_a_cut_in_a_coding_that_only_ffmpeg_reads(tmp_path, format):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, format, "adpcm_yamaha")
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
        by_soundfile(SPEECH, format="FLAC") + ID3V1,
    ],
    ids=["the file's size", "the RIFF size", "padding", "an APE tag", "an ID3v1 tag"],
)
def test_miscounts_padding_and_tags_give_no_warning(data):
    np.testing.assert_array_equal(samples_of(data), samples_of(WAV))


@pytest.mark.parametrize("subtype", ["PCM_16", "FLOAT"])
def test_the_tags_that_end_gstreamers_piped_wav_are_not_samples(subtype):
    data = bytearray(whole := by_soundfile(SPEECH, subtype=subtype))
    struct.pack_into("<I", data, 4, 0x7FFF0024)
    struct.pack_into("<I", data, data.index(b"data") + 4, 0x7FFF0000)
    np.testing.assert_array_equal(samples_of(data + b"LIST\4\0\0\0INFO"), samples_of(whole))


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


@pytest.mark.parametrize("format", ["WAV", "RF64", "AIFF"])
def test_samples_behind_a_final_tag_are_not_taken_for_the_tag(format):
    with pytest.raises(AudioError, match="50,000 more bytes"):
        samples_of(by_soundfile(SPEECH[:16000], format=format) + ID3 + WAV[-50_000:])


def test_a_cut_shows_in_an_aiff_with_long_tags():
    # The tags fill libsndfile's log, which is where it would report the cut.
    tags = b"".join(chunk(name, b"x" * 900, ">") for name in (b"NAME", b"AUTH", b"ANNO"))
    plain = by_soundfile(SPEECH, format="AIFF")
    assert_a_cut_shows(chunk(b"FORM", b"AIFF" + tags + plain[12:], ">"))


def test_an_m4a_behind_an_id3_tag(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, "ipod", "alac")
    np.testing.assert_array_equal(samples_of(ID3 + data), SPEECH)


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
    assert_a_cut_shows(tagged, spares_earlier_segments=True)


@pytest.mark.parametrize("codec", ["ac3", "eac3"])
@pytest.mark.parametrize("rate", [32000, 44100, 48000])
def test_a_cut_shows_in_ac3(codec, rate):
    data = by_ffmpeg(None, SPEECH, rate, codec, codec)
    assert len(samples_of(data)) == pytest.approx(len(SPEECH) * 16000 / rate, abs=1536)
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(data[:-77])


def test_the_block_headers_of_a_voc_file_are_not_samples(tmp_path):
    with av.open(str(path := tmp_path / "a.voc"), "w") as file:
        track = file.add_stream("pcm_s16le", 16000, layout="mono")
        for piece in np.array_split(SPEECH, 50):
            frame = av.AudioFrame.from_ndarray(piece[None], "flt", "mono")
            frame.sample_rate = 16000
            file.mux(track.encode(frame))
    np.testing.assert_array_equal(samples_of(path), SPEECH)
    assert_a_cut_shows(path.read_bytes())


@pytest.mark.parametrize(
    ("format", "codec", "rate"),
    [
        ("wv", "wavpack", 16000),
        ("ac3", "ac3", 48000),
        ("flac", "flac", 16000),
        ("mpegts", "aac", 16000),
        ("wav", "pcm_s16le", 16000),
    ],
)
def test_tags_around_a_streamed_file_change_nothing(format, codec, rate):
    data = by_ffmpeg(None, SPEECH, rate, format, codec)
    with_footer = b"ID3\4\0\x10" + ID3[6:] + b"3DI\4\0\x10" + ID3[6:10]
    ape = b"cover" * 999 + b"APETAGEX" + struct.pack("<4I8x", 2000, 5 * 999 + 32, 1, 0)
    for tagged in (ID3 + data, data + ID3V1, with_footer + data + ape + ID3V1):
        np.testing.assert_array_equal(samples_of(tagged), samples_of(data))


def test_a_voc_file_whose_one_block_misstates_its_size():
    # The size has 24 bits, so it wraps round at 16 MiB.
    samples = np.tile(SPEECH, 50)
    np.testing.assert_array_equal(samples_of(by_soundfile(samples, format="VOC")), samples)


def test_flac_in_nut():
    np.testing.assert_array_equal(samples_of(by_ffmpeg(None, SPEECH, 16000, "nut", "flac")), SPEECH)


def test_samples_past_an_aiffs_chunks_show_though_its_whole_size_is_0():
    aiff = by_soundfile(SPEECH[:16000], format="AIFF")
    with pytest.raises(AudioError, match="more bytes"):
        samples_of(aiff[:4] + bytes(4) + aiff[8:] + WAV[-50_000:])


@given(
    kind=st.sampled_from([("mp3", "libmp3lame", {"write_xing": "0"}), ("mp2", "mp2", {})]),
    share=st.floats(0.1, 0.8),
    size=st.integers(0, 2000),
)
def test_a_hole_shows_in_a_stream_of_frames_that_states_no_length(kind, share, size):
    data = by_ffmpeg(None, SPEECH[:80_000], 16000, *kind[:2], **kind[2])
    # These frames have an even size, so an odd loss puts the later ones out of step.
    at = int(len(data) * share)
    with pytest.raises(AudioError, match="damaged"):
        samples_of(data[:at] + data[at + (size | 1) :])


@pytest.mark.parametrize("between", [b"", ID3V1 + ID3 + bytes(300)], ids=["none", "tags"])
def test_tags_between_streams_of_frames_are_no_hole(between):
    data = by_ffmpeg(None, SPEECH, 16000, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    assert len(samples_of(data + between + data)) == 2 * len(samples_of(data))

"""Tests joins that involve broadcast streams, and the formats that few people use."""

import io
import re
import tempfile
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError, AuricleWarning
from auricle.audio.decoding.packets import gaps_between_packets

from ..support import rare_formats, toys
from ..support.audio_files import (
    ID3,
    ID3V1,
    by_ffmpeg,
    by_soundfile,
    copied_into,
    film,
    samples_of,
    with_size,
)

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
PIECE = SPEECH[:32768]
JOINED = "different formats were joined"
# FFmpeg may take the next file for more of a stream, and fail before the join is looked for.
GARBLED = JOINED + "|its samples reach|is not audio in a format"
PYAV = int(av.__version__.split(".")[0])
DATA = Path(__file__).parents[1] / "data"
INTEGERS = np.rint(PIECE * 32768).astype(np.int16)


def piped(rate, format, codec, **options):
    return lambda: by_ffmpeg(None, PIECE, rate, format, codec, **options)


def dv():
    with av.open(file := io.BytesIO(), "w", "dv") as container:
        picture = container.add_stream("dvvideo", 25, width=720, height=576, pix_fmt="yuv420p")
        sound = container.add_stream("pcm_s16le", 48000, layout="stereo")
        for number, samples in enumerate(INTEGERS[: 3 * 3840].reshape(3, 1, -1)):
            image = av.VideoFrame.from_ndarray(np.zeros((576, 720, 3), np.uint8), "rgb24")
            frame = av.AudioFrame.from_ndarray(samples, "s16", "stereo")
            frame.sample_rate, frame.time_base = 48000, Fraction(1, 48000)
            image.pts, frame.pts = number, 1920 * number
            container.mux(picture.encode(image) + sound.encode(frame))
    return file.getvalue()


def commented_ircam():
    data = by_soundfile(PIECE, format="IRCAM")
    return data[:16] + b"\2\0\x14\0Processed by SoX" + data[36:]


def early_quicktime():
    return film("mov", "pcm_s16be", [[(0, PIECE)]], rate=16000).replace(b"ftyp", b"free", 1)


# A file of these formats marks its own start, so two of them can be told apart.
MARKED = {
    "wav": lambda: by_soundfile(PIECE),
    "streamed wav": piped(16000, "wav", "pcm_s16le"),
    "flac": lambda: by_soundfile(PIECE, format="FLAC"),
    "ogg": lambda: by_soundfile(PIECE, format="OGG"),
    "streamed webm": piped(16000, "webm", "libopus"),
    "nut": piped(16000, "nut", "pcm_s16le"),
    "realmedia": lambda: film("rm", "ac3", [[(0, PIECE)]]),
    "mxf": lambda: film("mxf_opatom", "pcm_s16le", [[(0, PIECE)]]),
    "wavpack": piped(16000, "wv", "wavpack"),
    "ircam with a comment": commented_ircam,
    # mpcenc made this from 4 s of a sine.
    "musepack": (DATA / "hum.mpc").read_bytes,
    "amr": lambda: rare_formats.amr(100),
    "dsf": lambda: rare_formats.dsf(8),
    "shorten": lambda: rare_formats.shorten(INTEGERS),
    "shortened sphere": lambda: rare_formats.shortened_sphere(INTEGERS),
}
UNMARKED = {
    "mp3": piped(16000, "mp3", "libmp3lame", write_xing="0"),
    "adts": piped(16000, "adts", "aac"),
    "loas": piped(16000, "latm", "aac"),
    "ac3": piped(44100, "ac3", "ac3"),
    # PyAV has no encoder for these two. The ffmpeg program made them from its own sine source.
    "dts": lambda: (DATA / "tone.dts").read_bytes() * 100,
    "truehd": (DATA / "hum.thd").read_bytes,
    "dv": dv,
    "transport stream": piped(16000, "mpegts", "mp2"),
    "program stream": piped(16000, "mpeg", "mp2"),
}
WRITERS = MARKED | UNMARKED | {"early quicktime": early_quicktime}


@cache
def written(name):
    return WRITERS[name]()


@pytest.mark.parametrize("name", ["shorten", "shortened sphere"])
def test_shorten_is_read(name):
    np.testing.assert_array_equal(samples_of(written(name)), INTEGERS / 32768)


@pytest.mark.parametrize("name", MARKED)
def test_files_that_mark_their_start_are_read_on(name):
    one, two = samples_of(written(name)), samples_of(2 * written(name))
    assert len(two) == pytest.approx(2 * len(one), abs=2)
    # The resampler runs on across the join.
    np.testing.assert_array_equal(two[: len(one) // 2], one[: len(one) // 2])
    assert np.std(two[len(one) :]) == pytest.approx(np.std(one), rel=0.02)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*timestamps jump")
@pytest.mark.parametrize("first", WRITERS)
def test_any_two_formats_end_to_end_are_refused(first):
    assert len(samples_of(written(first)))
    for second in WRITERS:
        if second != first and {first, second} != {"wav", "streamed wav"}:
            with pytest.raises(AudioError, match=GARBLED):
                samples_of(written(first) + written(second), track=0)


@pytest.mark.filterwarnings("ignore:.*timestamps jump")
@pytest.mark.parametrize("outer", UNMARKED)
def test_another_format_in_the_middle_of_a_stream_is_refused(outer):
    for inner in {"mp3", "adts", "ac3", "flac"} - {outer}:
        with pytest.raises(AudioError, match=GARBLED):
            samples_of(written(outer) + written(inner) + written(outer))


@given(
    name=st.sampled_from(["mp3", "program stream", "transport stream"]), cut=st.integers(1, 2000)
)
def test_a_file_shows_inside_a_packet_that_was_cut_off(name, cut):
    with pytest.raises(AudioError, match=GARBLED):
        samples_of(written(name)[:-cut] + written("flac"))


@pytest.mark.parametrize("between", [bytes(20), b"\xa5" * 900], ids=["video CD", "camera"])
def test_a_program_stream_may_have_other_bytes_between_its_packs(between):
    data = by_ffmpeg(None, SPEECH, 16000, "mpeg", "mp2", packetsize="4096")
    spaced = re.sub(rb"(?s)(?<=.)(?=\0\0\x01\xba)", between, data)
    assert len(spaced) > len(data)
    np.testing.assert_array_equal(samples_of(spaced), samples_of(data))


@pytest.mark.filterwarnings("ignore:.*timestamps jump")
@pytest.mark.parametrize("format", ["mpegts", "vob"])
def test_joined_broadcasts_are_read_on_only_if_their_sound_is_in_one_track(format):
    sound = [[(0, SPEECH[:144_000])]]
    first = film(format, "mp2", sound, picture_seconds=3)
    with pytest.warns(AuricleWarning, match="timestamps jump"):
        assert len(samples_of(2 * first)) == pytest.approx(2 * len(samples_of(first)), abs=2)
    # A program stream numbers its tracks by their codec.
    second = film("vob", "ac3", sound)
    if format == "mpegts":
        second = film(format, "mp2", sound, mpegts_start_pid="300")
    for joined in (first + second, first + second + first):
        with pytest.raises(AudioError, match="files with different tracks were joined"):
            samples_of(joined, track=0)


def test_sound_that_takes_the_number_of_a_picture_is_not_lost():
    sound = [[(0, SPEECH[:144_000])]]
    first = film("mpegts", "mp2", sound, picture_seconds=3)
    with pytest.raises(AudioError, match="files with different tracks were joined"):
        samples_of(first + film("mpegts", "mp2", sound, mpegts_start_pid="257"), track=0)


@pytest.mark.parametrize("format", ["mpegts", "vob"])
def test_a_broadcast_with_two_sound_tracks_is_no_join(format):
    data = film(format, "mp2", [[(0, SPEECH[:96_000])], [(0, SPEECH)]], picture_seconds=4)
    assert len(samples_of(data, track=0)) < len(samples_of(data, track=1))
    # At this rate a pack lasts seconds, so the tracks are far apart in time as they take turns.
    data = film(
        format, "aac" if format == "mpegts" else "libmp3lame", 2 * [[(0, SPEECH)]], rate=8000
    )
    assert len(samples_of(data, track=0)) == len(samples_of(data, track=1))


@pytest.mark.filterwarnings("ignore:.*timestamps jump")
@pytest.mark.parametrize("format", ["mpegts", "vob"])
def test_a_joined_broadcast_may_add_a_track(format):
    one, two = (film(format, "mp2", count * [[(0, SPEECH[:96_000])]]) for count in (1, 2))
    assert len(samples_of(one + two, track=0)) == pytest.approx(2 * len(samples_of(one)), abs=2)


@given(sizes=st.lists(st.sampled_from([0x0A, 0x0A0A, 0x10A, 5000, 70_000]), min_size=1))
def test_wavpack_blocks_of_any_size_leave_no_gap(sizes):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.writelines(b"wvpk" + size.to_bytes(4, "little") + bytes(size) for size in sizes)
        assert not list(gaps_between_packets(file, "wv", 0, file.tell()))


@pytest.mark.parametrize("first", ["flac", "ogg", "streamed wav", "early quicktime"])
def test_a_free_format_mp3_after_another_format_is_refused(first):
    frames = by_ffmpeg(None, PIECE, 16000, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    free = frames.replace(frames[:3], frames[:2] + bytes([frames[2] & 15]))
    assert len(samples_of(free)) >= len(PIECE)
    with pytest.raises(AudioError, match=JOINED):
        samples_of(written(first) + free)


def test_a_wav_of_surround_sound_for_spdif_is_refused():
    bursts = by_ffmpeg(None, SPEECH, 48000, "spdif", "ac3")
    swapped = np.frombuffer(written("dts"), ">i2").astype("<i2").tobytes()
    for stream in (bursts, written("dts"), swapped):
        with pytest.raises(AudioError, match="DTS or AC-3 stream in place of its samples"):
            samples_of(by_soundfile(np.frombuffer(stream, "<i2").reshape(-1, 2), 48000))


@pytest.mark.skipif(PYAV < 18, reason="needs a DTS encoder to copy")
@pytest.mark.parametrize("format", ["matroska", "nut", "mpegts", "vob"])
def test_a_track_is_not_taken_for_a_joined_file(format):
    for name in ("dts", "wavpack") if format == "nut" else ("dts",):
        data = copied_into(format, written(name))
        np.testing.assert_array_equal(samples_of(data), samples_of(written(name)))


@pytest.mark.slow
@pytest.mark.skipif(PYAV < 18, reason="needs a DTS encoder to copy")
@pytest.mark.filterwarnings("ignore:.*timestamps jump")
@pytest.mark.parametrize(
    ("format", "name"),
    [*((x, "dts") for x in "asf avi matroska mpegts nut vob".split()), ("matroska", "truehd")],
)
def test_a_bare_stream_is_not_taken_for_more_of_a_track(format, name):
    data, bare = copied_into(format, written(name)), written(name)
    assert len(samples_of(data))
    for joined in (data + bare, data + bare[777:], data + bare + data):
        with pytest.raises(AudioError, match=JOINED + "|damaged"):
            samples_of(joined)


def test_a_long_streamed_wav_is_searched_to_its_end(tmp_path):
    """The first file is sparse."""
    with open(path := tmp_path / "a.wav", "wb") as file:
        file.write(with_size(by_soundfile(PIECE[:0]), 0xFFFFFFFF))
        file.seek(44 + 2200 * 32000)
        file.write(written("wav"))
    np.testing.assert_array_equal(samples_of(path, start=2200), samples_of(written("wav")))


def test_an_avi_is_read_through_its_later_chunks_before_the_next_file(tmp_path):
    data = by_ffmpeg(tmp_path / "a", PIECE, 16000, "avi", "pcm_s16le")
    more = b"RIFF" + (1004).to_bytes(4, "little") + b"AVIXJUNK\xe0\x03\0\0" + bytes(992)
    assert len(samples_of(data + more + data)) == 2 * len(PIECE)
    with pytest.raises(AudioError, match="cut off"):
        samples_of(data + more[:500])


def test_mp3s_with_fraunhofers_length_header_are_read_one_by_one():
    frames = by_ffmpeg(None, PIECE, 16000, "mp3", "libmp3lame", write_xing="0", id3v2_version="0")
    size = frames.index(frames[:2], 4)
    data = (frames[:4] + bytes(32) + b"VBRI").ljust(size, b"\0") + frames
    np.testing.assert_array_equal(samples_of(2 * data), np.tile(samples_of(data), 2))


LYRICS = b"LYRICSBEGINLYR00005hello"
FINAL_TAGS = {
    "ID3v1": ID3V1,
    "Lyrics3": LYRICS + b"LYRICSEND" + ID3V1,
    "Lyrics3v2": LYRICS + b"%06dLYRICS200" % len(LYRICS) + ID3V1,
    "ID3v2.4": b"ID3\4\0\x10\0\0\0\x20" + bytes(32) + b"3DI\4\0\x10\0\0\0\x20",
}


@pytest.mark.parametrize("tag", FINAL_TAGS)
@pytest.mark.parametrize(("format", "codec"), [("wav", "pcm_s16le"), ("flac", "flac")])
def test_the_tags_of_joined_streamed_files_are_not_sound(format, codec, tag):
    tagged = ID3 + by_ffmpeg(None, PIECE, 16000, format, codec) + FINAL_TAGS[tag]
    for count in (1, 2):
        np.testing.assert_array_equal(samples_of(count * tagged), np.tile(PIECE, count))


@given(name=st.sampled_from(["realmedia", "mxf", "dsf", "flv"]), share=st.floats(0.5, 0.97))
def test_a_cut_shows_in_a_rare_format_that_states_its_size(name, share):
    data = film("flv", "aac", [[(0, PIECE)]]) if name == "flv" else written(name)
    with pytest.raises(AudioError, match="cut off"):
        samples_of(data[: int(len(data) * share)])


@pytest.mark.filterwarnings("ignore:.*(gap of|timestamps jump)")
@pytest.mark.parametrize("size", [333, 1001, 2777])
@pytest.mark.parametrize(("format", "codec"), [("vob", "pcm_s16be"), ("mxf_opatom", "pcm_s16le")])
def test_a_hole_shows_in_uncompressed_film_sound(format, codec, size):
    data = film(format, codec, [[(0, SPEECH)]])
    assert len(samples_of(data))
    with pytest.raises(AudioError, match="damaged"):
        samples_of(data[:100_000] + data[100_000 + size :])


def test_a_dv_file_that_ends_inside_a_picture_is_cut_off():
    with pytest.raises(AudioError, match="cut off"):
        samples_of(written("dv")[:-24000])


def test_amr_with_comfort_noise_is_refused_by_name_or_keeps_its_times():
    data = rare_formats.amr(100, pause_at=40)
    if PYAV >= 19:
        assert len(samples_of(data)) == 32000
        return
    with pytest.raises(AudioError, match=r"comfort noise \(DTX\)"):
        samples_of(data)
    with pytest.warns(AuricleWarning):
        assert len(samples_of(data, partial=True)) == 32000


def test_packets_that_state_no_duration_make_no_cut(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH[:48000], 16000, "matroska", "wavpack")
    assert len(samples_of(data)) == pytest.approx(48000, abs=600)

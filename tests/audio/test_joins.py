"""Tests that files that were joined end to end are read on, or are refused."""

import io
from itertools import permutations

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError

from ..support import toys
from ..support.audio_files import (
    ID3,
    ID3V1,
    by_ffmpeg,
    by_soundfile,
    film,
    samples_of,
    with_size,
)

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
WAV = by_soundfile(SPEECH)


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


def assert_joins_are_read_on(files):
    expected = np.concatenate([samples_of(file) for file in files])
    np.testing.assert_array_equal(samples_of(b"".join(files)), expected)


PIECES = np.split(SPEECH[:48000], [16000, 24000])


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
    with pytest.raises(
        AudioError, match=r"part 1 .* starts (1.00|0.98) s after its picture.*track=0"
    ):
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


def test_a_cut_shows_in_a_flac_that_another_follows():
    flac = by_soundfile(SPEECH, format="FLAC")
    with pytest.raises(AudioError, match="cut off or damaged"):
        samples_of(flac[: len(flac) // 2] + flac)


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


UNSIGNED = {
    "adts": (16000, "adts", "aac"),
    "mp3": (16000, "mp3", "libmp3lame"),
    "mp2": (16000, "mp2", "mp2"),
    "ac3": (44100, "ac3", "ac3"),
    "eac3": (48000, "eac3", "eac3"),
    "wavpack": (16000, "wv", "wavpack"),
    "mpegts": (16000, "mpegts", "aac"),
}


@pytest.mark.slow
@pytest.mark.parametrize("tag", [b"", ID3V1], ids=["plain", "tagged"])
@pytest.mark.parametrize("name", UNSIGNED)
def test_a_stream_of_frames_after_another_format_is_refused(tmp_path, name, tag):
    piece = SPEECH[:32000]
    firsts = [by_soundfile(piece, format=x) for x in "WAV AIFF NIST FLAC OGG".split()]
    firsts.append(by_ffmpeg(tmp_path / "a", piece, 16000, "ipod", "aac"))
    for format, codec in [("wav", "pcm_s16le"), ("webm", "libopus"), ("flv", "aac")]:
        firsts.append(by_ffmpeg(None, piece, 16000, format, codec))
    second = by_ffmpeg(None, SPEECH, *UNSIGNED[name]) + tag
    for first in firsts:
        with pytest.raises(AudioError, match="different formats were joined"):
            samples_of(first + second)


def test_streams_of_different_frames_end_to_end_are_refused():
    files = [by_ffmpeg(None, SPEECH, *UNSIGNED[x]) for x in "adts mp3 ac3 wavpack mpegts".split()]
    for first, second in permutations(files, 2):
        with pytest.raises(AudioError):
            samples_of(first + second)


def test_a_silent_mp3_after_another_format_is_refused():
    silence = by_ffmpeg(None, np.zeros(400_000), 16000, "mp3", "libmp3lame")
    with pytest.raises(AudioError, match="different formats were joined"):
        samples_of(by_soundfile(SPEECH, format="FLAC") + silence)


@pytest.mark.parametrize("hertz", [50, 100, 200, 1000])
def test_a_streamed_sine_is_not_taken_for_frames(hertz):
    tone = np.rint(3276.8 * np.sin(2 * np.pi * hertz * np.arange(144_000) / 48000)).astype("<i2")
    assert len(samples_of(with_size(by_soundfile(tone, 48000), 0xFFFFFFFF))) == 48000


def test_mp3s_with_padding_before_their_frames():
    assert_joins_are_read_on([ID3 + bytes(700) + by_soundfile(x, format="MP3") for x in PIECES])
    padded = bytes(700) + by_soundfile(SPEECH, format="MP3")
    # Older versions of FFmpeg decode the AAC to noise, which is refused first.
    with pytest.raises(AudioError, match=r"different formats were joined|its samples reach"):
        samples_of(padded + by_ffmpeg(None, SPEECH, *UNSIGNED["adts"]))


@given(period=st.sampled_from([2, 4, 8, 16, 48]), seed=st.integers(0, 2**32))
def test_a_steady_tone_is_not_taken_for_frames(period, seed):
    # The first two samples spell the header of an MP3 frame of 96 bytes.
    cycle = b"\xff\xfb\x14\xc4" + np.random.default_rng(seed).bytes(2 * period - 4)
    tone = np.frombuffer(cycle * 2000, "<i2")
    streamed = with_size(by_soundfile(tone), 0xFFFFFFFF)
    np.testing.assert_array_equal(samples_of(streamed), tone / 32768)


@pytest.mark.parametrize("before", [b"", ID3], ids=["plain", "ID3v2"])
@pytest.mark.parametrize("after", [b"", ID3V1], ids=["plain", "ID3v1"])
def test_joined_mp3s_keep_no_padding_at_the_join(before, after):
    files = [before + by_soundfile(piece, format="MP3") + after for piece in PIECES]
    assert_joins_are_read_on(files)
    assert len(samples_of(b"".join(files))) == sum(map(len, PIECES))


def test_streamed_flacs_end_to_end_are_read_on():
    joined = b"".join(by_ffmpeg(None, piece, 16000, "flac", "flac") for piece in PIECES)
    np.testing.assert_array_equal(samples_of(joined), np.concatenate(PIECES))


@pytest.mark.parametrize("format", ["NIST", "SVX", "MP3", "sox", "avi", "voc"])
def test_a_cut_shows_though_the_next_file_makes_up_the_size(tmp_path, format):
    if format.isupper():
        data = by_soundfile(SPEECH, format=format)
    else:
        codec = "pcm_s32le" if format == "sox" else "pcm_s16le"
        data = by_ffmpeg(tmp_path / "a", SPEECH, 16000, format, codec)
    with pytest.raises(AudioError, match=r"part 1 .*cut off or damaged"):
        samples_of(data[: len(data) * 6 // 10] + data)

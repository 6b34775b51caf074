"""Tests that each sample keeps its time in the recording, or that a warning is given."""

import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError, AuricleWarning
from auricle.audio.decoding.timeline import on_timeline
from auricle.audio.recording import Block, noting

from ..support import toys
from ..support.audio_files import by_soundfile, film, samples_of
from ..support.numpy_reference import error

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]


def tone(seconds, rate=48000, hertz=440, channels=1):
    wave = 0.4 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate)) / rate)
    return np.tile(wave[:, None], channels).squeeze().astype(np.float32)


def level(samples, start, end):
    return float(samples[round(start * 16000) : round(end * 16000)].std() * 2**0.5)


def pitch(samples, start):
    return int(np.abs(np.fft.rfft(samples[round(start * 16000) :][:8000])).argmax() * 2)


CONTAINERS = [
    ("mpegts", "aac", {}),
    ("mp4", "aac", {}),
    ("matroska", "flac", {}),
    ("webm", "libopus", {"live": "1"}),
    ("flv", "aac", {}),
    ("ogg", "libopus", {"page_duration": "20000"}),
]


@pytest.mark.parametrize("gap", [0.06, 2])
@pytest.mark.parametrize(("format", "codec", "options"), CONTAINERS)
def test_a_gap_is_filled_with_silence(format, codec, options, gap):
    # 1.92 s is a whole number of packets in each codec.
    data = film(format, codec, [[(0, tone(1.92)), (1.92 + gap, tone(1.92, hertz=900))]], **options)
    with pytest.warns(AuricleWarning, match=rf"gap of {gap:.2f} s at 1\.9\d s.*silence") as said:
        ours = samples_of(data)
    assert len(said) == 1 and len(ours) / 16000 == pytest.approx(3.84 + gap, abs=0.025)
    assert (pitch(ours, 1.3), pitch(ours, 2 + gap)) == (440, 900)
    assert gap < 1 or level(ours, 2.1, 3.8) == 0
    with pytest.warns(AuricleWarning, match="gap"):
        segment = samples_of(data, start=2.5 + gap, end=3 + gap)
    np.testing.assert_array_equal(segment, ours[round((2.5 + gap) * 16000) :][:8000])


def placed(times):
    """Returns the output times and the warnings for blocks of 20 ms with these timestamps."""
    blocks = [(t, Block(np.full((20, 1), n + 1, np.float32), 1000)) for n, t in enumerate(times)]
    with noting(said := []):
        joined = np.concatenate([block.samples[:, 0] for block in on_timeline("a", blocks, list)])
    return np.flatnonzero(joined)[::20] / 1000, said


@given(seed=st.integers(0, 999), jitter=st.floats(0, 0.045))
def test_jitter_is_no_gap(seed, jitter):
    steady = np.arange(1000) * 0.02
    noise = np.random.default_rng(seed).uniform(-jitter, jitter, 1000) * (steady > 0.4)
    found, said = placed(5 + steady + noise)
    assert not said and np.allclose(found, steady)


@given(gaps=st.dictionaries(st.integers(3, 196), st.sampled_from([0.02, 0.4, 7]), min_size=1))
def test_every_lost_packet_is_made_up_for(gaps):
    times = np.arange(200) * 0.02 + np.cumsum([gaps.get(n, 0) for n in range(200)])
    found, said = placed(times)
    assert len(said) == 1 and np.allclose(found, times, atol=1e-3)


def test_timestamps_that_cannot_be_followed():
    steady = np.arange(200) * 0.02
    for jump in (-1.5, 4000):
        found, (said,) = placed(steady + jump * (steady >= 2))
        assert f"jump by {jump:+.2f} s at 2.00 s" in said and np.allclose(found, steady)
    found, said = placed(np.where(np.arange(200) == 77, 900, steady))
    assert not said and np.allclose(found, steady)
    found, (said,) = placed(drifting := steady * 1.08)
    assert "gap" in said and np.abs(found - drifting).max() <= 0.101


@pytest.mark.parametrize(("format", "codec"), [c[:2] for c in CONTAINERS[:4]])
def test_sound_that_starts_after_the_picture(format, codec, encoder):
    data = film(format, codec, [[(2, tone(1.92))]], picture_seconds=4)
    late = samples_of(data)
    assert level(late, 0.1, 1.8) == pytest.approx(0.4, abs=0.02)
    offset = r"sound starts (1\.9[789]|2\.00) s into the file"
    with pytest.warns(AuricleWarning, match=offset):
        encoder.encode(data)
    for times in ({"start": 1}, {"end": 1}, {"spans": [(0, 1)], "pool": "mean"}):
        with pytest.raises(AudioError, match=f"{offset}.*track=0"):
            encoder.encode(data, **times)
        expected = encoder.encode(late, sample_rate=16000, **times)
        np.testing.assert_array_equal(encoder.encode(data, track=0, **times), expected)
    assert len(samples_of(film(format, codec, [[(0, tone(1.92))]], picture_seconds=4))) > 30000


@pytest.mark.parametrize(("format", "codec"), [("matroska", "flac"), ("ogg", "libopus")])
def test_tracks(format, codec, encoder):
    data = film(format, codec, [[(0, tone(1))], [(0, tone(1, hertz=900))]])
    assert [pitch(samples_of(data, track=track), 0.2) for track in (0, 1)] == [440, 900]
    with pytest.warns(AuricleWarning, match="has 2 sound tracks.*track="):
        assert pitch(samples_of(data), 0.2) == 440
    expected = encoder.encode(samples_of(data, track=1), sample_rate=16000)
    np.testing.assert_array_equal(encoder.encode(data, track=1), expected)
    for audio, track in [(data, 2), (by_soundfile(tone(1)), 1), (tone(1), 1)]:
        with pytest.raises(AudioError, match=f"no sound track {track}, only 0 to {track - 1}"):
            samples_of(audio, 16000, track=track)


@pytest.mark.parametrize(
    "links",
    [
        [("VORBIS", 44100, 1), ("VORBIS", 22050, 2), ("VORBIS", 44100, 1)],
        [("OPUS", 8000, 1), ("OPUS", 48000, 2)],
        [("OPUS", 16000, 2), ("VORBIS", 16000, 1)],
    ],
)
def test_a_chained_ogg_is_its_links_end_to_end(links):
    files = [
        by_soundfile(tone(1.5, rate, 500 + 1000 * n, channels), rate, "OGG", codec)
        for n, (codec, rate, channels) in enumerate(links)
    ]
    expected = np.concatenate([samples_of(file) for file in files])
    np.testing.assert_array_equal(samples_of(b"".join(files)), expected)
    broken = b"".join(files) + files[0][:200]
    with pytest.raises(AudioError, match=rf"part {len(files) + 1} from .*partial=True"):
        samples_of(broken)
    with pytest.warns(AuricleWarning, match=rf"part {len(files) + 1} from .* is left out"):
        np.testing.assert_array_equal(samples_of(broken, partial=True), expected)


@pytest.mark.parametrize("header", ["0", "1"])
@pytest.mark.parametrize("parts", [(44100, 1, 44100, 2), (44100, 2, 44100, 1), (8000, 1, 48000, 2)])
def test_an_mp3_that_changes_midway_keeps_its_level_and_its_band(parts, header):
    def mp3(rate, channels, hertz):
        samples = tone(2, rate, hertz, channels)
        options = {"write_xing": header, "id3v2_version": "0"}
        return film("mp3", "libmp3lame", [[(0, samples)]], rate=rate, **options)

    data = mp3(*parts[:2], 440) + mp3(*parts[2:], 6000)
    for channel in {None, parts[1] - 1}:
        ours = samples_of(data, channel=channel)
        assert len(ours) / 16000 == pytest.approx(4, abs=0.25)
        assert (pitch(ours, 1), pitch(ours, 3)) == (440, 6000)
        assert [level(ours, t, t + 1) for t in (0.5, 2.6)] == pytest.approx([0.39] * 2, abs=0.03)


@pytest.mark.parametrize(
    ("subtype", "field"),
    [
        ("PCM_24", "wrapped"),
        ("FLOAT", "wrapped"),
        # A file that states no size is searched to its end for joins.
        pytest.param("PCM_16", 0xFFFFFFFF, marks=pytest.mark.slow),
        pytest.param("PCM_U8", 0x7FFFF000, marks=pytest.mark.slow),
        pytest.param("PCM_32", 0, marks=pytest.mark.slow),
    ],
)
def test_a_wav_past_4_gib(tmp_path, subtype, field):
    """The file is sparse: silence, and then a second of sound."""
    sound = np.tile(SPEECH[:16000, None], 16) * np.linspace(0.1, 1, 16)
    short = by_soundfile(sound, format="WAVEX" if subtype == "PCM_24" else "WAV", subtype=subtype)
    header, samples = short[: (start := short.index(b"data") + 8)], short[start:]
    seconds = 2**32 // len(samples) + 9
    size = seconds * len(samples) % 2**32 if field == "wrapped" else field
    with open(path := tmp_path / "long.wav", "wb") as file:
        file.write(b"RIFF" + struct.pack("<I", size) + header[8:-4] + struct.pack("<I", size))
        file.seek(start + (seconds - 1) * len(samples))
        file.write(samples + b"LIST\x04\0\0\0INFO" * (field == "wrapped"))
    ours = samples_of(path, start=seconds - 1, channel=11)
    np.testing.assert_array_equal(ours, samples_of(short, channel=11))


def assert_is_refused_when_raw(samples):
    for subtype in ("PCM_16", "ULAW", "ALAW", "PCM_U8"):
        with pytest.raises(AudioError, match="raw samples with no header"):
            samples_of(by_soundfile(samples, format="RAW", subtype=subtype))


@given(first=st.integers(0, 150_000), length=st.integers(200, 20_000), gain=st.floats(-3.5, 0))
def test_raw_samples_are_never_taken_for_a_format(first, length, gain):
    hiss = np.random.default_rng(first).normal(0, 2e-4, length)
    assert_is_refused_when_raw(SPEECH[first : first + length] * 10**gain + hiss)


def test_raw_samples_of_real_speech_are_refused(recordings):
    for file in sorted((recordings / "digits").glob("*.wav"))[::2]:
        assert_is_refused_when_raw(soundfile.read(file)[0])


@pytest.mark.parametrize("start", ["fffb9000", "ffff1000", "ffe318c4", "01040104", "fff15040"])
def test_raw_samples_that_start_like_a_format_are_refused(start):
    with pytest.raises(AudioError, match="is not audio"):
        samples_of(bytes.fromhex(start) + by_soundfile(SPEECH / 300, format="RAW", subtype="ULAW"))


def test_raw_samples_with_one_aac_frame_are_refused():
    packets = film("adts", "aac", [[(0, tone(0.03))]])
    assert len(samples_of(packets)) > 600
    frame = packets[: int.from_bytes(packets[3:6], "big") >> 5 & 0x1FFF]
    with pytest.raises(AudioError, match="is not audio"):
        samples_of(frame + by_soundfile(SPEECH / 300, format="RAW", subtype="PCM_16"))


@pytest.mark.parametrize(("format", "codec"), [("mp3", "libmp3lame"), ("mp2", "mp2")])
def test_mpeg_audio_with_no_tag_is_still_read(format, codec):
    options = {"write_xing": "0", "id3v2_version": "0"} if format == "mp3" else {}
    speech = soxr.resample(SPEECH[:32000], 16000, 48000)
    assert 0 < len(samples_of(film(format, codec, [[(0, speech[:3500])]], **options))) < 2000
    whole = film(format, codec, [[(0, speech)]], **options)
    assert error(np.sort(samples_of(bytes(5000) + whole)), np.sort(samples_of(whole))) < 1e-3
    assert len(samples_of(whole[1000:])) > 25000


@pytest.mark.parametrize("coding", ["ulaw,embedded-shorten-v2.00", "pcm,embedded-wavpack-1.0"])
def test_a_sphere_coding_that_cannot_be_read(coding):
    fields = ["NIST_1A", "   1024", "channel_count -i 1", "sample_rate -i 8000"]
    fields += ["sample_n_bytes -i 2", f"sample_coding -s{len(coding)} {coding}", "end_head", ""]
    with pytest.raises(AudioError, match=f"{coding}, cannot be read.*sph2pipe"):
        samples_of("\n".join(fields).encode().ljust(1024) + b"ajkg\2" + bytes(range(256)) * 9)


def test_an_archive_is_never_read_as_a_clip():
    mp3, files = by_soundfile(SPEECH, format="MP3"), {}
    for kind, mode in {"tar": "w", "gzip": "w:gz", "bzip2": "w:bz2", "xz": "w:xz"}.items():
        with tarfile.open(fileobj=files.setdefault(kind, io.BytesIO()), mode=mode) as tar:
            (entry := tarfile.TarInfo("a.mp3")).size = len(mp3)
            tar.addfile(entry, io.BytesIO(mp3))
    with zipfile.ZipFile(files.setdefault("zip", io.BytesIO()), "w") as archive:
        archive.writestr("a.mp3", mp3)
    files["Parquet"] = io.BytesIO(b"PAR1" + mp3 + b"PAR1")
    for kind, file in files.items():
        with pytest.raises(AudioError, match=f"is not audio, but an? {kind} "):
            samples_of(file.getvalue())

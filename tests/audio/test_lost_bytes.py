"""Tests files that lost bytes from their middle, which by their size look only cut off."""

import io
import struct
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError

from ..support import toys
from ..support.audio_files import ID3, assert_damaged, by_ffmpeg, by_soundfile, film, samples_of

SPEECH = np.tile(soundfile.read(toys.SAMPLE, dtype="float32")[0], 4)  # 15 s at 48 kHz
PLAIN_FORMATS = "WAV AIFF AU W64 RF64 CAF NIST".split()
INDEX_FIRST = {"movflags": "faststart"}
FRAGMENTED = {"movflags": "empty_moov", "frag_duration": "2000000"}


@cache
def plain(format, subtype=None):
    return by_soundfile(SPEECH, 48000, format, subtype)


def without(data, at, size):
    return data[:at] + data[at + size :]


def without_packets(data, count):
    """Leaves the later packets in step, so that no decoder finds fault with them."""
    with av.open(io.BytesIO(data)) as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    return data[: starts[20]] + data[starts[20 + count] :]


def assert_refused_whole_and_in_part(data):
    assert_damaged(data)
    with pytest.raises(AudioError, match=r"damaged.*partial=True"):
        samples_of(data, start=5, end=6)


@given(
    format=st.sampled_from([*PLAIN_FORMATS, "AVR", "MAT5", "SVX", "VOC"]),
    at=st.integers(5000, 400_000),
    size=st.integers(9, 50_000),
)
def test_samples_lost_from_a_file_that_states_its_size(format, at, size):
    assert_refused_whole_and_in_part(without(plain(format, "PCM_16"), at, size))


@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_32"])
@pytest.mark.parametrize("format", PLAIN_FORMATS)
def test_one_lost_byte_that_would_turn_the_rest_into_noise(format, subtype):
    assert_refused_whole_and_in_part(without(plain(format, subtype), 9000, 1))


@pytest.mark.parametrize(("subtype", "excess"), [("PCM_16", 1), ("PCM_16", 8), ("PCM_24", 1)])
def test_a_size_that_counts_a_few_bytes_too_many_is_no_loss(subtype, excess):
    samples = SPEECH[:100_001]
    data = by_soundfile(samples, 48000, subtype=subtype)
    size = len(samples) * int(subtype[-2:]) // 8
    loose = data[:40] + struct.pack("<I", size + excess) + data[44 : 44 + size]
    for times in ({}, {"start": 0.1, "end": 0.2}):
        np.testing.assert_array_equal(samples_of(loose, **times), samples_of(data, **times))


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("format", "codec", "options"),
    [
        ("mp3", "libmp3lame", {}),
        ("wav", "libmp3lame", {}),
        ("avi", "ac3", {}),
        ("mp4", "ac3", INDEX_FIRST),
        ("mov", "pcm_s16le", INDEX_FIRST),
    ],
)
def test_whole_packets_that_were_lost(tmp_path, format, codec, options, count):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, format, codec, **options)
    assert_refused_whole_and_in_part(without_packets(data, count))


def test_an_mp3_that_counts_a_tag_among_its_bytes_is_whole():
    data = bytearray(whole := plain("MP3"))
    struct.pack_into(">I", data, data.index(b"Xing") + 12, len(ID3 + data))
    for times in ({}, {"start": 1, "end": 2}):
        np.testing.assert_array_equal(samples_of(ID3 + data, **times), samples_of(whole, **times))


def test_a_loss_in_a_fragment_spares_the_earlier_fragments():
    data = film("mov", "pcm_s16le", [[(0, SPEECH)]], **FRAGMENTED)
    damaged = without(data, data.index(b"mdat", len(data) // 2) + 100, 777)
    np.testing.assert_array_equal(samples_of(damaged, end=2), samples_of(data, end=2))
    with pytest.raises(AudioError, match="damaged"):
        samples_of(damaged, start=8.1, end=8.2)


@pytest.mark.parametrize("size", [32, 777, 4096])
@pytest.mark.filterwarnings("ignore::auricle.AuricleWarning")
def test_a_nut_file_is_compared_with_its_index(size):
    data = film("nut", "pcm_s16le", [[(0, SPEECH)]])
    assert len(samples_of(data, start=5, end=6)) == 16000
    assert_refused_whole_and_in_part(without(data, len(data) // 5, size))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::auricle.AuricleWarning")
def test_a_long_index_of_a_nut_file():
    """An index of over 4,096 bytes has a checksum among its first fields."""
    data = film("nut", "pcm_s16le", [[(0, SPEECH[:48000])]], picture_seconds=2600, rate=1000)
    assert int.from_bytes(data[-12:-4], "big") > 4200
    assert len(samples_of(data, end=1)) == 16000
    with pytest.raises(AudioError, match="damaged"):
        samples_of(without(data, len(data) - 100_000, 64), end=1)

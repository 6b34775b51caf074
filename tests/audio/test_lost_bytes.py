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
from ..support.audio_files import (
    ID3,
    ID3V1,
    assert_damaged,
    by_ffmpeg,
    by_soundfile,
    film,
    samples_of,
)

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


@pytest.mark.parametrize("size", [1, 2, 4, 7, 8])
@pytest.mark.parametrize("subtype", ["PCM_24", "IMA_ADPCM", "MS_ADPCM"])
def test_a_few_lost_bytes_that_put_a_wavs_blocks_out_of_step(subtype, size):
    assert_refused_whole_and_in_part(without(plain("WAV", subtype), 9000, size))


@pytest.mark.parametrize("size", [2, 3, 4, 8])
@pytest.mark.parametrize("format", ["AIFF", "AU", "W64", "CAF", "NIST"])
def test_a_few_lost_bytes_are_no_miscount_in_other_formats(format, size):
    assert_refused_whole_and_in_part(without(plain(format, "PCM_24"), 9000, size))


@pytest.mark.parametrize("size", [1, 2, 8])
def test_a_few_bytes_lost_from_a_big_endian_wav(size):
    data = by_soundfile(SPEECH, 48000, subtype="PCM_24", endian="BIG")
    assert_refused_whole_and_in_part(without(data, 9000, size))


@pytest.mark.parametrize("size", [2, 4, 7, 8])
@pytest.mark.parametrize(
    "ending", [b"\0", b"\0note\x10\0\0\0" + b"text" * 4, b"note\x10\0\0\0" + b"text" * 4]
)
def test_a_few_bytes_lost_from_samples_of_odd_size(ending, size):
    data = bytearray(by_soundfile(SPEECH[:300_001], 48000, subtype="PCM_24")[:-1] + ending)
    struct.pack_into("<I", data, 4, len(data) - 8)
    assert len(samples_of(data, start=5, end=6)) == 16000
    assert_refused_whole_and_in_part(without(data, 9000, size))


@pytest.mark.parametrize("size", [1, 4, 101])
def test_bytes_lost_from_a_sox_file(tmp_path, size):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, "sox", "pcm_s32le")
    assert_refused_whole_and_in_part(without(data, 9000, size))


@pytest.mark.parametrize("size", [1, 4, 101])
@pytest.mark.parametrize("at", [1000, 90_000])
def test_bytes_lost_from_a_voc_file_of_many_blocks(at, size):
    data = film("voc", "pcm_s16le", [[(0, SPEECH)]])
    assert len(samples_of(data, start=5, end=6)) == 16000
    assert_refused_whole_and_in_part(without(data, at, size))


@pytest.mark.parametrize(
    ("subtype", "excess"), [("PCM_16", 1), ("PCM_16", 8), ("PCM_24", 1), ("PCM_24", 8)]
)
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


@pytest.mark.parametrize(
    ("extra_frames", "extra_bytes"), [(0, 5000), (1, 1), (1, len(ID3)), (1, len(ID3 + ID3V1))]
)
def test_an_mp3_that_counts_its_tags_or_its_length_header_is_whole(extra_frames, extra_bytes):
    data = bytearray(whole := plain("MP3"))
    frames, size = struct.unpack_from(">II", data, at := data.index(b"Xing") + 8)
    struct.pack_into(">II", data, at, frames + extra_frames, size + extra_bytes)
    for times in ({"end": 14}, {"start": 1, "end": 2}):
        np.testing.assert_array_equal(samples_of(ID3 + data, **times), samples_of(whole, **times))
    assert len(samples_of(ID3 + data)) >= len(samples_of(whole))


@pytest.mark.parametrize("size", [1, 2, 100, 777])
@pytest.mark.parametrize(("format", "order"), [("WAV", "<"), ("AIFF", ">")])
def test_a_loss_that_is_smaller_than_the_chunks_after_the_samples(format, order, size):
    data = bytearray(plain(format) + b"note" + struct.pack(f"{order}I", 2000) + b"text" * 500)
    struct.pack_into(f"{order}I", data, 4, len(data) - 8)
    assert_refused_whole_and_in_part(without(data, 9000, size))
    # The samples are whole if the same bytes are missing from the last chunk's end.
    np.testing.assert_array_equal(samples_of(data[:-size], end=2), samples_of(plain(format), end=2))


def test_formats_that_libsndfile_leaves_to_ffmpeg():
    samples = (SPEECH * 32767).astype(">i2").tobytes()
    # Coding 24 is G.722.
    au = b".snd" + struct.pack(">5I", 24, len(samples), 24, 8000, 1) + samples
    fields = f"sample_count -i {len(samples) // 3}\nsample_n_bytes -i 3\nchannel_count -i 1\n"
    fields += "sample_byte_format -s2 10\nsample_rate -i 16000\nsample_coding -s3 pcm\nend_head\n"
    sphere = f"NIST_1A\n   1024\n{fields}".encode().ljust(1024) + samples
    for data in (au, sphere):
        with pytest.raises(soundfile.LibsndfileError):
            soundfile.info(io.BytesIO(data))
        assert len(samples_of(data, start=5, end=6)) == 16000
        assert_refused_whole_and_in_part(without(data, 9000, 4096))


@pytest.mark.parametrize("blocks", [148, 149])
def test_the_padding_byte_after_gsm_blocks_is_no_cut(blocks):
    data = by_soundfile(SPEECH[: 320 * blocks], 16000, subtype="GSM610")
    expected = soundfile.read(io.BytesIO(data), dtype="float32")[0]
    np.testing.assert_array_equal(samples_of(data), expected)
    np.testing.assert_array_equal(samples_of(data, start=1, end=2), expected[16000:32000])
    assert_damaged(without(data, 900, 3))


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

"""Tests AVI, which has no timestamps, and which its writers lay out in many ways."""

import re
import struct
from functools import cache

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError, AuricleWarning

from ..support import toys
from ..support.audio_files import assert_damaged, by_ffmpeg, film, samples_of, zeroed

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
# The offsets of fields in a sound stream's header, from its type.
RATE, LENGTH = 24, 32


@cache
def avi(codec):
    return film("avi", codec, [[(0, SPEECH)]], picture_seconds=3)


def with_field(data, offset, value):
    at = data.index(b"auds") + offset
    return data[:at] + struct.pack("<I", value) + data[at + 4 :]


def chunk(name, contents, padding=lambda size: bytes(size % 2)):
    return name + struct.pack("<I", len(contents)) + contents + padding(len(contents))


def packets_of(data):
    position = data.index(b"movi") + 4
    while (name := data[position : position + 4]) != b"idx1":
        size = int.from_bytes(data[position + 4 : position + 8], "little")
        yield name, data[position + 8 : position + 8 + size]
        position += 8 + size + size % 2


def movi(packets, **options):
    return chunk(b"LIST", b"movi" + b"".join(chunk(*packet, **options) for packet in packets))


def riff(headers, contents):
    return chunk(b"RIFF", b"AVI " + headers + contents)


# Each lays out a file's headers and packets as some writer does, with no index.
LAYOUTS = {
    "plain": lambda h, p: riff(h, movi(p)),
    "no padding": lambda h, p: riff(h, movi(p, padding=lambda size: b"")),
    "padded to 4": lambda h, p: riff(h, movi(p, padding=lambda size: bytes(-size % 4))),
    "padded with junk": lambda h, p: riff(h, movi(p, padding=lambda size: size % 2 * b"j")),
    "records": lambda h, p: riff(h, movi((b"LIST", b"rec " + chunk(*x)) for x in p)),
    "OpenDML": lambda h, p: riff(h, movi(p[:10])) + chunk(b"RIFF", b"AVIX" + movi(p[10:])),
    "FFmpeg's pipe": lambda h, p: (
        b"RIFF\xff\xff\xff\xffAVI %sLIST\xff\xff\xff\xff%s" % (h, movi(p)[8:])
    ),
    "GStreamer's pipe": lambda h, p: riff(h, movi([])) + movi(p)[12:],
}


@cache
def uncounted(codec, layout):
    data = with_field(avi(codec), LENGTH, 0)
    return LAYOUTS[layout](data[12 : data.index(b"movi") - 8], list(packets_of(data)))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_is_read(layout):
    np.testing.assert_array_equal(samples_of(uncounted("aac", layout)), samples_of(avi("aac")))


@pytest.mark.slow
@pytest.mark.parametrize("layout", [None, *LAYOUTS])
@given(codec=st.sampled_from(["pcm_s16le", "libmp3lame", "ac3"]), number=st.integers(20, 60))
def test_a_lost_chunk_is_damage(layout, codec, number):
    data = uncounted(codec, layout) if layout else avi(codec)
    at = [x.start() for x in re.finditer(b"00wb", data)][number]
    assert_damaged(zeroed(data, at, 8))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_cut_inside_a_picture_is_damage(layout):
    data = uncounted("ac3", layout)
    assert_damaged(data[: data.rindex(b"01dc") + 10])


def test_a_lost_picture_is_no_damage_if_all_the_counted_sound_is_there():
    data = avi("pcm_s16le")
    without_a_picture = zeroed(data, data.index(b"01dc", data.index(b"movi") + 100_000), 8)
    np.testing.assert_array_equal(samples_of(without_a_picture), samples_of(data))


def test_sound_that_a_damaged_index_leaves_out_is_missed():
    """FFmpeg goes by the index if the streams are not interleaved."""
    headers, packets = (
        (data := avi("ac3"))[12 : data.index(b"movi") - 8],
        sorted(packets_of(data), key=lambda x: x[0]),
    )
    entries, offset = [], 4
    for name, contents in packets:
        entries.append(struct.pack("<4s3I", name, 16, offset, len(contents)))
        offset += len(chunk(name, contents))
    whole = riff(headers, movi(packets) + chunk(b"idx1", b"".join(entries)))
    np.testing.assert_array_equal(samples_of(whole), samples_of(data))
    assert_damaged(damaged := zeroed(whole, whole.index(entries[4]), 32))
    with pytest.raises(AudioError, match="damaged"):
        samples_of(damaged, start=0.5, end=0.6)


@pytest.mark.parametrize("codec", ["flac", "libmp3lame", "ac3", "aac"])
def test_a_gap_is_refused(codec):
    data = film("avi", codec, [[(0, SPEECH[:96_000]), (2.3, SPEECH[:96_000])]])
    with pytest.raises(AudioError, match=r"0\.\d\d s of gaps, so later sound would be early"):
        samples_of(data)
    with pytest.warns(AuricleWarning, match="gaps"):
        assert len(samples_of(data, partial=True)) == pytest.approx(64_000, abs=3100)


def test_a_gap_of_one_packet_as_at_a_join_is_tolerated():
    first, second = SPEECH[: 80 * 1152], SPEECH[:96_000]
    data = film("avi", "libmp3lame", [[(0, first), (81 * 1152 / 48000, second)]])
    assert b"00wb\0\0\0\0" in data
    whole = film("avi", "libmp3lame", [[(0, np.concatenate([first, second]))]])
    np.testing.assert_array_equal(samples_of(data), samples_of(whole))


def test_empty_chunks_after_the_first_or_the_last_are_no_gap():
    headers, packets = (data := avi("ac3"))[12 : data.index(b"movi") - 8], list(packets_of(data))
    after_first, empty = [name for name, _ in packets].index(b"00wb") + 1, [(b"00wb", b"")] * 20
    packets = [*packets[:after_first], *empty, *packets[after_first:], *empty]
    waiting = with_field(riff(headers, movi(packets)), LENGTH, len(packets))
    np.testing.assert_array_equal(samples_of(waiting), samples_of(data))


@pytest.mark.parametrize(("offset", "value"), [(RATE, 16000), (LENGTH, 1 << 20)])
def test_a_header_that_miscounts_makes_no_gap_and_no_cut(offset, value):
    data = avi("pcm_s16le")
    np.testing.assert_array_equal(samples_of(with_field(data, offset, value)), samples_of(data))


@pytest.mark.parametrize(("codec", "rate"), [("aac", 8000), ("flac", 44100), ("eac3", 48000)])
def test_ffmpegs_block_sizes_make_no_gaps(codec, rate):
    data = by_ffmpeg(None, SPEECH[: 3 * rate], rate, "avi", codec, quality=9)
    assert len(samples_of(data)) == pytest.approx(48000, abs=4200)

"""Tests losses in MP4, plain and fragmented, and whole files whose headers overstate."""

import re
import struct
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import assume, given
from hypothesis import strategies as st

from auricle import AudioError

from ..support import toys
from ..support.audio_files import ID3V1, assert_damaged, by_ffmpeg, film, samples_of, zeroed

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]


@cache
def fragmented_mp4(flags):
    options = {"movflags": flags, "frag_duration": "500000"}
    return film("mp4", "aac", [[(0, SPEECH)], [(0, SPEECH)]], picture_seconds=3, **options)


@given(flags=st.sampled_from(["frag_keyframe", "empty_moov", "dash"]), share=st.floats(0.1, 0.95))
def test_a_cut_shows_in_a_fragmented_mp4(flags, share):
    """The first track's samples come first in a fragment, so the cut may spare them."""
    data = fragmented_mp4(flags)
    at = int(len(data) * share)
    # A cut between two fragments leaves a whole file.
    assume(not re.search(b"moof|mdat|sidx", data[at - 3 : at + 8]))
    with pytest.raises(AudioError, match="cut off"):
        samples_of(data[:at], track=0)


@pytest.mark.parametrize("flags", ["frag_keyframe", "empty_moov"])
def test_fragments_that_cannot_be_reached_are_damage(flags):
    data = fragmented_mp4(flags)
    at = [x.start() for x in re.finditer(b"moof", data)][5] - 8
    for damaged in (zeroed(data, at, len(data)), zeroed(data, at, 64), data[:at] + data[at + 64 :]):
        with pytest.raises(AudioError, match="damaged"):
            samples_of(damaged, track=0)


def test_an_mp4_with_all_its_packets_may_overstate_their_size(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, "mp4", "aac", movflags="faststart")
    # With no edit, a track that overstates its own length and its packets' decodes to less.
    for at, excess in ((data.index(b"mdhd") + 20, 4000), (data.index(b"stts") + 16, 20)):
        ticks = int.from_bytes(data[at : at + 4], "big") + excess
        data = data[:at] + ticks.to_bytes(4, "big") + data[at + 4 :]
    data = data.replace(b"edts", b"free", 1)
    at = data.index(b"mdat") - 4
    too_long = data[:at] + (2 * len(data)).to_bytes(4, "big") + data[at + 4 :]
    np.testing.assert_array_equal(samples_of(too_long), samples_of(data))


def test_a_cut_between_an_mp4s_last_packets_is_damage(tmp_path):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, "mp4", "aac", movflags="faststart")
    with av.open(tmp_path / "a") as container:
        starts = [packet.pos for packet in container.demux() if packet.size]
    assert_damaged(data[: starts[-3]])


@pytest.mark.parametrize("flags", ["frag_keyframe", "empty_moov"])
@pytest.mark.parametrize("after", [ID3V1, bytes(4096)], ids=["tag", "zeros"])
def test_a_fragmented_mp4_may_end_in_other_bytes(flags, after):
    data = fragmented_mp4(flags)
    np.testing.assert_array_equal(samples_of(data + after, track=0), samples_of(data, track=0))


def test_an_mp4_with_all_its_sound_may_overstate_its_pictures_length():
    data = film("mp4", "aac", [[(0, SPEECH)]], picture_seconds=6)
    # The picture's edit now starts 2 s in, at 10,240 ticks a second, and is as long as before.
    at = data.rindex(b"elst") + 16
    edited = data[:at] + (20480).to_bytes(4, "big") + data[at + 4 :]
    np.testing.assert_array_equal(samples_of(edited), samples_of(data))


@pytest.mark.parametrize("box", [b"sidx", b"moof", b"mdat"])
def test_a_cut_just_after_a_boxs_header_is_damage(box):
    data = fragmented_mp4("dash")
    with pytest.raises(AudioError, match="cut off"):
        samples_of(data[: data.index(box, len(data) // 2) + 4], track=0)


@pytest.mark.parametrize("share", [0.2, 0.98])
def test_an_unfinished_download_of_opus_is_damage(tmp_path, share):
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, "mp4", "libopus", movflags="faststart")
    assert_damaged(zeroed(data, int(share * len(data)), len(data)))


def test_opus_whose_header_is_little_endian_keeps_its_start(tmp_path):
    """GStreamer 1.22 writes it so, and with no edit that would also give the samples to skip."""
    data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, "mp4", "libopus").replace(b"edts", b"free", 1)
    at = data.index(b"dOps") + 6
    fields = struct.pack("<HIh", *struct.unpack_from(">HIh", data, at))
    np.testing.assert_array_equal(samples_of(data[:at] + fields + data[at + 8 :]), samples_of(data))

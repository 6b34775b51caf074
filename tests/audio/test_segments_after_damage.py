"""Tests that a segment is never shifted by a loss that shows only at the end of its file."""

import io
import re
from functools import cache

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError, AuricleWarning, Segment
from auricle.audio.opening import open_audio
from auricle.audio.samples import Pass

from ..support import toys
from ..support.audio_files import assert_damaged, by_soundfile, film, samples_of, zeroed

SPEECH = np.tile(soundfile.read(toys.SAMPLE, dtype="float32")[0], 6)  # 22 s at 48 kHz
# For each kind of file, its format and codec, and the bytes that start a packet in a container.
KINDS = {
    "mp3": ("mp3", "libmp3lame", None),
    "mp2": ("mp2", "mp2", None),
    "aac": ("adts", "aac", None),
    "avi": ("avi", "pcm_s16le", rb"00wb"),
    "asf": ("asf", "pcm_s16le", rb"\x82\0\0[\x01\x09\x11]\x5d"),
    "opus": ("ogg", "libopus", rb"OggS\0\0.{7}\0.{4}[^\x01]"),
    "matroska": ("matroska", "pcm_s16le", rb"\xa3\x47\x84\x81"),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


@cache
def whole(kind):
    return film(*KINDS[kind][:2], [[(0, SPEECH)]])


@cache
def packet_starts(kind):
    if header := KINDS[kind][2]:
        return [x.start() for x in re.finditer(header, whole(kind), re.S)]
    with av.open(io.BytesIO(whole(kind))) as container:
        return [packet.pos for packet in container.demux() if packet.size]


def without_a_packet(kind, number):
    return zeroed(whole(kind), packet_starts(kind)[number], 40)


def damaged_early(kind):
    """Formats with timestamps lose their first packet, since a later loss would leave a gap."""
    return without_a_packet(kind, 0 if kind in ("asf", "opus", "matroska") else 20)


@every_kind
def test_a_segment_after_a_loss_is_refused(kind):
    with pytest.raises(AudioError, match=r"damaged.*partial=True"):
        samples_of(damaged_early(kind), start=2, end=3)


@every_kind
def test_a_segment_well_before_a_loss_is_read(kind):
    data, times = without_a_packet(kind, -3), {"start": 0.5, "end": 1}
    np.testing.assert_allclose(
        samples_of(data, **times), samples_of(whole(kind), **times), atol=1e-6
    )


@pytest.mark.parametrize("kind", ["matroska", "webm"])
def test_matroska_that_lost_its_first_cluster_is_damaged(kind):
    data = film(kind, "libopus", [[(0, SPEECH)]])
    at = data.index(b"\x1fC\xb6u")
    for damaged in (data[: at + 3] + b"t" + data[at + 4 :], zeroed(data, at + 1, 3)):
        assert_damaged(damaged)


def test_a_loss_in_the_first_frames_of_mp3_in_wav():
    data = film("wav", "libmp3lame", [[(0, SPEECH)]])
    at = data.index(b"data") + 300
    with pytest.raises(AudioError, match="damaged"):
        samples_of(data[:at] + data[at + 777 :], start=2, end=3)


@pytest.mark.parametrize("number", range(506, 514))
def test_an_earlier_segment_does_not_change_the_verdict_on_a_later_one(number):
    """The losses lie around the end of the ninth block, which is the last that is decoded."""
    data, verdicts = without_a_packet("mp3", number), []
    for times in ([(11, 12)], [(8, 9), (11, 12)]):
        with open_audio(data) as recording:
            reading = Pass(recording, 16000, [None])
            try:
                verdicts.append([len(list(reading.segment(*x, None))) > 0 for x in times][-1])
            except AudioError:
                verdicts.append(False)
    assert verdicts[0] == verdicts[1]


def test_partial_takes_the_segment_with_one_warning():
    with pytest.warns(AuricleWarning, match="damaged") as warned:
        assert len(samples_of(damaged_early("mp3"), start=2, end=3, partial=True)) == 16000
    assert len(warned) == 1


def test_a_loss_in_a_later_one_of_joined_files_spares_the_first():
    data = whole("opus") + damaged_early("opus")
    assert len(samples_of(data, start=2, end=3)) == 16000
    with pytest.raises(AudioError, match=r"part 2.*damaged"):
        samples_of(data, start=24, end=25)


def test_stray_bytes_that_lose_no_sound_are_no_damage():
    data = by_soundfile(SPEECH, 48000, "MP3")
    at = [x.start() for x in re.finditer(rb"\xff\xfb.\xc4", data, re.S)][20]
    data = data[:at] + b"stray" + data[at:]
    np.testing.assert_array_equal(samples_of(data, start=2, end=3), samples_of(data)[32000:48000])


@given(
    kind=st.sampled_from(["mp3", "mp2", "aac", "avi"]),
    number=st.integers(10, 150),
    start=st.floats(0, 4),
)
def test_a_segment_is_right_or_refused(kind, number, start):
    times = {"start": start, "end": start + 0.5}
    try:
        samples = samples_of(without_a_packet(kind, number), **times)
    except AudioError:
        return
    np.testing.assert_allclose(samples, samples_of(whole(kind), **times), atol=1e-6)


def test_spans_after_a_loss_are_refused(encoder):
    with pytest.raises(AudioError, match="damaged"):
        encoder.encode(damaged_early("mp3"), spans=[(2.5, 3)], pool="mean", center=False)


def test_segments_that_share_a_pass_are_judged_by_themselves(encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("auricle.audio.decoder_cache._CLOCK_TICK_NS", 0)
    (path := tmp_path / "a.mp3").write_bytes(without_a_packet("mp3", 500))
    times = [(0, 16), (0.5, 1), (14, 15), (15, 16)]
    results = encoder.encode_many([Segment(path, start, end) for start, end in times])
    for _, end in times:
        if end == 1:
            assert len(next(results)) == 25
        else:
            with pytest.raises(AudioError, match="damaged"):
                next(results)

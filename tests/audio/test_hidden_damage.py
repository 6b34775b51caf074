"""Tests damage that FFmpeg passes over with no error, and whole files that resemble it."""

import re
import warnings
from functools import cache
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from auricle import AudioError, AuricleWarning
from auricle.audio.decoding.dts import DTS

from ..support import toys
from ..support.audio_files import (
    assert_damaged,
    by_ffmpeg,
    by_soundfile,
    copied_into,
    film,
    samples_of,
    zeroed,
)

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
DATA = Path(__file__).parents[1] / "data"
DTS_FRAME, TRUEHD = (DATA / "tone.dts").read_bytes(), (DATA / "hum.thd").read_bytes()


def swapped(data):
    return np.frombuffer(data, ">u2").astype("<u2").tobytes()


def in_14_bits(frame):
    """Spreads a frame over the low bits of its words, and extends their sign, as on a CD."""
    bits = "".join(f"{byte:08b}" for byte in frame)
    words = [bits[at : at + 14].ljust(14, "0") for at in range(0, len(bits), 14)]
    return b"".join(int(2 * word[0] + word, 2).to_bytes(2, "big") for word in words)


def with_room(frame, size):
    """Gives a frame unused bytes at its end, as an encoder at a constant bit rate does."""
    fields = int.from_bytes(frame[5:8], "big") & ~(0x3FFF << 4) | (size - 1) << 4
    return (frame[:5] + fields.to_bytes(3, "big") + frame[8:]).ljust(size, b"\0")


ROOMY_FRAME = with_room(DTS_FRAME, 1008)
DTS_FRAMES = {
    "plain": ROOMY_FRAME,
    "little-endian": swapped(ROOMY_FRAME),
    "14 bits": in_14_bits(ROOMY_FRAME),
    "14 bits, little-endian": swapped(in_14_bits(ROOMY_FRAME)),
    "padded": DTS_FRAME.ljust(2048, b"\0"),
}


@pytest.mark.parametrize("kind", DTS_FRAMES)
def test_every_packing_of_dts_is_read(kind):
    np.testing.assert_array_equal(samples_of(100 * DTS_FRAMES[kind]), samples_of(100 * DTS_FRAME))


@pytest.mark.slow
@pytest.mark.parametrize("kind", DTS_FRAMES)
@given(frames=st.integers(20, 60), early=st.integers(1, 20), lost=st.integers(8, 400))
def test_a_hole_shows_in_dts(kind, frames, early, lost):
    """The hole starts among a frame's last bytes, where the decoder may notice nothing."""
    frame = DTS_FRAMES[kind]
    data, at = 100 * frame, frames * len(frame) - early
    assert_damaged(data[:at] + data[at + early + lost :])


def test_dts_may_start_after_zeros_and_change_its_padding():
    data = bytes(100_000) + b"".join(40 * DTS_FRAME.ljust(size, b"\0") for size in (2048, 1024, 0))
    np.testing.assert_array_equal(samples_of(data), samples_of(120 * DTS_FRAME))


def test_a_frame_of_dts_may_be_aligned_to_4_bytes():
    frames = [with_room(DTS_FRAME, size).ljust(1008, b"\0") for size in (1005, 1006, 1007)]
    np.testing.assert_array_equal(samples_of(40 * b"".join(frames)), samples_of(120 * DTS_FRAME))


@pytest.mark.skipif(int(av.__version__.split(".")[0]) < 18, reason="needs a DTS encoder to copy")
def test_a_lost_pack_header_shows_in_a_dvds_dts():
    data = copied_into("vob", 200 * DTS_FRAME)
    assert len(samples_of(data))
    assert_damaged(zeroed(data, len(data) // 4096 * 2048, 14))


def test_bytes_between_frames_of_ac3_are_damage():
    data = by_ffmpeg(None, SPEECH, 48000, "ac3", "ac3")
    size = data.index(data[:2], 100)
    assert_damaged(data[: 30 * size] + bytes(size) + data[31 * size :])


@given(size=st.integers(16, 1 << 16), has_wide_fields=st.booleans())
def test_the_size_of_a_dts_hd_substream(size, has_wide_fields):
    fields = f"001{0:012b}{size - 1:020b}" if has_wide_fields else f"000{0:08b}{size - 1:016b}"
    header = b"dX %\0" + int(fields.ljust(40, "1"), 2).to_bytes(5, "big")
    run = DTS.run_from(3 * (DTS_FRAME + header.ljust(size, b"\0")), 0)
    assert (run.frames, run.end) == (6, 3 * (len(DTS_FRAME) + size))


@pytest.mark.slow
@given(share=st.floats(0.6, 0.9), lost=st.integers(0, 1000))
def test_a_hole_shows_in_truehd(share, lost):
    # Packets have an even size, so an odd loss puts the later ones out of step.
    data = 2 * TRUEHD
    at = int(len(data) * share)
    assert_damaged(data[:at] + data[at + (lost | 1) :])


def test_a_hole_in_truehd_refuses_only_the_segments_after_it():
    seconds = len(samples_of(TRUEHD)) / 16000
    copies = 1 + int(2 / seconds)
    data, at = 3 * copies * TRUEHD, copies * len(TRUEHD) + 1000
    data = data[:at] + data[at + 301 :]
    assert len(samples_of(data, end=0.1)) == 1600
    with pytest.raises(AudioError, match="damaged"):
        samples_of(data, start=copies * seconds + 0.5, end=copies * seconds + 0.6)


def test_truehd_may_be_joined_and_may_start_midway():
    whole = samples_of(TRUEHD)
    assert len(samples_of(2 * TRUEHD)) == pytest.approx(2 * len(whole), abs=1)
    np.testing.assert_array_equal(samples_of(TRUEHD + bytes(2048)), whole)
    assert len(whole) < len(samples_of(TRUEHD[1001:] + TRUEHD)) < 2 * len(whole)


ENDINGS = {
    "matroska": lambda: film("matroska", "mp2", [[(0, SPEECH)]]),
    "streamed webm": lambda: film("webm", "libopus", [[(0, SPEECH)]], live="1"),
    "nut": lambda: film("nut", "libmp3lame", [[(0, SPEECH)]]),
    "realmedia": lambda: film("rm", "ac3", [[(0, SPEECH)]]),
}
ending = cache(lambda name: ENDINGS[name]())


@pytest.mark.slow
@pytest.mark.parametrize("name", ENDINGS)
@given(before_end=st.integers(4000, 6000))
def test_damage_near_the_end_is_not_taken_for_the_end(name, before_end):
    data = ending(name)
    # Where FFmpeg does find more packets, the timestamps show a gap, which is filled.
    with warnings.catch_warnings(), pytest.raises((AudioError, AuricleWarning), match="damaged"):
        warnings.simplefilter("error")
        samples_of(zeroed(data, len(data) - before_end, 1500))


def test_a_long_index_is_not_taken_for_lost_packets():
    data = ending("realmedia")
    np.testing.assert_array_equal(samples_of(data + b"INDX" + b"\1" * 5000), samples_of(data))


def test_zeros_in_place_of_the_last_packets_are_damage_if_the_size_is_stated():
    data = ending("matroska")
    # A block starts with its ID, its size in 2 bytes, and its track's number.
    at = [x.start() for x in re.finditer(rb"\xa3[@-\x7f].\x81..\x80\xff", data, re.S)][-3]
    assert_damaged(zeroed(data, at, len(data)))
    data = ending("realmedia")
    # A packet's header takes 12 bytes, and AC-3's sync word has its bytes swapped.
    at = [x.start() - 12 for x in re.finditer(data[data.index(b"DATA") + 30 :][:2], data)][-9]
    assert_damaged(zeroed(data, at, len(data)))


FORM = b"\r\n--boundary\r\nContent-Disposition: form-data; name=language\r\n\r\nen" * 9


@pytest.mark.parametrize("after", [FORM, bytes(5000)], ids=["upload", "zeros"])
def test_a_streamed_webm_may_have_stray_bytes_at_its_end(after):
    data = ending("streamed webm")
    np.testing.assert_array_equal(samples_of(data + after), samples_of(data))


@pytest.mark.parametrize(
    ("format", "codec"),
    [("asf", "mp2"), ("avi", "pcm_s16le"), ("matroska", "pcm_s16le"), ("rm", "ac3")],
)
@pytest.mark.parametrize("share", [0.4, 0.7, 0.9])
def test_an_unfinished_download_is_damaged(format, codec, share):
    data = film(format, codec, [[(0, SPEECH)]])
    assert len(samples_of(data))
    assert_damaged(zeroed(data, int(len(data) * share), len(data)))


@pytest.mark.parametrize(
    ("format", "codec"),
    [("wv", "wavpack"), ("tta", "tta"), ("flac", "flac"), ("ac3", "ac3"), ("eac3", "eac3")],
)
def test_a_packet_that_fails_its_checksum_is_damage(tmp_path, format, codec):
    if format == "flac":
        data = by_soundfile(SPEECH, format="FLAC")
    else:
        data = by_ffmpeg(tmp_path / "a", SPEECH, 48000, format, codec)
    for at in np.random.default_rng(0).integers(len(data) // 2, len(data) * 9 // 10, 12):
        assert_damaged(changed := data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    with pytest.warns(AuricleWarning):
        assert len(samples_of(changed, partial=True)) > len(samples_of(data)) // 2


@pytest.mark.parametrize("at", [1600, 4600, 7600])
def test_musepack_that_decodes_to_less_than_it_states_is_damaged(at):
    """FFmpeg drops the rest of a damaged packet. Each offset lies in another of the three."""
    data = (DATA / "hum.mpc").read_bytes()
    assert len(samples_of(data)) == pytest.approx(4 * 16000, rel=0.01)
    assert_damaged(zeroed(data, at, 64))


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_lost_block_shows_in_wavpack(tmp_path, is_piped):
    data = by_ffmpeg(None if is_piped else tmp_path / "a", SPEECH[:100_000], 48000, "wv", "wavpack")
    assert len(samples_of(data))
    starts = [x.start() for x in re.finditer(b"wvpk", data)]
    assert_damaged(data[: starts[1]] + data[starts[2] :])
    if not is_piped:  # The last block lasts less than a tenth of a second.
        assert_damaged(data[: starts[-1]])


def test_a_guess_at_a_live_matroskas_length_is_no_promise():
    """FFmpeg takes all of the file for sound, and divides its size by the bit rate."""
    data = film("matroska", "pcm_s16le", [[(0, SPEECH)]], live="1")
    void = b"\xec\x10" + (100_000).to_bytes(3, "big") + bytes(100_000)
    at = data.rindex(b"\x1fC\xb6u")
    np.testing.assert_array_equal(samples_of(data[:at] + void + data[at:]), samples_of(data))


def test_packets_that_share_one_time_make_no_cut():
    """mkvmerge laced 6 s of silent WavPack, two packets to a block."""
    assert len(samples_of(DATA / "laced.mka")) == 6 * 16000

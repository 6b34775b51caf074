"""Tests ASF (WMA and WMV), in which FFmpeg skips whatever it cannot parse."""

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
from ..support.audio_files import assert_damaged, film, samples_of, zeroed

SPEECH = soundfile.read(toys.SAMPLE, dtype="float32")[0]
PACKET_BYTES = 3200
DATA_HEADER_BYTES = 50
FILE_PROPERTIES = b"\xa1\xdc\xab\x8c"


@cache
def asf(codec, picture_seconds=0):
    return film("asf", codec, [[(0, SPEECH)]], picture_seconds)


def packet_starts(data):
    (start,) = struct.unpack_from("<Q", data, 16)
    (size,) = struct.unpack_from("<Q", data, start + 16)
    return range(start + DATA_HEADER_BYTES, start + size, PACKET_BYTES)


def test_flac_has_no_false_gap():
    in_nut = film("nut", "flac", [[(0, SPEECH)]])
    np.testing.assert_array_equal(samples_of(asf("flac")), samples_of(in_nut))


@pytest.mark.skipif(int(av.__version__.split(".")[0]) < 18, reason="needs an opaque copy")
def test_a_copy_of_flac_has_no_false_gap():
    """FFmpeg's parser gives the packets wrong times, and the copy stores them."""
    copy, latest = io.BytesIO(), -1
    with av.open(io.BytesIO(asf("flac"))) as old, av.open(copy, "w", "asf") as new:
        track = new.add_stream_from_template(old.streams.audio[0], opaque=True)
        for packet in list(old.demux())[:-1]:
            # The ffmpeg program makes the times rise in the same way.
            packet.pts = packet.dts = latest = max(packet.pts, latest + 1)
            packet.stream = track
            new.mux(packet)
    np.testing.assert_array_equal(samples_of(copy.getvalue()), samples_of(asf("flac")))


@pytest.mark.parametrize("times", [{}, {"start": 2, "end": 2.1}], ids=["whole", "segment"])
def test_a_gap_in_flac_is_refused(times):
    data = film("asf", "flac", [[(0, SPEECH[:92160]), (3, np.tile(SPEECH, 4))]])
    with pytest.raises(AudioError, match=r"1\.08 s of gaps"):
        samples_of(data, **times)


def test_a_live_stream_may_end_anywhere_but_must_start_whole():
    data = bytearray(asf("pcm_s16le"))
    data[data.index(FILE_PROPERTIES) + 88] |= 1
    starts = packet_starts(data)
    assert len(samples_of(bytes(data[: starts[-3]])))
    assert_damaged(zeroed(bytes(data), starts[0], 32))


@pytest.mark.parametrize("picture_seconds", [0, 4])
@pytest.mark.parametrize("codec", ["flac", "mp2", "pcm_s16le"])
@pytest.mark.parametrize("packet", [5, -3, -2, -1])
@pytest.mark.filterwarnings("ignore:.*has a gap")
def test_a_packet_that_lost_its_header_is_damage(codec, picture_seconds, packet):
    data = asf(codec, picture_seconds)
    assert len(samples_of(data))
    assert_damaged(zeroed(data, packet_starts(data)[packet], 32))


@given(packet=st.integers(-3, -1), offset=st.integers(0, 31), bit=st.integers(0, 7))
@pytest.mark.parametrize("codec", ["mp2", "pcm_s16le"])
@pytest.mark.filterwarnings("ignore::auricle.AuricleWarning")
def test_no_flipped_bit_in_a_last_header_shortens_the_sound(codec, packet, offset, bit):
    changed = bytearray(data := asf(codec))
    changed[packet_starts(data)[packet] + offset] ^= 1 << bit
    try:
        assert len(samples_of(bytes(changed))) >= len(samples_of(data))
    except AudioError as error:
        assert "damaged" in str(error)


def test_sound_may_start_late_or_end_before_the_picture():
    late, short = film("asf", "mp2", [[(5, SPEECH)]]), asf("mp2", picture_seconds=9)
    assert len(samples_of(late)) == len(samples_of(short)) == len(samples_of(asf("mp2")))


def several(*payloads, flags=0x01, fields=b""):
    count = bytes([0x80 | len(payloads)])
    return bytes([flags, 0x5D]) + fields + bytes(6) + count + b"".join(payloads)


def payload(sound, number, offset=0, size=None):
    replicated = struct.pack("<II", size or len(sound), 3100 + 10 * number)
    return struct.pack("<BBIB8sH", 1, number, offset, 8, replicated, len(sound)) + sound


def single(sound, number):
    padding = PACKET_BYTES - len(sound) - 28
    header = struct.pack("<BBH6x", 0x10, 0x5D, padding)
    return header + payload(sound, number)[:15] + sound


def compressed(sound, number):
    objects = b"".join(bytes([240]) + sound[at : at + 240] for at in range(0, len(sound), 240))
    return several(
        struct.pack("<BBIBBH", 1, number, 3100 + 10 * number, 1, 2, len(objects)) + objects
    )


# Each puts 10 ms of sound into packets, in one of the ways that the specification allows.
LAYOUTS = {
    "several": lambda x, n: [several(payload(x, n))],
    "single": lambda x, n: [single(x, n)],
    "compressed": lambda x, n: [compressed(x, n)],
    "own length": lambda x, n: [
        several(payload(x, n), flags=0x43, fields=struct.pack("<HB", len(x) + 29, 0))
    ],
    "fragments": lambda x, n: [
        several(payload(x[at : at + 480], n, at, len(x))) for at in (0, 480)
    ],
    "size given once": lambda x, n: [
        several(payload(x[:480], n, 0, len(x)), struct.pack("<BBIBH", 1, n, 480, 0, 480) + x[480:])
    ],
}
PCM = (SPEECH[:9600] * 32767).astype("<i2")


def laid_out(packets, sync=b"\x82\0\0"):
    """Puts packets behind FFmpeg's header for PCM, and mends the sizes in it."""
    data = asf("pcm_s16le")
    header = bytearray(data[: packet_starts(data).start])
    body = b"".join((sync + packet).ljust(PACKET_BYTES, b"\0") for packet in packets)
    struct.pack_into("<Q", header, header.index(FILE_PROPERTIES) + 40, len(header + body))
    struct.pack_into(
        "<Q16xQ", header, len(header) - 34, DATA_HEADER_BYTES + len(body), len(packets)
    )
    # The duration is in units of 100 ns, and counts the 3.1 s of preroll.
    struct.pack_into("<Q", header, header.index(FILE_PROPERTIES) + 64, 33_000_000)
    return bytes(header + body)


def packets_of(layout):
    sounds = (x.tobytes() for x in PCM.reshape(-1, 480))
    return [packet for n, x in enumerate(sounds) for packet in LAYOUTS[layout](x, n)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_packets_is_read(layout):
    expected = samples_of(PCM, sample_rate=48000)
    np.testing.assert_array_equal(samples_of(laid_out(packets_of(layout))), expected)


def test_packets_need_no_error_correction_data():
    with_it, without = (laid_out(packets_of("several"), x) for x in (b"\x82\0\0", b""))
    np.testing.assert_array_equal(samples_of(without), samples_of(with_it))


@pytest.mark.parametrize("lost", [-1, -2, -3])
def test_a_lost_fragment_is_damage(lost):
    packets = packets_of("fragments")
    del packets[lost]
    assert_damaged(laid_out(packets))

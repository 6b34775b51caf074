"""Writes the formats for which neither soundfile nor PyAV has an encoder."""

import struct

import numpy as np

from .audio_files import by_soundfile


def amr(frames, pause_at=None):
    """Frames of 20 ms at 12.2 kbit/s, with random contents (RFC 4867, section 5.3)."""
    random = np.random.default_rng(frames)
    packets = [b"\x3c" + random.bytes(31) for _ in range(frames)]
    if pause_at is not None:  # A description of the comfort noise, and then frames with no data
        packets[pause_at : pause_at + 10] = [b"\x44" + bytes(5), *[b"\x7c"] * 9]
    return b"#!AMR\n" + b"".join(packets)


def dsf(blocks):
    """Random one-bit samples, in one channel."""
    data = np.random.default_rng(blocks).bytes(4096 * blocks)
    return (
        struct.pack("<4s3Q", b"DSD ", 28, 92 + len(data), 0)
        + struct.pack("<4sQ6IQ2I", b"fmt ", 52, 1, 0, 1, 1, 352800, 1, 8 * len(data), 4096, 0)
        + struct.pack("<4sQ", b"data", 12 + len(data))
        + data
    )


def shorten(samples, keeps_header=True):
    """Codes 16-bit samples with no prediction, in whole blocks of 256."""

    def rice(value, bits):
        return "0" * (value >> bits) + f"{1 << bits | value % (1 << bits):b}"

    def number(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    # The sample type, the channels, the block size, the order, the means, and bytes to skip
    codes = [number(value) for value in (5, 1, 256, 0, 0, 0)]
    if keeps_header:
        codes += [rice(9, 2), rice(44, 5), *(rice(x, 8) for x in by_soundfile(samples)[:44])]
    for block in samples.reshape(-1, 256).tolist():
        codes += [rice(0, 2), rice(11, 3), *(rice(~(2 * x) if x < 0 else 2 * x, 12) for x in block)]
    bits = "".join(codes) + rice(4, 2)
    bits += "0" * (-len(bits) % 32)
    return b"ajkg\x02" + int(bits, 2).to_bytes(len(bits) // 8, "big")


def shortened_sphere(samples):
    """As the LDC's older corpora are stored."""
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\n"
        "sample_rate -i 16000\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    return header.encode().ljust(1024) + shorten(samples, keeps_header=False)

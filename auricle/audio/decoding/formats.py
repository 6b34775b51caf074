"""Lists the signatures of the formats that Auricle reads.

Each must be long enough that samples will not match it by chance. The formats that have none are
found by their frames, in framing.py.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from . import asf, dts, extents, matroska, mp4, nut
from .flac import first_flac_frame
from .headers import find, read_at
from .mpeg import LENGTH_HEADER, end_of_mp3, first_frame
from .signatures import Signature
from .tags import end_of_id3


class Format(NamedTuple):
    """A format whose files start with a signature, and hold it only there.

    Both functions take a file and its start. `stated_end` saves searching the samples for the next
    file. `past_headers` skips headers that may look like another file.
    """

    signature: Signature
    stated_end: Callable[[BinaryIO, int], int | None] = lambda file, start: None
    past_headers: Callable[[BinaryIO, int], int | None] = lambda file, start: None
    # Whether the format may store a codec's frames with nothing between them.
    holds_bare_frames: bool = False


def _past(pattern: bytes) -> Callable[[BinaryIO, int], int | None]:
    """Makes a `past_headers` that goes just beyond the start of a pattern's first match."""
    return lambda file, start: (found := find(file, pattern, start)) and found + 1


WAV = Format(Signature(b"RIFF", rb"....WAVE"), extents.end_of_wav, holds_bare_frames=True)
# The headers end at the first page that starts no stream.
OGG = Format(Signature(b"OggS\0\x02", rb"\0{8}"), past_headers=_past(rb"OggS\0[\0\x01\x04\x05]"))
# Only an MP3 with a length header has a signature, and a container may hold a copy of that header.
# After a file of another format, an MP3 is therefore found by its frames.
MP3 = Format(Signature(b"", LENGTH_HEADER), end_of_mp3, holds_bare_frames=True)
_MOVIE_HEADER = Signature(b"moov", rb"\0\0\0.mvhd")
_MP4 = Format(
    # Cover art in AVIF or HEIF starts as an MP4 does.
    Signature(b"ftyp", rb"(?!avi|hei|mif)", before=rb"\0\0\0."),
    mp4.end_of_mp4,
    _past(_MOVIE_HEADER.pattern),
)
# The rate as a float, the channels and the coding, in either byte order.
_IRCAM_FIELDS = (
    rb"(...[D-I].\0\0\0[\x01-\x04]\0[\0-\x04]\0|[D-I]...\0\0\0.\0[\0-\x04]\0[\x01-\x04])"
)
# The second byte of a WavPack block's flags.
_STARTS_A_SERIES = b"[%s]" % re.escape(bytes(byte for byte in range(256) if byte & 8))
WAVPACK = Format(
    # The block that holds the first channel's first samples.
    Signature(b"wvpk", rb"...\0[\x02-\x10]\x04\0.{5}\0{4}(?!\0{4}).{5}" + _STARTS_A_SERIES),
    past_headers=extents.end_of_wavpack_block,
    holds_bare_frames=True,
)

FORMATS = (
    WAV,
    OGG,
    WAVPACK,
    _MP4,
    Format(Signature(b"fLaC", rb".\0\0\x22"), past_headers=first_flac_frame),
    Format(Signature(b"RF64", rb"....WAVE"), extents.end_of_wav, holds_bare_frames=True),
    Format(
        Signature(b"riff.\x91\xcf\x11\xa5\xd6(\xdb"), extents.end_of_w64, holds_bare_frames=True
    ),
    Format(Signature(b"FORM", rb"....(AIF[FC]|16SV|8SVX)"), extents.end_of_iff),
    Format(Signature(b".snd\0\0", rb"......\0\0\0"), extents.end_of_au),
    Format(Signature(b"caff\0\x01\0\0desc"), extents.end_of_caf, holds_bare_frames=True),
    # A Shorten stream may follow the 1,024-byte header.
    Format(Signature(b"NIST_1A\n"), extents.end_of_sphere, lambda file, start: start + 1025),
    Format(
        Signature(b"\x1aE\xdf\xa3", rb".{1,40}(webm|matroska)"),
        matroska.end_of_matroska,
        # The headers end at the first cluster of packets, and may hold a FLAC track's header.
        _past(matroska.CLUSTER),
    ),
    Format(Signature(b"RIFF", rb"....AVI "), extents.end_of_avi),
    Format(Signature(b"0&\xb2u\x8ef\xcf\x11"), asf.end_of_asf),
    Format(Signature(b"FLV\x01", rb"[\x01\x04\x05]\0\0\0\x09\0\0\0\0")),
    Format(Signature(b"#!AMR", rb"(-WB)?(_MC1\.0)?\n")),
    # The headers end at the first syncpoint.
    Format(Signature(b"nut/multimedia container\0"), past_headers=_past(nut.SYNCPOINT)),
    Format(Signature(b".RMF\0\0\0", rb".\0"), past_headers=_past(rb"DATA....\0\0")),  # RealMedia
    Format(Signature(b".ra\xfd\0", rb"(\x03\0|[\x04\x05]\0\0\.ra)")),  # RealAudio
    Format(Signature(b"\x06\x0e+4\x02\x05\x01\x01\r\x01\x02\x01\x01\x02"), extents.end_of_mxf),
    Format(
        Signature(b"MAC ", rb".\x0f(..4\0\0\0|....[\x01\x02]\0)"),
        past_headers=extents.end_of_ape_headers,
    ),
    Format(Signature(b"tBaK\x01", rb".\0\0"), past_headers=extents.end_of_tak_headers),
    Format(Signature(b"TTA1\x01\0", rb".\0.\0")),
    Format(Signature(b"ajkg\x02", rb"[\xd8-\xdf\xfa\xfb]")),  # Shorten
    Format(Signature(b"MP+", rb"[\x07\x17]..[\0-\x1f]\0.{12}\0\0")),  # Musepack 7
    Format(Signature(b"MPCKSH", rb".{5}\x08")),  # Musepack 8
    Format(Signature(b"DSD \x1c", rb"\0{7}"), extents.end_of_dsf),
    Format(Signature(b"ea3\x03\0\0\0", rb"[\0-\x7f]{3}"), holds_bare_frames=True),  # OpenMG
    Format(Signature(b"dss", rb".{34}\d{12}", before=rb"[\x02\x03]")),  # Olympus dictation
    Format(Signature(b"RIFF", rb"....QLCM")),
    Format(Signature(b"RIFF", rb"....XWMA")),
    Format(Signature(b"RIFX", rb"....WAVE"), extents.end_of_iff),
    Format(Signature(b".SoX", rb"..\0\0"), extents.end_of_sox),
    Format(Signature(b"dns.", rb"..\0\0.{5}\0\0\0")),  # Little-endian AU
    Format(Signature(b"Creative Voice File")),
    Format(Signature(b"d\xa3", rb"[\x01-\x04]\0" + _IRCAM_FIELDS)),
    Format(Signature(b"\xa3d", _IRCAM_FIELDS, before=rb"\0[\x01-\x04]")),
    Format(Signature(b"MATLAB 5.0 MAT-file")),
    Format(Signature(b"samplerate", before=rb"\0{4}\x01\0{3}\x01\0{7}\x0b\0{3}")),  # MATLAB 4
    Format(Signature(b"2BIT", rb".{8}(\0\0|\xff\xff)\0[\x08\x10]")),  # AVR
    Format(Signature(b" paf\0\0\0\0")),
    Format(Signature(b"fap \0\0\0\0")),  # Little-endian PAF
    Format(Signature(b"PVF1\n", rb"\d+ \d+ ")),
    Format(Signature(b"ALawSoundFile**")),  # Psion WVE
    Format(Signature(b"Extended Instrument: ")),
    Format(Signature(b"\x01\x04", rb"[ -~]{17}.{2}[\0\x01]\0{4}")),  # Akai MPC 2000
    Format(Signature(b"\xf0~", rb".\x01.{16}\xf7\xf0~.\x02")),  # MIDI sample dump
)


# TrueHD's major sync, which starts 4 bytes into a packet from which decoding can begin.
TRUEHD_SYNC = Signature(b"\xf8ro\xba", rb"....\xb7R")


def _two_dts_frames(sync: bytes, flags: bytes) -> Signature:
    return Signature(sync, b"%s.{90,%d}?%s" % (flags, dts.LONGEST_CORE, re.escape(sync) + flags))


# These signatures do not mark a file's start, so they show only a join to a file of another format.
# Each comes with FFmpeg's name for its format.
INNER_SIGNATURES = (
    ("mov", _MOVIE_HEADER),
    ("wv", Signature(b"wvpk", rb"...\0[\x02-\x10]\x04")),
    ("mpegts", Signature(b"G@", rb"[\0\x11][\x10-\x1f]\0[\0B][\xb0\xf0]...[\xc1-\xff]\0\0")),
    # A program stream's pack header, of MPEG-1 or MPEG-2, and the start of the packet after it.
    (
        "mpeg",
        Signature(b"\x01\xba", rb"([!-/].{7}|[D-\x7f].{9}\xff*)\0\0\x01[\xbb-\xef]", rb"\0\0"),
    ),
    ("truehd", TRUEHD_SYNC),
    ("dv", Signature(b"\x1f\x07\0", rb"[?\xbf].{76}\?\x07\0.{77}\?\x07\x01")),
    *(("dts", _two_dts_frames(*core)) for core in dts.CORE_SYNCS.items()),
)


def first_file(file: BinaryIO) -> tuple[int, Format | None]:
    """Returns the offset and the format of what follows any ID3 tags at the start of a file."""
    if (frame := first_frame(file)) is not None:
        return frame, MP3
    header = read_at(file, start := end_of_id3(file), 64)
    format = next((x for x in FORMATS if re.match(x.signature.pattern, header, re.S)), None)
    # Early QuickTime files have no signature, and start with any box.
    is_quicktime = header[4:8] in (b"moov", b"mdat", b"wide", b"free", b"skip")
    return start, format or (_MP4 if is_quicktime else None)

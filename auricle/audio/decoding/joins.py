"""Finds where another file was joined on to a file, as by `cat`.

The decoders do not report that. They stop at a join, or take the next file's header for samples.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from . import extents, riff
from .framing import FRAMINGS
from .headers import Part, end_of_id3, find, first_flac_frame, read_at, size_of
from .mpeg import LENGTH_HEADER, end_of_mp3, first_frame

# What may follow a whole file: its end, perhaps after padding, or the name of a chunk or a tag.
_BOUNDARY = re.compile(rb".{0,8}\Z|\0?(ID3|TAG|[A-Za-z][\w ]{3})", re.S)
# A stated end may lie this far past a whole file's end, since some writers count the file's header
# among its samples.
_MISCOUNTED_BYTES = 128


class _Format(NamedTuple):
    """A file format, by a signature that samples do not match by chance.

    Both functions take a file and its start. `stated_end` saves searching the samples for the next
    file. `past_headers` skips headers that may look like another file.
    """

    signature: bytes
    stated_end: Callable[[BinaryIO, int], int | None] = lambda file, start: None
    past_headers: Callable[[BinaryIO, int], int | None] = lambda file, start: None

    def search_start(self, file: BinaryIO, start: int) -> int:
        """Returns the offset from which to search for a file that follows the one at `start`."""
        end, size = self.stated_end(file, start), size_of(file)
        if end and end <= size + _MISCOUNTED_BYTES:
            after = read_at(file, end, 64)
            if _BOUNDARY.match(after) or re.match(self.signature, after, re.S):
                return end
        # The file may have been cut off, so that its stated end lies inside the next file.
        return self.past_headers(file, start) or start + 1


def _past_matroska_header(file: BinaryIO, start: int) -> int | None:
    """Finds the first cluster of packets. The bytes before it may hold a FLAC track's header."""
    return find(file, rb"\x1fC\xb6u", start)


def _past_ogg_headers(file: BinaryIO, start: int) -> int | None:
    """Finds the first page that starts no stream."""
    return find(file, rb"OggS\0[\0\x01\x04\x05]", start)


# These two formats find their own joins, in riff.py and ogg.py.
_WAV = _Format(rb"RIFF....WAVE", extents.end_of_wav)
_OGG = _Format(rb"OggS\0\x02\0{8}", past_headers=_past_ogg_headers)
# Only an MP3 with a length header has a signature, and a container may hold a copy of that header.
# After a file of another format, an MP3 is therefore found by its frames.
_MP3 = _Format(LENGTH_HEADER, end_of_mp3)

# A file of a common format is searched for after a file of any format. A file of a rare format is
# searched for only after one of its own.
_COMMON = (
    _Format(rb"fLaC.\0\0\x22", past_headers=first_flac_frame),
    _Format(rb"RF64....WAVE", extents.end_of_wav),
    _Format(rb"riff\.\x91\xcf\x11\xa5\xd6\(\xdb", extents.end_of_w64),
    _Format(rb"FORM....(AIF[FC]|16SV|8SVX)", extents.end_of_iff),
    _Format(rb"\.snd\0\0......\0\0\0", extents.end_of_au),
    _Format(rb"caff\0\x01\0\0desc", extents.end_of_caf),
    _Format(rb"NIST_1A\n", extents.end_of_sphere),
    # Cover art in AVIF or HEIF starts as an MP4 does.
    _Format(rb"\0\0\0.ftyp(?!avi|hei|mif)", extents.end_of_mp4),
    _Format(
        rb"\x1aE\xdf\xa3.{1,40}(webm|matroska)", extents.end_of_matroska, _past_matroska_header
    ),
    _Format(rb"RIFF....AVI ", extents.end_of_avi),
    _Format(rb"0&\xb2u\x8ef\xcf\x11", extents.end_of_asf),
    _Format(rb"FLV\x01[\x01\x04\x05]\0\0\0\x09\0\0\0\0"),
)
_RARE = (
    _Format(rb"RIFX....WAVE", extents.end_of_iff),
    _Format(rb"\.SoX..\0\0", extents.end_of_sox),
    _Format(rb"dns\...\0\0.{5}\0\0\0"),  # Little-endian AU
    _Format(rb"TTA1\x01\0.\0.\0"),
    _Format(rb"Creative Voice File"),
    _Format(rb"d\xa3[\x01-\x04]\0....(.\0\0\0|\0\0\0.).{4}\0{16}"),  # IRCAM
    _Format(rb"MATLAB 5\.0 MAT-file"),
    _Format(rb"\0{4}\x01\0{3}\x01\0{7}\x0b\0{3}samplerate"),  # MATLAB 4
    _Format(rb"2BIT.{8}(\0\0|\xff\xff)\0[\x08\x10]"),  # AVR
    _Format(rb"( paf|fap )\0{4}"),
    _Format(rb"PVF1\n\d+ \d+ "),
    _Format(rb"ALawSoundFile\*\*"),  # Psion WVE
    _Format(rb"Extended Instrument: "),
    _Format(rb"\x01\x04[ -~]{17}.{2}[\0\x01]\0{4}"),  # Akai MPC 2000
    _Format(rb"\xf0~.\x01.{16}\xf7\xf0~.\x02"),  # MIDI sample dump
)
# These signatures recur within one file, so they show only a join to a file of another format.
_RECURRING = (
    _Format(rb"wvpk...\0[\x02-\x10]\x04"),  # WavPack
    _Format(rb"G@[\0\x11][\x10-\x1f]\0[\0B][\xb0\xf0]...[\xc1-\xff]\0\0"),  # MPEG-TS
)


def joined_files(file: BinaryIO) -> list[Part]:
    """Splits a file into the files of one format that make it up.

    Gives no parts for WAV and Ogg, which find their own joins, or for a format not listed here.
    """
    start, format = _first_file(file, (*_COMMON, *_RARE))
    if not format:
        return []
    parts = [Part(start, size_of(file))]
    while found := find(file, format.signature, format.search_start(file, start)):
        end = format.stated_end(file, start)
        # The next file's tag would otherwise be taken for this one's samples.
        parts[-1].end = end if end and end < found == end_of_id3(file, end) else found
        parts.append(Part(start := found, size_of(file)))
    return parts


def holds_another_format(file: BinaryIO, decoded_to: int) -> bool:
    """Tells whether a file of another common format was joined on to this one.

    The bytes before offset `decoded_to` are known to be the file's own.
    """
    common = (_WAV, _OGG, *_COMMON)
    start, own = _first_file(file, (*common, *_RARE))
    end = own and own.stated_end(file, start)
    # A WAV of unknown size may hold frames, as of MP3, up to the end of the file.
    wav = None if end else riff.wav_header(file, start)
    framing = next(
        (x for x in FRAMINGS if x.starts_at(file, wav.data.start if wav else start)), None
    )
    if not (own or framing):
        return False
    signatures = b"|".join(x.signature for x in (*common, *_RECURRING) if x is not own)
    if find(file, signatures, max(own.search_start(file, start) if own else start, decoded_to)):
        return True
    return any(
        x.ends_file(file, max(end or start, decoded_to)) for x in FRAMINGS if x is not framing
    )


def _first_file(file: BinaryIO, among: tuple[_Format, ...]) -> tuple[int, _Format | None]:
    """Returns the offset and the format of what follows any ID3 tags at the start of a file."""
    if (frame := first_frame(file)) is not None:
        return frame, _MP3
    header = read_at(file, start := end_of_id3(file), 64)
    return start, next((x for x in among if re.match(x.signature, header, re.S)), None)

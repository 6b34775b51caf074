"""Finds where another file was joined on to a file, as by `cat`.

The decoders do not report that. They stop at a join, or take the next file's header for samples.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from . import extents
from .headers import FLAC_START, Part, end_of_id3, find, first_flac_frame, read_at, size_of


class _Format(NamedTuple):
    """A file format, by a signature that samples do not match by chance.

    Given a file and its start, `earliest_end` returns the offset from which to search for the next
    file. That is the stated end, if there is one, so that the samples need not be searched.
    """

    signature: bytes
    earliest_end: Callable[[BinaryIO, int], int | None] = lambda file, start: None

    def search_start(self, file: BinaryIO, start: int) -> int:
        return self.earliest_end(file, start) or start + 1


def _past_matroska_header(file: BinaryIO, start: int) -> int | None:
    """Returns the stated end, or else the offset of the first cluster of packets.

    The bytes before that cluster may hold a FLAC track's header, which looks like another file.
    """
    return extents.end_of_matroska(file, start) or find(file, rb"\x1fC\xb6u", start)


def _past_ogg_headers(file: BinaryIO, start: int) -> int | None:
    """Finds the first page that starts no stream."""
    return find(file, rb"OggS\0[\0\x01\x04\x05]", start)


# These four formats find their own joins, in riff.py, ogg.py and libsndfile.py. Of MP3 files, only
# those with a length header have a signature.
_WAV = _Format(rb"RIFF....WAVE", extents.end_of_wav)
_OGG = _Format(rb"OggS\0\x02\0{8}", _past_ogg_headers)
_FLAC = _Format(FLAC_START, first_flac_frame)
_MP3 = _Format(rb"\xff[\xe2-\xfb]..\0{9,34}(Xing|Info)")

# A file of a common format is searched for after a file of any format. A file of a rare format is
# searched for only after one of its own.
_COMMON = (
    _Format(rb"RF64....WAVE", extents.end_of_wav),
    _Format(rb"riff\.\x91\xcf\x11\xa5\xd6\(\xdb", extents.end_of_w64),
    _Format(rb"FORM....(AIF[FC]|16SV|8SVX)", extents.end_of_iff),
    _Format(rb"\.snd\0\0......\0\0\0", extents.end_of_au),
    _Format(rb"caff\0\x01\0\0desc", extents.end_of_caf),
    _Format(rb"NIST_1A\n", extents.end_of_sphere),
    # Cover art in AVIF or HEIF starts as an MP4 does.
    _Format(rb"\0\0\0.ftyp(?!avi|hei|mif)", extents.end_of_mp4),
    _Format(rb"\x1aE\xdf\xa3.{1,40}(webm|matroska)", _past_matroska_header),
    _Format(rb"RIFF....AVI ", extents.end_of_avi),
    _Format(rb"0&\xb2u\x8ef\xcf\x11", extents.end_of_asf),
)
_RARE = (
    _Format(rb"RIFX....WAVE", extents.end_of_iff),
    _Format(rb"\.SoX..\0\0", extents.end_of_sox),
    _Format(rb"FLV\x01[\x01\x04\x05]\0\0\0\x09\0\0\0\0"),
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


def joined_files(file: BinaryIO) -> list[Part]:
    """Splits a file into the files of one format that make it up.

    Gives no parts for a format that finds its own joins, or that has no signature.
    """
    starts = [end_of_id3(file)]
    if not (format := _format_at(file, starts[0], (*_COMMON, *_RARE))):
        return []
    while found := find(file, format.signature, format.search_start(file, starts[-1])):
        starts.append(found)
    return list(map(Part, starts, [*starts[1:], size_of(file)]))


def holds_another_format(file: BinaryIO) -> bool:
    """Tells whether a file of another common format was joined on to this one."""
    start, common = end_of_id3(file), (_WAV, _OGG, _FLAC, _MP3, *_COMMON)
    is_mpeg = read_at(file, start, 2) >= b"\xff\xe2"
    if not (own := _format_at(file, start, (*common, *_RARE)) or (_MP3 if is_mpeg else None)):
        return False
    others = b"|".join(format.signature for format in common if format is not own)
    return bool(find(file, others, own.search_start(file, start)))


def _format_at(file: BinaryIO, start: int, among: tuple[_Format, ...]) -> _Format | None:
    header = read_at(file, start, 64)
    return next((x for x in among if re.match(x.signature, header, re.S)), None)

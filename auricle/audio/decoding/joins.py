"""Finds where another file was joined on to a file, as by `cat`.

The decoders do not report that. They stop at a join, or take the next file's header for samples.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cache
from typing import BinaryIO, NamedTuple

from .formats import FORMATS, INNER_SIGNATURES, MP3, OGG, WAV, WAVPACK, Format, first_file
from .framing import FRAMINGS, PROBED_BYTES
from .headers import Part, find, read_at, size_of
from .mpeg import holds_free_frames
from .packets import PACKETED, gaps_between_packets
from .riff import wav_header
from .signatures import AnyOf
from .tags import start_of_final_tags, start_of_id3_before

# What may follow a whole file: its end, perhaps after padding, or the name of a chunk or a tag.
_BOUNDARY = re.compile(rb".{0,8}\Z|\0?(ID3|TAG|[A-Za-z][\w ]{3})", re.S)
# A stated end may lie this far past a whole file's end, since some writers count the file's header
# among its samples.
_MISCOUNTED_BYTES = 128
# A packet that was cut off seems to cover up to this much of the file that follows it.
_LONGEST_PACKET = 1 << 16
# A shorter gap may hold a stream's own frames, in the last few packets of MPEG-TS.
_LEAST_GAP = 640


class Reading(NamedTuple):
    """How a decoder read a file. Formats go by FFmpeg's names."""

    format: str = ""
    # The formats that the file's tracks would have if they were stored with no container.
    tracks: Collection[str] = ()
    # An offset up to which the decoder has proved that the bytes are the file's own.
    decoded_to: int = 0
    # The offset at which the packets of all tracks end, if the decoder knows it.
    packets_end: int | None = None


def joined_files(file: BinaryIO) -> list[Part]:
    """Splits a file into the files of one format that make it up.

    Gives no parts for a format with no signature, or for WAV and Ogg, which find their own joins.
    """
    start, format = first_file(file)
    if not format or format in (WAV, OGG):
        return []
    parts = [Part(start, size_of(file))]
    pattern = format.signature.pattern
    while found := find(file, pattern, after := _search_start(file, format, start)):
        parts[-1].end = start_of_id3_before(file, after, found)
        parts.append(Part(start := found, size_of(file)))
    return parts


def holds_another_format(file: BinaryIO, reading: Reading) -> bool:
    """Tells whether a file of another format was joined on to this one."""
    own_start, own = first_file(file)
    end = own.stated_end(file, own_start) if own else None
    start = max(_search_start(file, own, own_start) if own else own_start, reading.decoded_to)
    if not (rest := range(start, start_of_final_tags(file))):
        return False
    if packets := _packets_of(own, reading, has_end=bool(end)):
        return _fills_a_gap(file, rest, packets, own, reading)
    # None of the file's own streams lies past its stated end, or past its last packet.
    tracks_end = start if start == end else max(start, reading.packets_end or rest.stop)
    if _all_but(own, _streams_of(own, reading)).is_in(file, start, min(tracks_end, rest.stop)):
        return True
    if _all_but(own, _streams_of(own, Reading(reading.format))).is_in(file, tracks_end, rest.stop):
        return True
    # Looking for frames in all of the bytes would be slow, so only their edges are tried.
    if not end:
        return _holds_frames(file, rest[-PROBED_BYTES:], other_than=_tone_like(file, own_start))
    outside = range(max(start, end), rest.stop)
    return any(_holds_frames(file, x) for x in (outside[:PROBED_BYTES], outside[-PROBED_BYTES:]))


def _streams_of(own: Format | None, reading: Reading) -> frozenset[str]:
    """Names the formats whose inner signatures the file itself holds, as a film holds DTS."""
    tracks = frozenset(reading.tracks)
    # FFmpeg may overlook the first file's signature, and read the stream that follows it.
    return tracks - {reading.format} if own else tracks | {reading.format}


@cache
def _all_but(own: Format | None, streams: frozenset[str]) -> AnyOf:
    inner = (signature for name, signature in INNER_SIGNATURES if name not in streams)
    # A track may hold WavPack's first block, so that format is found by its inner signature.
    return AnyOf([*(x.signature for x in FORMATS if x not in (own, WAVPACK)), *inner])


def _search_start(file: BinaryIO, format: Format, start: int) -> int:
    """Returns the offset from which to search for a file that follows the one at `start`."""
    end = format.stated_end(file, start)
    if end and end <= size_of(file) + _MISCOUNTED_BYTES:
        after = read_at(file, end, PROBED_BYTES)
        starts = (format.signature, *(signature for _, signature in INNER_SIGNATURES))
        if _BOUNDARY.match(after) or any(re.match(x.pattern, after, re.S) for x in starts):
            return end
    # The file may have been cut off, so that its stated end lies inside the next file.
    return format.past_headers(file, start) or start + 1


def _packets_of(own: Format | None, reading: Reading, has_end: bool) -> str | None:
    """Names the format of the packets that run to the file's end, or gives None if none do."""
    if not own:
        return reading.format if reading.format in PACKETED else None
    may_run_on = own is MP3 or (own.holds_bare_frames and not has_end)
    return next((name for name in reading.tracks if may_run_on and name in PACKETED), None)


def _tone_like(file: BinaryIO, start: int) -> str:
    """Names the format whose frames a WAV's first samples spell, as a steady tone's may."""
    wav = wav_header(file, start)
    return next((n for n, x in FRAMINGS.items() if wav and x.starts_at(file, wav.data.start)), "")


def _fills_a_gap(
    file: BinaryIO, rest: range, packets: str, own: Format | None, reading: Reading
) -> bool:
    """Tells whether another file lies between a stream's packets, or after them."""
    # A packet may hold the signature of one of the file's tracks, but a gap may not.
    foreign_in_packet = _all_but(own, _streams_of(own, reading) | {packets})
    foreign_in_gap = _all_but(own, frozenset([packets]))
    searched_to = rest.start
    for gap in gaps_between_packets(file, packets, rest.start, rest.stop):
        start, searched_to = max(searched_to, gap.start - _LONGEST_PACKET), gap.stop
        if foreign_in_packet.is_in(file, start, gap.stop):
            return True
        if len(gap) >= _LEAST_GAP and (
            foreign_in_gap.is_in(file, gap.start, gap.stop) or _holds_frames(file, gap, packets)
        ):
            return True
    return False


def _holds_frames(file: BinaryIO, offsets: range, other_than: str = "") -> bool:
    data = read_at(file, offsets.start, len(offsets))
    if other_than != "mp3" and holds_free_frames(data):
        return True
    return any(x.is_in(data) for name, x in FRAMINGS.items() if name != other_than)

"""Says what FFmpeg's readers of each format can be trusted with. Formats go by FFmpeg's names."""

from __future__ import annotations

from collections.abc import Collection
from typing import BinaryIO

from .extents import misplaces_mxf_footer
from .framing import AC3
from .headers import read_at, size_of
from .packets import TRANSPORT_PACKETS, has_a_hole

# Only containers that hold their own data are allowed. Playlists and other formats that name
# another file or a URL are left out. As a second guard, no protocol is allowed.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,dv,eac3,flac,flv,loas,matroska,mov,mp3,mpc,"
    "mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,qcp,rm,shn,sox,tak,truehd,tta,voc,w64,wav,wv,xwma"
)
LOCAL_ONLY = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# These formats record their length. For other formats, FFmpeg guesses it from the bit rate.
WITH_LENGTH = ("mov", "matroska", "flac", "caf", "wv", "ape", "tta", "flv", "ogg", "tak", "mxf")
# These formats count their samples exactly, and FFmpeg may decode a packet that was cut off.
WITH_EXACT_LENGTH = ("ape", "tak")
# A file may end this far short of its stated length without counting as cut off.
LENGTH_SLACK_SECONDS = 0.3
# These formats record each packet's time. For other formats, FFmpeg adds up the packets' lengths.
WITH_TIMES = "amr asf avi flac flv matroska mov mpeg mpegts mxf nut ogg rm".split()
# AVI counts a track's time in blocks. For other codecs, FFmpeg writes a wrong size for the blocks.
TIMED_IN_AVI = ("pcm", "adpcm", "mp", "ac3", "aac", "flac")
# FFmpeg writes this count of blocks in an AVI that goes to a pipe.
UNKNOWN_AVI_LENGTH = 1 << 30
# FFmpeg itself reads on where files of these formats were joined.
BROADCAST = ("mpeg", "mpegts")
# These formats have no signature, so FFmpeg detects them in any data that resembles one of their
# frames. Such a file counts as audio only if several frames decode.
WITHOUT_SIGNATURE = ("aac", "ac3", "eac3", "dts", "loas", "truehd")
# FFmpeg reads these formats in packets of a fixed size. If the file states no length, the last
# packet is short. FFmpeg marks that packet as corrupt, though it is not damaged.
ENDING_ANYWHERE = ("wav", "w64", "caf")
# A DV picture with its sound takes a multiple of one of these sizes, for NTSC and for PAL.
_DV_FRAME_BYTES = (120_000, 144_000)
# The format that a codec's packets make up when they are stored with no container.
BARE_FORMATS = {"aac_latm": "loas", "dca": "dts", "dvvideo": "dv", "eac3": "ac3", "wavpack": "wv"}
BARE_FORMATS |= dict.fromkeys("mp1 mp1float mp2 mp2float mp3float".split(), "mp3")


def hides_damage(file: BinaryIO, format: str, tracks: Collection[str]) -> bool:
    """Tells whether a file has damage that FFmpeg passes over with no error."""
    if format == "mpegts":
        tail = read_at(file, max(size_of(file) - 4096, 0), 4096)
        return len(tail.strip(b"\0")) > 2048 and not TRANSPORT_PACKETS.search(tail)
    if format == "dv":
        return all(size_of(file) % size for size in _DV_FRAME_BYTES)
    if format == "mxf":
        return misplaces_mxf_footer(file)
    # Cameras put other bytes between a program stream's packs, but a DVD has none.
    if format in ("aac", "mp3") or (format == "mpeg" and "pcm_dvd" in tracks):
        return has_a_hole(file, format)
    return format in ("ac3", "eac3") and AC3.ends_inside_a_frame(file)

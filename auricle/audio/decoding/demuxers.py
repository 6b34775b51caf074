"""Says how far FFmpeg can be trusted with each format and codec. The names are FFmpeg's."""

# Only containers that hold their own data are allowed. Playlists and other formats that name
# another file or a URL are left out. As a second guard, no protocol is allowed.
_FORMATS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dss,dts,dv,eac3,flac,flv,loas,matroska,mov,mp3,mpc,"
    "mpc8,mpeg,mpegts,mxf,nistsphere,nut,ogg,oma,qcp,rm,shn,sox,tak,truehd,tta,voc,w64,wav,wv,xwma"
)
LOCAL_ONLY = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
# These formats record their length. For other formats, FFmpeg guesses it from the bit rate.
WITH_LENGTH = "ape caf flac flv matroska mov mxf ogg tak tta wv".split()
# These formats count their samples exactly, and FFmpeg may decode a packet that was cut off.
WITH_EXACT_LENGTH = ("ape", "mpc", "tak", "wv")
# A file may end this far short of its stated length without counting as cut off.
LENGTH_SLACK_SECONDS = 0.3
# These formats record when packets start. For other formats, FFmpeg adds up the packets' lengths.
WITH_TIMES = "amr asf avi flac flv matroska mov mpeg mpegts mxf nut ogg rm wv".split()
# In these formats, FFmpeg's FLAC parser may drop a damaged frame, and the loss would not show. Each
# packet there is one frame, so no parser is needed.
WITH_WHOLE_FLAC_FRAMES = ("asf",)
# Their encoders never leave out a packet, so a gap in these formats is always damage.
WITHOUT_GAPS = ("flac", "wv")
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
# The packets of these codecs have a checksum, which FFmpeg checks only if it is asked to.
WITH_CHECKSUMS = ("ac3", "ape", "eac3", "flac", "tak", "tta", "wavpack")
# The format that a codec's packets make up when they are stored with no container.
BARE_FORMATS = {"aac_latm": "loas", "dca": "dts", "dvvideo": "dv", "eac3": "ac3", "wavpack": "wv"}
BARE_FORMATS |= dict.fromkeys("mp1 mp1float mp2 mp2float mp3float".split(), "mp3")


def has_wrong_times(format: str, codec: str) -> bool:
    """Tells whether a track's times may show false gaps, so that they must not be followed."""
    # In AVI, FFmpeg derives them from a block size, which writers often misstate. An ASF file of
    # FLAC that FFmpeg copied from another has late times, except for its first and last.
    return format == "avi" or (format, codec) == ("asf", "flac")

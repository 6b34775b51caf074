"""Writes audio as other programs do, and reads back the samples that the model would get."""

import io
import struct
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from auricle import AudioError
from auricle.audio.opening import open_audio
from auricle.audio.samples import model_samples

ID3 = b"ID3\3\0\0\0\0\0\x20" + bytes(0x20)
ID3V1 = b"TAG".ljust(128)
SOUNDFILE_FORMATS = [
    *((name, None) for name in "WAV AIFF AU W64 RF64 CAF NIST FLAC MP3".split()),
    ("WAV", "IMA_ADPCM"),
    ("OGG", "VORBIS"),
    ("OGG", "OPUS"),
]
FFMPEG_FORMATS = {
    "m4a": ("ipod", "aac", {}),
    "m4a, index first": ("ipod", "aac", {"movflags": "faststart"}),
    "alac": ("ipod", "alac", {"movflags": "faststart"}),
    "webm": ("webm", "libopus", {}),
    "adts": ("adts", "aac", {}),
    "wavpack": ("wv", "wavpack", {}),
    "mp3 with no header": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "mp3 in wav": ("wav", "libmp3lame", {}),
    "flac in ogg": ("ogg", "flac", {}),
    "avi": ("avi", "libmp3lame", {}),
    "caf": ("caf", "pcm_s16be", {}),
}


def samples_of(audio, sample_rate=None, track=None, partial=False, **segment):
    with open_audio(audio, sample_rate, track=track, partial=partial) as recording:
        return np.concatenate(list(model_samples(recording, 16000, **segment)))


def assert_damaged(data):
    with pytest.raises(AudioError, match="damaged"):
        samples_of(data)


def zeroed(data, at, size):
    return data[:at] + bytes(len(data[at : at + size])) + data[at + size :]


def by_soundfile(samples, rate=16000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def by_ffmpeg(path, samples, rate, format, codec, quality=None, **options):
    """Writes to a path or, if that is None, to a pipe, where no header can be filled in later."""
    sent = []
    target = str(path) if path else SimpleNamespace(write=lambda x: sent.append(bytes(x)) or len(x))
    with av.open(target, "w", format, container_options=options) as container:
        track = container.add_stream(codec, rate, layout="mono")
        if quality is not None:
            track.codec_context.options = {"flags": "+qscale", "global_quality": str(118 * quality)}
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        container.mux(track.encode(frame) + track.encode(None))
    return path.read_bytes() if path else b"".join(sent)


def film(format, codec, tracks, picture_seconds=0, rate=48000, **options):
    """Each track is a list of (start in seconds, samples), and may leave gaps."""
    file = io.BytesIO()
    with av.open(file, "w", format, container_options=options) as container:
        layout = "stereo" if np.ndim(tracks[0][0][1]) == 2 else "mono"
        sounds = [container.add_stream(codec, rate, layout=layout) for _ in tracks]
        packets = _blank_pictures(container, picture_seconds) if picture_seconds else []
        container.start_encoding()
        for sound, stretches in zip(sounds, tracks, strict=True):
            size = sound.codec_context.frame_size or 960
            for start, samples in stretches:
                planes = np.atleast_2d(np.asarray(samples, np.float32).T)
                for first in range(0, planes.shape[1] - size + 1, size):
                    frame = av.AudioFrame.from_ndarray(
                        planes[:, first : first + size].copy(), "fltp", layout
                    )
                    frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                    frame.pts = round(start * rate) + first
                    packets += sound.encode(frame)
            packets += sound.encode(None)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return file.getvalue()


def _blank_pictures(container, seconds):
    codec = "libvpx" if container.format.name == "webm" else "mpeg4"
    track, packets = container.add_stream(codec, 5, width=32, height=32), []
    container.start_encoding()
    for number in range(5 * seconds):
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
        frame.pts = number
        packets += track.encode(frame)
    return packets + track.encode(None)


def silent_film(path):
    with av.open(str(path), "w", "mp4") as container:
        track = container.add_stream("mpeg4", 5, width=32, height=32)
        frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
        container.mux(track.encode(frame) + track.encode(None))
    return path


class Pipe:
    """Can be read, a little at a time, and nothing else."""

    def __init__(self, data):
        self._file = io.BytesIO(data)

    def read(self, size):
        return self._file.read(min(size, 777))


def with_size(wav, size):
    """Overwrites both size fields of a plain WAV."""
    field = struct.pack("<I", size)
    return wav[:4] + field + wav[8:40] + field + wav[44:]


def copied_into(format, data):
    """Puts a track in another container, as if through a pipe."""
    sent = []
    pipe = SimpleNamespace(write=lambda x: sent.append(bytes(x)) or len(x))
    with av.open(io.BytesIO(data)) as old, av.open(pipe, "w", format) as new:
        track = new.add_stream_from_template(old.streams.audio[0], opaque=True)
        for packet in list(old.demux())[:-1]:
            packet.stream = track
            new.mux(packet)
    return b"".join(sent)

"""Writes audio as other programs do, and reads back the samples that the model would get."""

import io
from fractions import Fraction

import av
import numpy as np
import soundfile

from auricle.audio.opening import open_audio
from auricle.audio.samples import model_samples


def samples_of(audio, sample_rate=None, **segment):
    with open_audio(audio, sample_rate) as recording:
        return np.concatenate(list(model_samples(recording, 16000, **segment)))


def by_soundfile(samples, rate=16000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format, **options)
    return file.getvalue()


def by_ffmpeg(path, samples, rate, format, codec, quality=None, **options):
    with av.open(str(path), "w", format, container_options=options) as container:
        track = container.add_stream(codec, rate, layout="mono")
        if quality is not None:
            track.codec_context.options = {"flags": "+qscale", "global_quality": str(118 * quality)}
        frame = av.AudioFrame.from_ndarray(samples[None].astype(np.float32), "flt", "mono")
        frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
        container.mux(track.encode(frame) + track.encode(None))
    return path.read_bytes()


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

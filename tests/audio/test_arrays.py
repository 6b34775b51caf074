"""Samples in memory, of any type, layout and length."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import auricle
from auricle import AudioError, AuricleWarning
from auricle.encoding.encoder import runner_of

from ..support import toys
from ..support.audio_files import by_soundfile, samples_of

RATE = {"sample_rate": 16000}
# Multiples of 1/128, which every type holds exactly.
LEFT, RIGHT = (np.round(toys.sound(0.5, seed=seed) * 128) / 128 for seed in (0, 1))


@pytest.mark.parametrize("dtype", "f2 f4 f8 >f4 g i1 i2 >i2 i4 i8 u1 u2 u4 u8".split())
def test_any_type_is_scaled(dtype):
    dtype = np.dtype(dtype)
    full_scale = 1 if dtype.kind == "f" else 2.0 ** (8 * dtype.itemsize - 1)
    typed = ((LEFT.astype(np.float64) + (dtype.kind == "u")) * full_scale).astype(dtype)
    np.testing.assert_array_equal(samples_of(typed, 16000), LEFT)


class Foreign:
    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def test_any_layout():
    stereo = np.stack([LEFT, RIGHT])
    decoder = SimpleNamespace(
        get_all_samples=lambda: SimpleNamespace(data=stereo, sample_rate=16000)
    )
    strided = np.repeat(stereo, 2, axis=1)[:, ::2]
    for audio in (stereo, stereo.T, stereo.T.copy(), strided, Foreign(stereo)):
        np.testing.assert_array_equal(samples_of(audio, 16000), (LEFT + RIGHT) / 2)
    for audio in (decoder, {"array": stereo, "sampling_rate": 16000, "path": "gone.wav"}):
        np.testing.assert_array_equal(samples_of(audio, channel=1), RIGHT)
    np.testing.assert_array_equal(
        samples_of({"path": toys.SAMPLE, "bytes": None}), samples_of(toys.SAMPLE)
    )


@pytest.mark.parametrize(
    ("audio", "rate", "kind", "message"),
    [
        (np.zeros(0), 16000, AudioError, "holds no samples"),
        (np.zeros((2, 0)), 44100, AudioError, "holds no samples"),
        (np.r_[np.zeros(8000), np.nan], 16000, AudioError, "at 0.500 s is nan"),
        (np.array([0, 1e300]), 16000, AudioError, "is inf"),
        (np.zeros((2, 2)), 16000, AudioError, "either axis"),
        (np.zeros((80, 3000)), 16000, AudioError, "at most 64 channels"),
        (np.zeros((1, 1, 9)), 16000, AudioError, r"got shape \(1, 1, 9\)"),
        (LEFT, None, ValueError, "sample_rate is required"),
        (LEFT, 16, ValueError, "from 1,000"),
        (LEFT, "16k", TypeError, "a number"),
        (LEFT.astype(complex), 16000, TypeError, "complex128"),
        ([LEFT, RIGHT], 16000, TypeError, "use encode_many"),
        (None, 16000, TypeError, "got NoneType"),
        ({"audio": LEFT}, None, ValueError, "needs 'array'"),
    ],
)
def test_bad_arrays_say_why(encoder, audio, rate, kind, message):
    with pytest.raises(kind, match=message):
        encoder.encode(audio, sample_rate=rate)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (LEFT / LEFT.max() * 30000, "unscaled integers"),
        (np.stack([LEFT, -LEFT]), "cancel out"),
        ((LEFT * 30000).astype(np.int64), "pass them as int16"),
    ],
)
def test_suspicious_audio_is_encoded_with_a_warning(encoder, audio, message):
    with pytest.warns(AuricleWarning, match=message):
        assert np.isfinite(encoder.encode(audio, end=0.3, **RATE)).all()


@pytest.fixture(scope="module")
def thirty_second_encoder(tmp_path_factory):
    return auricle.load(toys.whisper(context=1500).save(tmp_path_factory.mktemp("model")))


@pytest.mark.parametrize("padding", [None, 0, 1])
@pytest.mark.parametrize(
    ("samples", "frames"), [(560000, 1750), (480000, 1500), (480001, 1501), (5, 1), (200, 1)]
)
def test_frame_counts(thirty_second_encoder, samples, frames, padding):
    features = thirty_second_encoder.encode(toys.sound(35)[:samples], padding=padding, **RATE)
    assert features.shape == (frames, 32) and np.isfinite(features).all()


@pytest.mark.parametrize("padding", [None, 0])
def test_a_clip_owes_nothing_to_its_neighbours_or_predecessors(encoder, padding, tuned_kernels):
    clips = [LEFT, LEFT / 1000, np.zeros(8000), toys.sound(3), LEFT]
    alone = [encoder.encode(clip, padding=padding, **RATE) for clip in clips]
    for one, other in zip(alone, encoder.encode_many(clips, padding=padding, **RATE), strict=True):
        np.testing.assert_array_equal(one, other)
    np.testing.assert_array_equal(alone[0], alone[-1])


# Mixing down and resampling each copy a block, which would hide a buffer that is kept.
@pytest.mark.parametrize(("rate", "channels"), [(22050, 2), (16000, 1)])
@given(
    cuts=st.lists(st.integers(3, 100_000), max_size=8),
    options=st.sampled_from([{}, {"overlap": 0.5, "layers": "all"}, {"pool": 7, "start": 0.3}]),
)
def test_live_blocks_join_to_what_encode_gives(encoder, rate, channels, cuts, options):
    sound = np.stack([toys.sound(4.5, rate, seed) for seed in range(channels)], 1).squeeze()
    expected = encoder.encode(sound, sample_rate=rate, **options)

    def reusing_a_buffer():
        for block in np.split(sound, sorted(cuts)):
            yield (buffer := block.copy())
            buffer[:] = 0

    for source in (reusing_a_buffer(), by_soundfile(sound, rate, subtype="FLOAT")):
        pieces = list(encoder.stream(source, sample_rate=rate, **options))
        np.testing.assert_array_equal(np.concatenate(pieces, axis=-2), expected)


def test_live_blocks_that_could_be_misread(encoder):
    for block, kind, message in [
        (np.ones((1, 2)), AudioError, "one frame or"),
        (b"ab", TypeError, "frombuffer"),
    ]:
        with pytest.raises(kind, match=message):
            list(encoder.stream(iter([block]), **RATE))


def test_a_live_piece_comes_as_soon_as_its_window_is_full(encoder):
    blocks = iter([LEFT] * 10)
    assert next(encoder.stream(blocks, window=1, **RATE)).shape == (50, 32)
    assert len(list(blocks)) == 8
    with pytest.raises(ValueError, match="no frames to stream"):
        encoder.stream(LEFT, pool="mean", **RATE)


@pytest.mark.parametrize("padding", [None, 0])
def test_encode_many_is_lazy_and_fails_in_turn(encoder, padding):
    clips = iter([LEFT, RIGHT, "missing.wav", *[LEFT] * 50])
    results = encoder.encode_many(clips, padding=padding, **RATE)
    assert [len(next(results)), len(next(results))] == [25, 25]
    with pytest.raises(AudioError, match=r"missing\.wav"):
        next(results)
    assert len(next(results)) == 25
    assert len(list(clips)) > 35


def test_many_lengths_share_a_few_plans(toy, tuned_kernels):
    with auricle.load(toy.path, device="cpu") as encoder:
        sound = toys.sound(2)
        lengths = range(1, 32000, 37)
        results = encoder.encode_many((sound[:n] for n in lengths), padding=0, **RATE)
        assert [len(result) for result in results] == [-(-n // 320) for n in lengths]
        assert len(runner_of(encoder)._session._plans) <= 4


def test_a_batch_that_looks_like_channels_is_warned_of(encoder):
    batch, rate = (
        np.stack([toys.sound(0.1, seed=seed) for seed in range(3)]),
        {"sample_rate": 16000},
    )
    with pytest.warns(auricle.AuricleWarning, match=r"\(3, 1600\) .* 3 channels.* encode_many"):
        mixed = encoder.encode(batch, **rate)
    # Any warning from these would fail the test.
    np.testing.assert_array_equal(encoder.encode({"array": batch, "sampling_rate": 16000}), mixed)
    np.testing.assert_array_equal(
        encoder.encode(batch, channel=2, **rate), encoder.encode(batch[2], **rate)
    )
    assert (
        len(encoder.encode(batch[:2], **rate)) == len(next(encoder.stream([batch.T], **rate))) == 5
    )


def test_a_dict_may_say_sample_rate(encoder):
    clip = toys.sound(0.2, 8000)
    expected = encoder.encode(clip, sample_rate=8000)
    result = encoder.encode({"array": clip, "sample_rate": 8000}, sample_rate=44100)
    np.testing.assert_array_equal(result, expected)
    with pytest.raises(ValueError, match="sampling_rate 16000, but sample_rate 8000"):
        encoder.encode({"array": clip, "sample_rate": 8000, "sampling_rate": 16000})


@pytest.mark.parametrize("name", ["start", "end", "window", "overlap", "padding", "sample_rate"])
@pytest.mark.parametrize("value", [10**400, -(10**400), float("nan")], ids=["huge", "minus", "nan"])
def test_a_number_past_any_float_is_a_value_error(encoder, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        encoder.encode(np.zeros(999), **{"sample_rate": 16000, name: value})

"""Models of the published sizes, for benchmarks that need no trained weights."""

from dataclasses import replace

from auricle.models.wav2vec2 import Wav2Vec2, Wav2Vec2Config
from auricle.models.wav2vec2_bert import Wav2Vec2Bert, Wav2Vec2BertConfig
from auricle.models.wavlm import WavLM, WavLMConfig
from auricle.models.whisper import Whisper
from auricle.tools.workloads import LARGE_CONFIG

LARGE = {"dim": 1024, "layers": 24, "heads": 16, "hidden_dim": 4096}


def waveform_sizes(is_large):
    return (LARGE if is_large else {"dim": 768, "layers": 12, "heads": 12, "hidden_dim": 3072}) | {
        "conv_dims": (512,) * 7,
        "conv_kernels": (10, 3, 3, 3, 3, 2, 2),
        "conv_strides": (5, 2, 2, 2, 2, 2, 2),
        "projection_norm": True,
        "position_kernel": 128,
        "position_groups": 16,
        **dict.fromkeys(("conv_bias", "conv_layer_norm", "normalises_input", "pre_norm"), is_large),
    }


def whisper(**sizes):
    return Whisper(replace(LARGE_CONFIG, **sizes))


def wavlm(is_large):
    return WavLM(WavLMConfig(**waveform_sizes(is_large), buckets=320, max_distance=800))


SHAPES = {
    "large-v3": whisper,
    "whisper-base": lambda: whisper(dim=512, heads=8, hidden_dim=2048, layers=6, mels=80),
    "wav2vec2-base": lambda: Wav2Vec2(Wav2Vec2Config(**waveform_sizes(False))),
    "wav2vec2-large": lambda: Wav2Vec2(Wav2Vec2Config(**waveform_sizes(True))),
    "wavlm-base": lambda: wavlm(False),
    "wavlm-large": lambda: wavlm(True),
    "w2v-bert": lambda: Wav2Vec2Bert(
        Wav2Vec2BertConfig(**LARGE, mels=80, kernel_size=31, behind=64, ahead=8, has_adapter=False)
    ),
}
